#include "service/core/warm_pool.h"

#define POOL_SIZE_MAX 1024
#define WAIT_TIMEOUT_NS (45 * NS_PER_S)	 /* within the SDKs' limit for a request */
#define REFILL_DELAY_NS (50 * NS_PER_MS) /* so that the claimant's first command goes first */
#define RETRY_DELAY_NS (5 * NS_PER_S)
#define FOLLOW_PERIOD_NS (30 * NS_PER_S) /* since another node may move a tag */

struct pool {
	struct list in_service;
	struct service *service;
	char *template;
	char *tenant; /* whose template it is; or NULL for the operator's */
	size_t wanted;

	struct source source; /* of every warm sandbox; empty while the tenant has no such build */
	_Atomic uint64_t follow_at;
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

/* The caller holds the pools' lock. Returns false at @deadline, which is on the monotonic clock. */
static bool await_change(struct pools *pools, uint64_t deadline)
{
	const struct timespec until = to_timespec(deadline);

	return pthread_cond_clockwait(&pools->changed, &pools->lock, CLOCK_MONOTONIC, &until) == 0;
}

static struct pool *find_by_name(struct service *service, const char *template)
{
	list_for_each(struct pool, pool, &service->pools.all, in_service) {
		if (strcmp(pool->template, template) == 0)
			return pool;
	}
	return NULL;
}

struct pool *pool_find(struct service *service, const char *template)
{
	struct pool *pool = find_by_name(service, template);

	return pool && !pool->tenant ? pool : NULL;
}

/* Gives the tenant in TENANT/NAME[:TAG], unless the store has a template of that whole name. */
static int find_owner(struct service *service, const char *template, char **tenant, struct err *e)
{
	scoped_reference reference = { 0 };

	if (call_hook(service, fetch_template, template, e) < 0)
		return -1;
	if (template_is_built_in(template) || base_check_exists(BASE_TEMPLATE, template, e) == 0)
		return 0;
	if (!tenant || !strchr(template, '/'))
		return -1;
	*tenant = strndup(template, strcspn(template, "/"));
	if (tenant_check_name(*tenant, e) < 0 || reference_parse(&reference, template, e) < 0)
		return wrap(e, "--pool '%.300s'", template);
	return 0;
}

static int add_pool(struct service *service, const char *template, size_t wanted,
		    bool may_be_tenants, struct err *e)
{
	struct pool *pool = find_by_name(service, template);

	if (!pool) {
		pool = xzalloc(sizeof(*pool));
		*pool = (struct pool){ .service = service, .template = xstrdup(template) };
		list_append(&service->pools.all, &pool->in_service);
		if (find_owner(service, template, may_be_tenants ? &pool->tenant : NULL, e) < 0)
			return -1;
	}
	pool->source.pool = pool->tenant ? NULL : pool;
	pool->follow_at = pool->tenant ? 0 : UINT64_MAX;
	pool->build = template_is_built_in(template) ? UNCHECKED : BUILT;
	pool->wanted = wanted;
	pool->is_ready = !wanted || pool->tenant;
	return 0;
}

int pools_open(struct service *service, struct err *e)
{
	if (add_pool(service, TEMPLATE_BASE, 0, false, e) < 0 ||
	    add_pool(service, TEMPLATE_INTERPRETER, 0, false, e) < 0)
		return -1;
	for (char *const *name = service->settings.templates; *name; name++) {
		if (add_pool(service, *name, 0, false, e) < 0)
			return -1;
	}
	for (char *const *text = service->settings.pools; *text; text++) {
		const char *count = strrchr(*text, '=');
		uint64_t wanted;

		if (!count || !parse_u64(count + 1, strlen(count + 1), POOL_SIZE_MAX, &wanted))
			return fail(e, "--pool '%s' is invalid; give TEMPLATE=COUNT, up to %d",
				    *text, POOL_SIZE_MAX);

		scoped_heap char *name = xasprintf("%.*s", (int)(count - *text), *text);
		if (add_pool(service, name, wanted, true, e) < 0)
			return -1;
	}
	return 0;
}

static void log_build(const char *template)
{
	log_event("info", "build", json_pack("{ss}", "template", template));
}

static void *build(void *context)
{
	struct pool *pool = context;
	struct err e = { 0 };
	const int result = template_provide_built_in(pool->template, &pool->service->settings.size,
						     log_build, NULL, &e);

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
		if (!await_change(&service->pools, deadline))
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

int source_prepare(const struct source *source, uint64_t timeout_ns, struct vm_size *size,
		   struct err *e)
{
	struct pool *pool = source->pool;

	if (!pool) {
		*size = sandbox_size(source->snapshot);
		return 0;
	}
	if (await_build(pool, monotonic_ns() + timeout_ns, e) < 0)
		return -1;

	scoped_fd dir = template_open(pool->template, size, e);
	if (dir >= 0)
		return 0;

	scoped_lock(&pool->service->pools.lock);
	if (template_is_built_in(pool->template) && pool->build == BUILT)
		pool->build = UNCHECKED; /* the operator has removed the template */
	return blame_server(e);
}

static int start_clone(struct service *service, const struct source *source, struct vm_size size,
		       struct unassigned *made, struct err *e)
{
	if (source->snapshot)
		return unassigned_fork(service, made, source->snapshot, e);
	return unassigned_create(service, made, source->pool->template, NULL, size, e);
}

/* A snapshot is one build of one tenant's, under whatever name it was found. */
static bool is_same_source(const struct source *a, const struct source *b)
{
	if (a->snapshot && b->snapshot)
		return strcmp(sandbox_id(a->snapshot), sandbox_id(b->snapshot)) == 0;
	return a->pool && a->pool == b->pool;
}

/* A NULL @source stands for any. The caller holds the pools' lock. */
static struct pool *find_nonempty(struct service *service, const struct source *source)
{
	list_for_each(struct pool, pool, &service->pools.all, in_service) {
		if (warm_count(pool) && (!source || is_same_source(&pool->source, source)))
			return pool;
	}
	return NULL;
}

static bool pop(struct service *service, const struct source *source, struct unassigned *warm,
		uint64_t delay_ns)
{
	scoped_lock(&service->pools.lock);
	struct pool *pool = find_nonempty(service, source);

	if (!pool)
		return false;
	memcpy(warm, pool->warm.bytes, sizeof(*warm));
	buffer_consume(&pool->warm, sizeof(*warm));
	/* If each claim delayed the refill, it would never come under load. */
	if (warm_count(pool) + 1 == pool->wanted || delay_ns > REFILL_DELAY_NS)
		pool->refill_at = monotonic_ns() + delay_ns;
	pthread_cond_broadcast(&service->pools.changed);
	return true;
}

static bool evict(struct service *service)
{
	scoped_unassigned warm = UNASSIGNED_INIT;

	return pop(service, NULL, &warm, RETRY_DELAY_NS);
}

/*
 * Returns whether a sandbox was warming up. It has a reservation, and can be evicted afterwards.
 * A tenant's guest may never answer, and must not hold up another tenant past @deadline.
 */
static bool await_filling(struct service *service, uint64_t deadline)
{
	struct pools *pools = &service->pools;

	scoped_lock(&pools->lock);
	return pools->filling && await_change(pools, deadline);
}

/* The reservation comes first, so that no warm sandbox ends for a request that is refused. */
int pools_reserve(struct service *service, struct reservation *reservation, const char *tenant,
		  struct vm_size size, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + WAIT_TIMEOUT_NS;

	if (reservation_request(service, reservation, tenant, size, e) < 0)
		return -1;
	while (capacity_used_mib(service) > capacity_limit_mib(service) &&
	       (evict(service) || await_filling(service, deadline) || evict(service)))
		continue;
	return 0;
}

static int check_size(struct vm_size asked, struct vm_size size, struct err *e)
{
	if ((asked.cpus ?: size.cpus) == size.cpus &&
	    (asked.memory_mib ?: size.memory_mib) == size.memory_mib)
		return 0;
	return fail_as(e, ERR_INVALID,
		       "Wick does not support another 'cpuCount' or 'memoryMB' than the "
		       "template's; build one of that size");
}

/* Gives the size of the next warm sandbox. Returns false if there is none. */
static bool peek_size(struct service *service, const struct source *source, struct vm_size *size)
{
	scoped_lock(&service->pools.lock);
	const struct pool *pool = find_nonempty(service, source);

	if (pool)
		*size = sandbox_size(((const struct unassigned *)pool->warm.bytes)->sandbox);
	return pool;
}

/* Moves a warm sandbox into @made, which has a reservation of @size already. */
static bool claim(struct service *service, const struct source *source, struct vm_size size,
		  struct unassigned *made)
{
	scoped_unassigned warm = UNASSIGNED_INIT;

	if (!pop(service, source, &warm, REFILL_DELAY_NS))
		return false;

	/* The sandbox may have crashed, or be from a template that was rebuilt at another size. */
	const struct vm_size warm_size = sandbox_size(warm.sandbox);
	if (poll(&(struct pollfd){ .fd = warm.keeper, .events = POLLIN }, 1, 0) != 0 ||
	    memcmp(&warm_size, &size, sizeof(size)) != 0)
		return false;
	made->sandbox = warm.sandbox;
	made->keeper = fd_take(&warm.keeper);
	made->has_booted = warm.has_booted;
	warm.sandbox = NULL;
	service_count_event(service, "claim");
	return true;
}

int pools_take(struct service *service, const struct source *source, const char *tenant,
	       struct vm_size asked, struct unassigned *made, struct err *e)
{
	struct vm_size size;

	while (peek_size(service, source, &size)) {
		if (check_size(asked, size, e) < 0 ||
		    reservation_request(service, &made->reservation, tenant, size, e) < 0)
			return -1;
		if (claim(service, source, size, made))
			return 0;
	}
	if (source_prepare(source, WAIT_TIMEOUT_NS, &size, e) < 0 ||
	    check_size(asked, size, e) < 0 ||
	    pools_reserve(service, &made->reservation, tenant, size, e) < 0)
		return -1;
	return start_clone(service, source, size, made, e);
}

static int warm_up(struct pool *pool, struct vm_size size, struct err *e)
{
	scoped_unassigned warm = UNASSIGNED_INIT;

	warm.warms_shell = !pool->tenant; /* a tenant's login shell may never end */
	if (reservation_request(pool->service, &warm.reservation, NULL, size, e) < 0 ||
	    start_clone(pool->service, &pool->source, size, &warm, e) < 0)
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

	if (source_prepare(&pool->source, SANDBOX_SECONDS_MAX * NS_PER_S, &size, e) < 0)
		return -1;
	count_filling(pool->service, 1);

	const int result = warm_up(pool, size, e);
	count_filling(pool->service, -1);
	return result;
}

/* Leaves the pool's old source in @source. Returns that source's warm sandboxes. */
static struct buffer swap_source(struct pool *pool, struct source *source)
{
	scoped_lock(&pool->service->pools.lock);
	const struct source old = pool->source;
	const struct buffer stale = pool->warm;

	pool->source = *source;
	*source = old;
	pool->warm = (struct buffer){ 0 };
	pool->refill_at = 0;
	return stale;
}

static void follow_tag(struct pool *pool)
{
	scoped_source source = { 0 };
	struct err e;

	pool->follow_at = monotonic_ns() + FOLLOW_PERIOD_NS;
	if (call_hook(pool->service, pull_tenant, pool->tenant, &e) < 0)
		log_failure("pool", NULL, &e);
	if (catalog_find(pool->service, &source, pool->tenant, pool->template, &e) < 0 &&
	    e.code != ERR_NOT_FOUND) {
		log_failure("pool", NULL, &e);
		return;
	}
	if (is_same_source(&source, &pool->source))
		return;

	scoped_buffer stale = swap_source(pool, &source);
	for (size_t at = 0; at < stale.len; at += sizeof(struct unassigned))
		unassigned_discard((struct unassigned *)(stale.bytes + at));
}

void pools_follow_tags(struct service *service)
{
	scoped_lock(&service->pools.lock);
	list_for_each(struct pool, pool, &service->pools.all, in_service) {
		if (pool->tenant)
			pool->follow_at = 0;
	}
	pthread_cond_broadcast(&service->pools.changed);
}

/* Waits until it is time to add a sandbox or to follow the tag. Returns false at a drain. */
static bool await_work(struct pool *pool)
{
	struct pools *pools = &pool->service->pools;

	scoped_lock(&pools->lock);
	while (!pool->service->is_draining) {
		const bool can_fill = (pool->source.pool || pool->source.snapshot) &&
				      warm_count(pool) < pool->wanted;
		const uint64_t until = min_u64(pool->follow_at,
					       can_fill ? pool->refill_at : UINT64_MAX);

		if (!await_change(pools, until))
			return true;
	}
	return false;
}

static void *refill(void *context)
{
	struct pool *pool = context;
	struct err e;

	for (uint64_t delay_ns = RETRY_DELAY_NS; await_work(pool);) {
		if (monotonic_ns() >= pool->follow_at) {
			follow_tag(pool);
			continue;
		}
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
		counter_add(counts, pool->tenant ? TENANTS_POOLS : pool->template,
			    (json_int_t)warm_count(pool));
	return counts;
}
