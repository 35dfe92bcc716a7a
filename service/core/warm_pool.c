#include "service/core/warm_pool.h"

#include <poll.h>

#include "sandbox/image/default_templates.h"
#include "service/core/engine.h"
#include "service/core/shell.h"
#include "service/fleet/template_store.h"
#include "service/http/metrics.h"

#define POOL_SIZE_MAX 1024
#define BUILD_TIMEOUT_NS (45 * NS_PER_S) /* within the SDKs' limit for a request */
#define QUIET_NS (50 * NS_PER_MS)	 /* the claimant's first command goes first */
#define REST_NS (5 * NS_PER_S)

struct offer {
	struct list in_all;
	char *template;
	size_t wanted;

	struct buffer warm; /* of struct unassigned, oldest first */
	uint64_t refill_at;
	bool has_settled;
	enum { UNCHECKED, BUILDING, BUILT, FAILED } build;
	struct err failure;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct list offers = { .next = &offers, .prev = &offers }; /* fixed once the service runs */
static unsigned filling; /* how many have their share, and are not warm yet */

static size_t warm_count(const struct offer *offer)
{
	return offer->warm.len / sizeof(struct unassigned);
}

static struct offer *find_offer(const char *template)
{
	list_for_each(struct offer, offer, &offers, in_all) {
		if (strcmp(offer->template, template) == 0)
			return offer;
	}
	return NULL;
}

static int add_offer(const char *template, size_t wanted, struct err *e)
{
	struct offer *offer = find_offer(template);

	if (settings.node && shelf_pull_template(template, e) < 0)
		return -1;
	if (!template_is_built_in(template) && base_check_exists(BASE_TEMPLATE, template, e) < 0)
		return -1;
	if (!offer) {
		offer = xzalloc(sizeof(*offer));
		offer->template = xstrdup(template);
		offer->build = template_is_built_in(template) ? UNCHECKED : BUILT;
		list_append(&offers, &offer->in_all);
	}
	offer->wanted = wanted;
	offer->has_settled = !wanted;
	return 0;
}

int pools_open(struct err *e)
{
	if (add_offer(TEMPLATE_BASE, 0, e) < 0 || add_offer(TEMPLATE_INTERPRETER, 0, e) < 0)
		return -1;
	for (char *const *name = settings.templates; *name; name++) {
		if (add_offer(*name, 0, e) < 0)
			return -1;
	}
	for (char *const *text = settings.pools; *text; text++) {
		const char *count = strrchr(*text, '=');
		uint64_t wanted;

		if (!count || !parse_u64(count + 1, strlen(count + 1), POOL_SIZE_MAX, &wanted))
			return fail(e, "--pool '%s' is invalid; give TEMPLATE=COUNT, up to %d",
				    *text, POOL_SIZE_MAX);

		scoped_heap char *name = xasprintf("%.*s", (int)(count - *text), *text);
		if (add_offer(name, wanted, e) < 0)
			return -1;
	}
	return 0;
}

bool pools_have_template(const char *template)
{
	return find_offer(template);
}

static int build_and_tell(const struct template_spec *spec, struct err *e)
{
	log_event("info", "build", json_pack("{ss}", "template", spec->name));
	return engine_build(spec, e);
}

static void *build(void *context)
{
	struct offer *offer = context;
	struct err e = { 0 };
	const int result = template_provide_built_in(offer->template, &settings.size,
						     build_and_tell, &e);

	if (result < 0)
		log_failure("build", NULL, &e);

	scoped_lock(&lock);
	offer->build = result < 0 ? FAILED : BUILT;
	offer->failure = e;
	pthread_cond_broadcast(&changed);
	return NULL;
}

/* A failure is told once, to those who wait or to the next, and is then tried again. */
static int await_build(struct offer *offer, uint64_t timeout_ns, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + timeout_ns;

	scoped_lock(&lock);
	if (offer->build == UNCHECKED) {
		if (start_thread(build, offer, e) < 0)
			return -1;
		offer->build = BUILDING;
	}
	while (offer->build == BUILDING) {
		if (!cond_wait_until(&changed, &lock, deadline))
			return fail_as(e, ERR_UNAVAILABLE,
				       "the template '%s' is being built, which takes some "
				       "minutes, once; try again then",
				       offer->template);
	}
	if (offer->build == BUILT)
		return 0;
	offer->build = UNCHECKED;
	return fail_as(e, ERR_OTHER, "%s", offer->failure.text);
}

int pools_prepare(const char *template, uint64_t timeout_ns, struct vm_size *size, struct err *e)
{
	struct offer *offer = find_offer(template);
	scoped_base origin = BASE_INIT;

	if (await_build(offer, timeout_ns, e) < 0)
		return -1;
	if (base_open(&origin, BASE_TEMPLATE, template, e) < 0) {
		scoped_lock(&lock);
		if (template_is_built_in(template) && offer->build == BUILT)
			offer->build = UNCHECKED; /* the operator has removed it */
		return -1;
	}
	*size = snapshot_size(&origin, (struct vm_size){ 0 });
	return 0;
}

static bool pop(struct offer *offer, struct unassigned *unassigned, uint64_t rest_ns)
{
	scoped_lock(&lock);
	if (!warm_count(offer))
		return false;
	memcpy(unassigned, offer->warm.bytes, sizeof(*unassigned));
	buffer_consume(&offer->warm, sizeof(*unassigned));
	/* A refill that is put off by each claim would never come under load. */
	if (warm_count(offer) + 1 == offer->wanted || rest_ns > QUIET_NS)
		offer->refill_at = monotonic_ns() + rest_ns;
	pthread_cond_broadcast(&changed);
	return true;
}

static void push(struct offer *offer, struct unassigned *unassigned)
{
	scoped_lock(&lock);
	buffer_append(&offer->warm, unassigned, sizeof(*unassigned));
	*unassigned = (struct unassigned)UNASSIGNED_INIT;
	offer->has_settled |= warm_count(offer) == offer->wanted;
}

static bool evict(void)
{
	list_for_each(struct offer, offer, &offers, in_all) {
		scoped_unassigned unassigned = UNASSIGNED_INIT;

		if (pop(offer, &unassigned, REST_NS))
			return true;
	}
	return false;
}

/* Returns whether one was on its way, which has its room already and can then be evicted. */
static bool await_filling(void)
{
	scoped_lock(&lock);
	if (!filling)
		return false;
	pthread_cond_wait(&changed, &lock);
	return true;
}

/* The share is granted first, so that no warm sandbox ends for a request that is refused. */
int pools_make_room(struct reservation *reservation, const char *tenant, struct vm_size size,
		    struct err *e)
{
	if (share_ask(reservation, tenant, RESERVED_AWAKE, size, e) < 0)
		return -1;
	while (capacity_is_exceeded() && (evict() || await_filling() || evict()))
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
static bool peek_size(const struct offer *offer, struct vm_size *size)
{
	scoped_lock(&lock);
	if (!warm_count(offer))
		return false;
	*size = ((const struct unassigned *)offer->warm.bytes)->sandbox.record.size;
	return true;
}

/* Puts a warm sandbox into @unassigned, whose share is already of @size. */
static bool claim(struct offer *offer, struct unassigned *unassigned, struct vm_size size)
{
	scoped_unassigned warm = UNASSIGNED_INIT;

	if (!pop(offer, &warm, QUIET_NS))
		return false;

	/* It may have crashed, or be another than we saw, from a template that was rebuilt. */
	if (poll(&(struct pollfd){ .fd = warm.keeper, .events = POLLIN }, 1, 0) != 0 ||
	    memcmp(&warm.sandbox.record.size, &size, sizeof(size)) != 0)
		return false;
	unassigned->sandbox = warm.sandbox;
	unassigned->keeper = fd_take(&warm.keeper);
	warm.sandbox = (struct sandbox)SANDBOX_INIT;
	metrics_count_event("claim");
	return true;
}

int pools_take(struct unassigned *unassigned, const char *template, const char *tenant,
	       struct vm_size asked, struct err *e)
{
	struct offer *offer = find_offer(template);
	struct vm_size size;

	while (peek_size(offer, &size)) {
		if (pools_check_size(asked, size, e) < 0 ||
		    share_ask(&unassigned->reservation, tenant, RESERVED_AWAKE, size, e) < 0)
			return -1;
		if (claim(offer, unassigned, size))
			return 0;
	}
	if (pools_prepare(template, BUILD_TIMEOUT_NS, &size, e) < 0 ||
	    pools_check_size(asked, size, e) < 0 ||
	    pools_make_room(&unassigned->reservation, tenant, size, e) < 0)
		return -1;
	return engine_create(&unassigned->sandbox, template, NULL, size, e);
}

/* A login shell is run once, so that the first command finds its pages mapped. */
static int warm_up(struct offer *offer, struct vm_size size, struct err *e)
{
	scoped_unassigned unassigned = UNASSIGNED_INIT;
	const struct record *record = &unassigned.sandbox.record;

	if (share_ask(&unassigned.reservation, NULL, RESERVED_AWAKE, size, e) < 0 ||
	    engine_create(&unassigned.sandbox, offer->template, NULL, size, e) < 0 ||
	    shell_warm_up(record, e) < 0)
		return -1;
	unassigned.keeper = keeper_connect(record, e);
	if (unassigned.keeper < 0)
		return -1;
	push(offer, &unassigned);
	return 0;
}

static void count_filling(int change)
{
	scoped_lock(&lock);
	filling += change;
	pthread_cond_broadcast(&changed);
}

static int add_one(struct offer *offer, struct err *e)
{
	struct vm_size size;

	if (pools_prepare(offer->template, SANDBOX_SECONDS_MAX * NS_PER_S, &size, e) < 0)
		return -1;
	count_filling(1);

	const int result = warm_up(offer, size, e);
	count_filling(-1);
	return result;
}

static bool await_need(struct offer *offer)
{
	scoped_lock(&lock);
	while (!is_draining) {
		if (warm_count(offer) >= offer->wanted)
			pthread_cond_wait(&changed, &lock);
		else if (!cond_wait_until(&changed, &lock, offer->refill_at))
			return true;
	}
	return false;
}

static void *refill(void *context)
{
	struct offer *offer = context;
	struct err e;

	for (uint64_t rest_ns = REST_NS; await_need(offer);) {
		if (add_one(offer, &e) == 0) {
			rest_ns = REST_NS;
			continue;
		}
		if (e.code != ERR_UNAVAILABLE) {
			log_failure("pool", NULL, &e);
			rest_ns = min_u64(2 * rest_ns, 100 * REST_NS);
		}

		scoped_lock(&lock);
		offer->refill_at = monotonic_ns() + rest_ns;
		offer->has_settled = true;
	}
	return NULL;
}

int pools_start(struct err *e)
{
	list_for_each(struct offer, offer, &offers, in_all) {
		if (offer->wanted && start_thread(refill, offer, e) < 0)
			return -1;
	}
	return 0;
}

void pools_close(void)
{
	while (evict())
		continue;
}

bool pools_are_ready(void)
{
	bool are_ready = true;

	scoped_lock(&lock);
	list_for_each(struct offer, offer, &offers, in_all)
		are_ready &= offer->has_settled;
	return are_ready;
}

json_t *pools_count(void)
{
	json_t *counts = json_object();

	scoped_lock(&lock);
	list_for_each(struct offer, offer, &offers, in_all)
		json_object_set_new(counts, offer->template,
				    json_integer((json_int_t)warm_count(offer)));
	return counts;
}
