/* Quotas, the host's memory, and the tenants' shares of open requests. */
#include "sandbox/store/admission.h"
#include "tests/unit/service/harness.h"

START_TEST(a_count_quota_includes_paused_sandboxes_and_binds_only_its_tenant)
{
	struct service *service = start_service(8, NULL);

	set_quota(service, "acme", (struct quota){ .sandboxes = 2 });
	create(service, "acme");

	struct instance *second = create(service, "acme");
	assert_ok(lifecycle_pause(second, true, &last_error));
	assert_fails_as(!try_create(service, "acme", "kill"), ERR_OVER_QUOTA);
	assert_error_says("2 sandboxes");
	ck_assert_int_eq(guests_running, 1);
	create(service, "other");
	ck_assert_int_eq(lifecycle_resume(second, 60, true, &last_error), 1);
	assert_ok(lifecycle_kill(second, &last_error));
	create(service, "acme");
}

START_TEST(a_memory_quota_counts_hibernated_sandboxes_but_not_paused_ones)
{
	struct service *service = start_service(8, NULL);
	struct instance *first = create(service, "acme");

	set_quota(service, "acme", (struct quota){ .memory_mib = 2 * GUEST_MIB - 1 });
	lifecycle_hibernate(first, first->state.active_ms);
	ck_assert_int_eq(guests_running, 0);
	assert_fails_as(!try_create(service, "acme", "kill"), ERR_OVER_QUOTA);
	assert_ok(lifecycle_pause(first, true, &last_error));
	create(service, "acme");
	assert_fails_as(lifecycle_resume(first, 60, true, &last_error) < 0, ERR_OVER_QUOTA);
	ck_assert(first->state.is_paused && guests_running == 1);
	set_quota(service, "acme", (struct quota){ .memory_mib = 2 * GUEST_MIB });
	assert_ok(lifecycle_resume(first, 60, true, &last_error));
}

START_TEST(spent_run_time_refuses_new_sandboxes_and_pauses_running_ones)
{
	struct service *service = start_service(8, NULL);
	struct instance *inst = create(service, "acme");

	set_quota(service, "acme", (struct quota){ .run_s = 1000 });
	lifecycle_reconcile(inst, false);
	ck_assert(inst->state.is_awake);
	assert_ok(usage_add(service->db, "acme", (struct metered_usage){ .run_ms = 1000000 },
			    &last_error));
	assert_fails_as(!try_create(service, "acme", "kill"), ERR_OVER_QUOTA);
	assert_error_says("run time");
	lifecycle_reconcile(inst, false);
	ck_assert(inst->state.is_paused && guests_running == 0);
}

START_TEST(a_storage_quota_counts_files_and_uploads_under_way)
{
	struct service *service = start_service(8, NULL);
	struct instance *inst = create(service, "acme");
	scoped_heap char *bytes = xzalloc(2 * MiB);
	struct budget upload;

	set_quota(service, "acme", (struct quota){ .storage_mib = 3 });
	random_fill(bytes, 2 * MiB);
	assert_ok(file_replace(sandbox_dir(inst->sandbox), GUEST_FILE, bytes, 2 * MiB, ON_DISK));
	capacity_flush(service);
	assert_ok(capacity_check_spending(service, "acme", &last_error));
	service->accounts.connections_max = 100;
	assert_ok(budget_begin(&upload, &service->accounts, "acme", &last_error));
	budget_set_storage(&upload, MiB);
	assert_fails_as(!try_create(service, "acme", "kill"), ERR_OVER_QUOTA);
	assert_error_says("3 MiB of storage");
	budget_end(&upload);
	create(service, "acme");
}

START_TEST(the_host_admits_only_what_fits_and_sleepers_take_none_of_it)
{
	struct service *service = start_service(2, NULL);
	struct instance *sleeper = create(service, "acme"), *other = create(service, "other");

	assert_fails_as(!try_create(service, "third", "kill"), ERR_UNAVAILABLE);
	ck_assert_int_eq(capacity_used_mib(service), 2 * GUEST_COST_MIB);
	lifecycle_hibernate(sleeper, sleeper->state.active_ms);
	create(service, "third");
	assert_fails_as(!guest_ref_take(sleeper, &last_error), ERR_UNAVAILABLE);
	assert_ok(lifecycle_kill(other, &last_error));

	scoped_guest_ref *guest = guest_ref_take(sleeper, &last_error);
	ck_assert(guest && guests_running == 2);
	ck_assert_int_eq(capacity_used_mib(service), 2 * GUEST_COST_MIB);
}

START_TEST(a_warm_sandbox_is_evicted_for_a_tenant_but_not_for_a_refused_request)
{
	struct service *service = start_service(1, TEMPLATE "=1");
	const struct vm_size size = { .cpus = 1, .memory_mib = GUEST_MIB };
	struct reservation reservation = { 0 };

	while (!pools_are_ready(service))
		sched_yield();
	service->is_draining = true; /* so that the pool does not refill */
	set_quota(service, "poor", (struct quota){ .memory_mib = 1 });
	assert_fails_as(pools_reserve(service, &reservation, "poor", size, &last_error) < 0,
			ERR_OVER_QUOTA);
	ck_assert_int_eq(guests_running, 1);
	assert_ok(pools_reserve(service, &reservation, "acme", size, &last_error));
	ck_assert_int_eq(guests_running, 0);
	ck_assert_int_eq(capacity_used_mib(service), GUEST_COST_MIB);
}

static struct instance *to_kill;

static void kill_instance(void *unused)
{
	ck_assert_msg(to_kill, "the run waits");
	assert_ok(lifecycle_kill(to_kill, &last_error));
	to_kill = NULL;
}

/* Takes a slot as `wick run` does. If the run has to wait, to_kill is killed. */
static int admit_run(void)
{
	const struct vm_size size = { .cpus = 1, .memory_mib = GUEST_MIB };
	const int slot = admission_await(size, &(struct progress){ .waiting = kill_instance },
					 &last_error);

	assert_ok(slot);
	return slot;
}

START_TEST(the_service_counts_the_memory_of_runs)
{
	fake_host_mib = 4 * GUEST_COST_MIB; /* of which guests get half */

	struct service *service = start_service(0, NULL);
	int run = admit_run();

	create(service, "acme");
	assert_fails_as(!try_create(service, "acme", "kill"), ERR_UNAVAILABLE);
	fd_drop(&run);
	create(service, "acme");
}

START_TEST(a_run_counts_the_services_memory_but_starts_if_it_is_the_only_run)
{
	fake_host_mib = 6 * GUEST_COST_MIB;

	struct service *service = start_service(0, NULL);
	struct instance *first = create(service, "acme"), *second = create(service, "acme");
	struct instance *third = create(service, "acme");

	scoped_fd run = admit_run();
	assert_ok(lifecycle_kill(third, &last_error));
	to_kill = first;
	close(admit_run());
	ck_assert_ptr_null(to_kill);

	/* A sleeping sandbox takes no memory. */
	lifecycle_hibernate(second, second->state.active_ms);

	scoped_fd second_run = admit_run();
	close(admit_run());
}

START_TEST(warm_sandboxes_keep_no_run_waiting)
{
	fake_host_mib = 4 * GUEST_COST_MIB;

	struct service *service = start_service(0, TEMPLATE "=2");
	while (!pools_are_ready(service))
		sched_yield();
	ck_assert_int_eq(capacity_used_mib(service), 2L * GUEST_COST_MIB);

	scoped_fd run = admit_run();
	close(admit_run());
}

START_TEST(a_limit_that_the_user_gives_counts_only_its_own_guests)
{
	fake_host_mib = 4 * GUEST_COST_MIB;
	setenv("WICK_MAX_MEMORY", "256", true);

	struct service *service = start_service(2, NULL);
	scoped_fd run = admit_run();

	create(service, "acme");
	create(service, "acme");
	close(admit_run());
}

START_TEST(a_quota_holds_across_nodes)
{
	struct service *a = start_node("a");

	assert_ok(call_hook(a, pull_tenant, "acme", &last_error));
	set_quota(a, "acme", (struct quota){ .sandboxes = 1 });
	assert_ok(call_hook(a, push_tenant, "acme", &last_error));

	struct instance *first = create(a, "acme");
	struct service *b = start_node("b");
	assert_ok(call_hook(b, pull_tenant, "acme", &last_error));
	assert_fails_as(!try_create(b, "acme", "kill"), ERR_OVER_QUOTA);
	use_store("a");
	assert_ok(lifecycle_kill(first, &last_error));
	capacity_flush(a);
	use_store("b");
	create(b, "acme");
}

static unsigned open_requests(struct accounts *accounts, const char *tenant)
{
	unsigned count = 0;

	while (budget_begin(&(struct budget){ 0 }, accounts, tenant, &last_error) == 0)
		count++;
	ck_assert_int_eq(last_error.code, ERR_OVER_QUOTA);
	return count;
}

START_TEST(each_tenant_gets_half_of_the_requests_that_others_leave)
{
	static struct accounts accounts = { .connections_max = 100 };

	ck_assert_uint_eq(open_requests(&accounts, "a"), 40);
	ck_assert_uint_eq(open_requests(&accounts, "b"), 20);
	ck_assert_uint_eq(open_requests(&accounts, "c"), 16);
	ck_assert_uint_eq(open_requests(&accounts, "d"), 14);
	ck_assert_uint_eq(open_requests(&accounts, "e"), 0);
}

void capacity_tests(TCase *tests)
{
	tcase_add_test(tests, a_count_quota_includes_paused_sandboxes_and_binds_only_its_tenant);
	tcase_add_test(tests, a_memory_quota_counts_hibernated_sandboxes_but_not_paused_ones);
	tcase_add_test(tests, spent_run_time_refuses_new_sandboxes_and_pauses_running_ones);
	tcase_add_test(tests, a_storage_quota_counts_files_and_uploads_under_way);
	tcase_add_test(tests, the_host_admits_only_what_fits_and_sleepers_take_none_of_it);
	tcase_add_test(tests, a_warm_sandbox_is_evicted_for_a_tenant_but_not_for_a_refused_request);
	tcase_add_test(tests, the_service_counts_the_memory_of_runs);
	tcase_add_test(tests, warm_sandboxes_keep_no_run_waiting);
	tcase_add_test(tests, a_limit_that_the_user_gives_counts_only_its_own_guests);
	tcase_add_test(tests, a_run_counts_the_services_memory_but_starts_if_it_is_the_only_run);
	tcase_add_test(tests, a_quota_holds_across_nodes);
	tcase_add_test(tests, each_tenant_gets_half_of_the_requests_that_others_leave);
}
