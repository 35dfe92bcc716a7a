/* Tenants' builds: their pools, and their way to other nodes. */
#include "sandbox/store/record.h"
#include "tests/unit/service/harness.h"

#define POOL "acme/mine"

/* The build's working set is @text, which tells its clones from those of other builds. */
static void add_build(struct service *service, const char *tenant, const char *text)
{
	struct instance *inst = create(service, tenant);
	json_auto_t *metadata = json_pack("{s[s]}", "tags", DEFAULT_TAG), *env = json_object();
	struct new_build build = { .tenant = tenant, .name = "mine", .metadata = metadata };
	json_auto_t *template = catalog_begin_build(service, &build, &last_error);
	scoped_unassigned copy = UNASSIGNED_INIT;

	assert_ok(lifecycle_copy(inst, &copy, true, &last_error));
	assert_ok(lifecycle_kill(inst, &last_error));
	assert_ok(file_create(sandbox_dir(copy.sandbox), RECORD_WORKING_SET, text, strlen(text)));
	assert_ok(catalog_end_build(service, build.id, copy.sandbox, env, &last_error));
}

static void assert_clone_is_of(struct service *service, const char *tenant, const char *text)
{
	struct instance *inst = try_create_from(service, tenant, POOL, "kill");

	ck_assert_msg(inst, "%s", last_error.text);

	scoped_heap char *path = path_at_fd(sandbox_dir(inst->sandbox), RECORD_WORKING_SET);
	assert_file_holds(path, text, strlen(text));
	assert_ok(lifecycle_kill(inst, &last_error));
}

static void await_warm(struct service *service, const char *pool, json_int_t wanted)
{
	for (;; sched_yield()) {
		json_auto_t *counts = pools_count(service);

		if (number_at(counts, pool) == wanted && guests_running == wanted)
			return;
	}
}

START_TEST(a_tenants_pool_follows_its_tag_and_serves_no_other_tenant)
{
	struct service *service = start_service(8, POOL "=2");

	ck_assert(pools_are_ready(service));
	ck_assert_int_eq(guests_running, 0);
	add_build(service, "acme", "first");
	await_warm(service, TENANTS_POOLS, 2);
	ck_assert_int_eq(shells_warmed, 0);
	assert_fails_as(!try_create_from(service, "other", POOL, "kill"), ERR_NOT_FOUND);
	add_build(service, "other", "foreign");
	assert_clone_is_of(service, "other", "foreign");
	ck_assert_int_eq(number_at(service->event_counts, "claim"), 0);
	assert_clone_is_of(service, "acme", "first");
	ck_assert_int_eq(number_at(service->event_counts, "claim"), 1);

	await_warm(service, TENANTS_POOLS, 2);
	add_build(service, "acme", "second");
	while (number_at(service->event_counts, "claim") == 1) {
		await_warm(service, TENANTS_POOLS, 2);
		assert_clone_is_of(service, "acme", "second");
	}
	await_warm(service, TENANTS_POOLS, 2);

	json_auto_t *template = catalog_find_template(service, "acme", "mine", &last_error);
	assert_ok(catalog_delete(service, template, &last_error));
	await_warm(service, TENANTS_POOLS, 0);
	while (capacity_used_mib(service))
		sched_yield();
}

START_TEST(a_template_of_the_store_comes_before_a_tenants)
{
	start_service(8, NULL);
	ck_assert_int_eq(rename("home/templates/" TEMPLATE, "home/templates/acme%mine"), 0);

	struct service *service = start_service(8, POOL "=1");
	await_warm(service, POOL, 1);
	service->is_draining = true; /* so that the pool does not refill */
	ck_assert_ptr_nonnull(try_create_from(service, "other", POOL, "kill"));
	ck_assert_int_eq(number_at(service->event_counts, "claim"), 1);
}

START_TEST(a_working_set_travels_with_its_build)
{
	struct service *a = start_node("a");

	assert_ok(call_hook(a, pull_tenant, "acme", &last_error));
	add_build(a, "acme", "pages");
	assert_ok(call_hook(a, push_tenant, "acme", &last_error));

	struct service *b = start_node("b");
	assert_ok(call_hook(b, pull_tenant, "acme", &last_error));
	assert_clone_is_of(b, "acme", "pages");
}

void template_tests(TCase *tests)
{
	tcase_add_test(tests, a_tenants_pool_follows_its_tag_and_serves_no_other_tenant);
	tcase_add_test(tests, a_template_of_the_store_comes_before_a_tenants);
	tcase_add_test(tests, a_working_set_travels_with_its_build);
}
