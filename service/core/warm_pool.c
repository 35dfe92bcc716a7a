#include "service/core/warm_pool.h"

#include "sandbox/image/default_templates.h"
#include "service/core/engine.h"
#include "service/core/shell.h"

#define POOL_SIZE_MAX 1024
#define BUILD_TIMEOUT_NS (45 * NS_PER_S) /* within the SDKs' limit for a request */
#define REFILL_DELAY_NS (50 * NS_PER_MS) /* so that the claimant's first command goes first */
#define RETRY_DELAY_NS (5 * NS_PER_S)

struct pool {
	struct list in_service;
	struct service *service;
	char *template;
	size_t wanted;

	struct buffer warm; /* of struct unassigned, oldest first */
	uint64_t refill_at;
	bool is_ready;
	enum { UNCHECKED, BUILDING, BUILT, FAILED } build;
	struct err failure;
};

static size_t warm_count(const struct pool *pool)
{
	return pool->warm.len / sizeof(struct unassigned);
}

struct pool *pool_find(struct service *service, const char *template)
{
	list_for_each(struct pool, pool, &service->pools.all, in_service) {
		if (strcmp(pool->template, template) == 0)
			return pool;
	}
	return NULL;
}

static int add_pool(struct service *service, const char *template, size_t wanted, struct err *e)
{
	struct pool *pool = pool_find(service, template);

	if (call_hook(service, fetch_template, template, e) < 0)
		return -1;
	if (!template_is_built_in(template) && base_check_exists(BASE_TEMPLATE, template, e) < 0)
		return -1;
	if (!pool) {
		pool = xzalloc(sizeof(*pool));
		*pool = (struct pool){ .service = service, .template = xstrdup(template) };
		pool->build = template_is_built_in(template) ? UNCHECKED : BUILT;
		list_append(&service->pools.all, &pool->in_service);
	}
	pool->wanted = wanted;
	pool->is_ready = !wanted;
	return 0;
}

int pools_open(struct service *service, struct err *e)
{
	if (add_pool(service, TEMPLATE_BASE, 0, e) < 0 ||
	    add_pool(service, TEMPLATE_INTERPRETER, 0, e) < 0)
		return -1;
	for (char *const *name = service->settings.templates; *name; name++) {
		if (add_pool(service, *name, 0, e) < 0)
			return -1;
	}
	for (char *const *text = service->settings.pools; *text; text++) {
		const char *count = strrchr(*text, '=');
		uint64_t wanted;

		if (!count || !parse_u64(count + 1, strlen(count + 1), POOL_SIZE_MAX, &wanted))
			return fail(e, "--pool '%s' is invalid; give TEMPLATE=COUNT, up to %d",
				    *text, POOL_SIZE_MAX);

		scoped_heap char *name = xasprintf("%.*s", (int)(count - *text), *text);
		if (add_pool(service, name, wanted, e) < 0)
			return -1;
	}
	return 0;
}

static int log_and_build(const struct template_spec *spec, struct err *e)
{
	log_event("info", "build", json_pack("{ss}", "template", spec->name));
	return engine_build(spec, e);
}

static void *build(void *context)
{
	struct pool *pool = context;
	struct err e = { 0 };
	const int result = template_provide_built_in(pool->template, &pool->service->settings.size,
						     log_and_build, &e);

	if (result < 0)
		log_failure("build", NULL, &e);

	scoped_lock(&pool->service->pools.lock);
	pool->build = result < 0 ? FAILED : BUILT;
	pool->failure = e;
	pthread_cond_broadcast(&pool->service->pools.changed);
	return NULL;
}

/* A failure is reported once, to the waiters or the next caller. Then the build is retried. */
static int await_build(struct pool *pool, uint64_t deadline, struct err *e)
{
	struct service *service = pool->service;

	scoped_lock(&service->pools.lock);
	if (pool->build == UNCHECKED) {
		if (start_thread(build, pool, e) < 0)
			return -1;
		pool->build = BUILDING;
	}
	while (pool->build == BUILDING) {
		if (!cond_wait_until(&service->pools.changed, &service->pools.lock, deadline))
			return fail_as(e, ERR_UNAVAILABLE,
				       "the template '%s' is being built, which takes some "
				       "minutes, once; try again then",
				       pool->template);
	}
	if (pool->build == BUILT)
		return 0;
	pool->build = UNCHECKED;
	return fail(e, "%s", pool->failure.text);
}

int pool_prepare(struct pool *pool, uint64_t timeout_ns, struct vm_size *size, struct err *e)
{
	scoped_base base = BASE_INIT;

	if (await_build(pool, monotonic_ns() + timeout_ns, e) < 0)
		return -1;
	if (base_open(&base, BASE_TEMPLATE, pool->template, e) < 0) {
		scoped_lock(&pool->service->pools.lock);
		if (template_is_built_in(pool->template) && pool->build == BUILT)
			pool->build = UNCHECKED; /* the operator has removed the template */
		return -1;
	}
	*size = snapshot_size(&base, (struct vm_size){ 0 });
	return 0;
}

static bool pop(struct pool *pool, struct unassigned *warm, uint64_t delay_ns)
{
	scoped_lock(&pool->service->pools.lock);
	if (!warm_count(pool))
		return false;
	memcpy(warm, pool->warm.bytes, sizeof(*warm));
	buffer_consume(&pool->warm, sizeof(*warm));
	/* If each claim delayed the refill, it would never come under load. */
	if (warm_count(pool) + 1 == pool->wanted || delay_ns > REFILL_DELAY_NS)
		pool->refill_at = monotonic_ns() + delay_ns;
	pthread_cond_broadcast(&pool->service->pools.changed);
	return true;
}

static bool evict(struct service *service)
{
	list_for_each(struct pool, pool, &service->pools.all, in_service) {
		scoped_unassigned warm = UNASSIGNED_INIT;

		if (pop(pool, &warm, RETRY_DELAY_NS))
			return true;
	}
	return false;
}

/* Returns whether a sandbox was warming up. It has a reservation, and can be evicted afterwards. */
static bool await_filling(struct service *service)
{
	scoped_lock(&service->pools.lock);
	if (!service->pools.filling)
		return false;
	pthread_cond_wait(&service->pools.changed, &service->pools.lock);
	return true;
}

/* The reservation comes first, so that no warm sandbox ends for a request that is refused. */
int pools_make_room(struct service *service, struct reservation *reservation, const char *tenant,
		    struct vm_size size, struct err *e)
{
	if (reservation_request(service, reservation, tenant, size, e) < 0)
		return -1;
	while (capacity_used_mib(service) > service->host.max_mib &&
	       (evict(service) || await_filling(service) || evict(service)))
		continue;
	return 0;
}

int pools_check_size(struct vm_size asked, struct vm_size size, struct err *e)
{
	if ((asked.cpus ?: size.cpus) == size.cpus &&
	    (asked.memory_mib ?: size.memory_mib) == size.memory_mib)
		return 0;
	return fail_as(e, ERR_INVALID,
		       "Wick does not support another 'cpuCount' or 'memoryMB' than the "
		       "template's; build one of that size");
}

/* Gives the size of the next warm sandbox. Returns false if there is none. */
static bool peek_size(const struct pool *pool, struct vm_size *size)
{
	scoped_lock(&pool->service->pools.lock);
	if (!warm_count(pool))
		return false;
	*size = ((const struct unassigned *)pool->warm.bytes)->sandbox.record.size;
	return true;
}

/* Moves a warm sandbox into @made, which has a reservation of @size already. */
static bool claim(struct pool *pool, struct unassigned *made, struct vm_size size)
{
	scoped_unassigned warm = UNASSIGNED_INIT;

	/* The sandbox may have crashed, or be from a template that was rebuilt at another size. */
	if (!pop(pool, &warm, REFILL_DELAY_NS) ||
	    poll(&(struct pollfd){ .fd = warm.keeper, .events = POLLIN }, 1, 0) != 0 ||
	    memcmp(&warm.sandbox.record.size, &size, sizeof(size)) != 0)
		return false;
	made->sandbox = warm.sandbox;
	made->keeper = fd_take(&warm.keeper);
	warm.sandbox = (struct sandbox)SANDBOX_INIT;
	service_count_event(pool->service, "claim");
	return true;
}

int pool_take(struct pool *pool, struct unassigned *made, const char *tenant, struct vm_size asked,
	      struct err *e)
{
	struct vm_size size;

	while (peek_size(pool, &size)) {
		if (pools_check_size(asked, size, e) < 0 ||
		    reservation_request(pool->service, &made->reservation, tenant, size, e) < 0)
			return -1;
		if (claim(pool, made, size))
			return 0;
	}
	if (pool_prepare(pool, BUILD_TIMEOUT_NS, &size, e) < 0 ||
	    pools_check_size(asked, size, e) < 0 ||
	    pools_make_room(pool->service, &made->reservation, tenant, size, e) < 0)
		return -1;
	return engine_create(pool->service, &made->sandbox, pool->template, NULL, size, e);
}

/* A login shell runs once, so that the first command finds its pages mapped. */
static int warm_up(struct pool *pool, struct vm_size size, struct err *e)
{
	scoped_unassigned warm = UNASSIGNED_INIT;

	if (reservation_request(pool->service, &warm.reservation, NULL, size, e) < 0 ||
	    engine_create(pool->service, &warm.sandbox, pool->template, NULL, size, e) < 0 ||
	    shell_warm_up(&warm.sandbox.record, e) < 0)
		return -1;
	warm.keeper = keeper_connect(&warm.sandbox.record, e);
	if (warm.keeper < 0)
		return -1;

	scoped_lock(&pool->service->pools.lock);
	buffer_append(&pool->warm, &warm, sizeof(warm));
	warm = (struct unassigned)UNASSIGNED_INIT;
	pool->is_ready |= warm_count(pool) == pool->wanted;
	return 0;
}

static void count_filling(struct service *service, int change)
{
	scoped_lock(&service->pools.lock);
	service->pools.filling += change;
	pthread_cond_broadcast(&service->pools.changed);
}

static int add_warm_sandbox(struct pool *pool, struct err *e)
{
	struct vm_size size;

	if (pool_prepare(pool, SANDBOX_SECONDS_MAX * NS_PER_S, &size, e) < 0)
		return -1;
	count_filling(pool->service, 1);

	const int result = warm_up(pool, size, e);
	count_filling(pool->service, -1);
	return result;
}

/* Returns false once the service drains. */
static bool await_vacancy(struct pool *pool)
{
	struct pools *pools = &pool->service->pools;

	scoped_lock(&pools->lock);
	while (!pool->service->is_draining) {
		if (warm_count(pool) >= pool->wanted)
			pthread_cond_wait(&pools->changed, &pools->lock);
		else if (!cond_wait_until(&pools->changed, &pools->lock, pool->refill_at))
			return true;
	}
	return false;
}

static void *refill(void *context)
{
	struct pool *pool = context;
	struct err e;

	for (uint64_t delay_ns = RETRY_DELAY_NS; await_vacancy(pool);) {
		if (add_warm_sandbox(pool, &e) == 0) {
			delay_ns = RETRY_DELAY_NS;
			continue;
		}
		if (e.code != ERR_UNAVAILABLE) {
			log_failure("pool", NULL, &e);
			delay_ns = min_u64(2 * delay_ns, 100 * RETRY_DELAY_NS);
		}

		scoped_lock(&pool->service->pools.lock);
		pool->refill_at = monotonic_ns() + delay_ns;
		pool->is_ready = true;
	}
	return NULL;
}

int pools_start(struct service *service, struct err *e)
{
	list_for_each(struct pool, pool, &service->pools.all, in_service) {
		if (pool->wanted && start_thread(refill, pool, e) < 0)
			return -1;
	}
	return 0;
}

void pools_close(struct service *service)
{
	while (evict(service))
		continue;
}

bool pools_are_ready(struct service *service)
{
	bool are_ready = true;

	scoped_lock(&service->pools.lock);
	list_for_each(struct pool, pool, &service->pools.all, in_service)
		are_ready &= pool->is_ready;
	return are_ready;
}

json_t *pools_count(struct service *service)
{
	json_t *counts = json_object();

	scoped_lock(&service->pools.lock);
	list_for_each(struct pool, pool, &service->pools.all, in_service)
		counter_add(counts, pool->template, (json_int_t)warm_count(pool));
	return counts;
}
