/* An instance's life cycle on a lone service. */
#include <sys/wait.h>

#include "tests/unit/service/harness.h"

static bool is_paused_in_database(const struct instance *inst)
{
	json_auto_t *row = db_row(inst->service->db, &last_error,
				  "SELECT is_paused FROM sandboxes WHERE id = ?", "s", inst->id);

	ck_assert(json_is_object(row));
	return number_at(row, "is_paused");
}

static void assert_is_gone(struct instance *inst)
{
	struct service *service = inst->service;

	assert_fails_as(!instance_find(service, inst->id, NULL, &last_error), ERR_NOT_FOUND);
	ck_assert(!is_in_store(inst->id));
	ck_assert_int_eq(count_rows(service->db, "sandboxes"), 0);
	ck_assert(guests_running == 0 && capacity_used_mib(service) == 0);
}

START_TEST(a_new_instance_runs_is_stored_and_is_only_its_tenants)
{
	struct service *service = start_service(1, NULL);
	struct instance *inst = create(service, "acme");
	scoped_instance *found = instance_find(service, inst->id, "acme", &last_error);

	ck_assert_ptr_eq(found, inst);
	ck_assert(guests_running == 1 && is_in_store(inst->id) && !is_paused_in_database(inst));
	ck_assert_int_eq(inst->state.ends_ms - inst->state.started_ms, 300 * 1000);
	assert_fails_as(!instance_find(service, inst->id, "other", &last_error), ERR_NOT_FOUND);
	capacity_flush(service);

	json_auto_t *usage = usage_rows(service->db, "acme", &last_error);
	ck_assert_int_eq(number_at(json_array_get(usage, 0), "created"), 1);
}

static const bool keeps_memory[] = { true, false };

START_TEST(a_paused_instance_stays_so_until_it_is_resumed)
{
	struct instance *inst = create(start_service(1, NULL), "acme");

	assert_ok(lifecycle_pause(inst, keeps_memory[_i], &last_error));
	assert_fails_as(lifecycle_pause(inst, true, &last_error) < 0, ERR_CONFLICT);
	assert_fails_as(lifecycle_set_timeout(inst, 5, &last_error) < 0, ERR_CONFLICT);
	assert_fails_as(!guest_ref_take(inst, &last_error), ERR_UNREACHABLE);
	lifecycle_reconcile(inst, false);
	ck_assert(guests_running == 0 && is_paused_in_database(inst));
	ck_assert_int_eq(lifecycle_resume(inst, 60, true, &last_error), 1);
	ck_assert(guests_running == 1 && !is_paused_in_database(inst));
	ck_assert_int_eq(guests_booted, !keeps_memory[_i]);

	const json_int_t ends_ms = inst->state.ends_ms;
	ck_assert_int_eq(lifecycle_resume(inst, 1, true, &last_error), 0);
	ck_assert_int_eq(inst->state.ends_ms, ends_ms);
}

START_TEST(a_failed_pause_changes_nothing)
{
	struct instance *inst = create(start_service(1, NULL), "acme");
	const json_int_t ends_ms = inst->state.ends_ms;

	pauses_fail = true;
	assert_fails(lifecycle_pause(inst, true, &last_error), "save the guest");
	ck_assert(guests_running == 1 && inst->state.is_awake && !is_paused_in_database(inst));
	ck_assert_int_eq(inst->state.ends_ms, ends_ms);
}

START_TEST(only_an_unused_instance_hibernates_and_its_next_use_wakes_it)
{
	struct instance *inst = create(start_service(1, NULL), "acme");
	struct guest_ref *guest = guest_ref_take(inst, &last_error);

	lifecycle_hibernate(inst, inst->state.active_ms);
	guest_ref_drop(&guest);
	lifecycle_hibernate(inst, inst->state.active_ms - 1);
	ck_assert_int_eq(guests_running, 1);
	lifecycle_hibernate(inst, inst->state.active_ms);
	ck_assert(guests_running == 0 && !is_paused_in_database(inst));
	ck_assert_ptr_null(guest_ref_peek(inst));
	assert_ok(lifecycle_wake_if_interrupted(inst, &last_error));
	ck_assert_int_eq(guests_running, 0);
	guest = guest_ref_take(inst, &last_error);
	ck_assert(guest && guests_running == 1 && guests_booted == 0);
	guest_ref_drop(&guest);
}

START_TEST(a_crashed_guest_frees_its_memory_and_boots_at_its_next_use)
{
	struct instance *inst = create(start_service(1, NULL), "acme");

	crash_guest(inst);
	lifecycle_reconcile(inst, false);
	ck_assert_int_eq(capacity_used_mib(inst->service), 0);

	scoped_guest_ref *guest = guest_ref_take(inst, &last_error);
	ck_assert(guest && guests_running == 1 && guests_booted == 1);
}

START_TEST(a_time_out_kills)
{
	struct instance *inst = create(start_service(1, NULL), "acme");

	lifecycle_reconcile(inst, false);
	assert_ok(lifecycle_set_timeout(inst, 0, &last_error));
	lifecycle_reconcile(inst, true);
	ck_assert_int_eq(guests_running, 1);
	lifecycle_reconcile(inst, false);
	assert_is_gone(inst);
}

START_TEST(a_time_out_pauses_and_stops_a_guest_that_cannot_be_saved)
{
	struct instance *inst = try_create(start_service(1, NULL), "acme", "pause");

	pauses_fail = !keeps_memory[_i];
	assert_ok(lifecycle_set_timeout(inst, 0, &last_error));
	lifecycle_reconcile(inst, false);
	ck_assert_int_eq(guests_running, 0);
	ck_assert(is_paused_in_database(inst));
	assert_ok(lifecycle_resume(inst, 60, true, &last_error));
	ck_assert_int_eq(guests_booted, !keeps_memory[_i]);
}

START_TEST(a_kill_leaves_nothing)
{
	struct instance *inst = create(start_service(1, NULL), "acme");

	assert_ok(lifecycle_kill(inst, &last_error));
	assert_is_gone(inst);
	assert_fails_as(lifecycle_kill(inst, &last_error) < 0, ERR_NOT_FOUND);
	assert_fails_as(!guest_ref_take(inst, &last_error), ERR_UNREACHABLE);
}

START_TEST(a_restart_recovers_each_instance_as_it_was)
{
	struct service *before = start_service(2, NULL);
	struct instance *running = create(before, "acme"), *paused = create(before, "other");

	assert_ok(lifecycle_pause(paused, true, &last_error));

	struct service *after = start_service(2, NULL);
	scoped_instance *first = instance_find(after, running->id, "acme", &last_error);
	scoped_instance *second = instance_find(after, paused->id, "other", &last_error);
	ck_assert(first->state.is_awake && second->state.is_paused && !second->state.is_awake);
	ck_assert_int_eq(first->state.ends_ms, running->state.ends_ms);
	ck_assert(json_equal(first->state.secrets, running->state.secrets));
	ck_assert_int_eq(capacity_used_mib(after), GUEST_COST_MIB);
}

START_TEST(a_crash_between_the_row_and_the_sandbox_leaves_neither)
{
	const pid_t child = fork();
	int status;

	if (child == 0) {
		exits_before_keep = true;
		try_create(start_service(1, NULL), "acme", "kill");
		_exit(EXIT_FAILURE);
	}
	ck_assert(waitpid(child, &status, 0) == child && status == 0);
	use_store("home");

	struct database *db = db_open(&last_error);
	json_auto_t *row = db_row(db, &last_error, "SELECT id FROM sandboxes", "");
	ck_assert(id_is_valid(text_at(row, "id")) && !is_in_store(text_at(row, "id")));
	db_close(&db);

	struct service *service = start_service(1, NULL);
	assert_fails_as(!instance_find(service, text_at(row, "id"), NULL, &last_error),
			ERR_NOT_FOUND);
	ck_assert_int_eq(count_rows(service->db, "sandboxes"), 0);
	create(service, "acme");
}

START_TEST(a_sandbox_that_the_operator_removes_is_forgotten)
{
	struct instance *inst = create(start_service(1, NULL), "acme");

	assert_ok(sandbox_remove_by_id(inst->id, &last_error));
	lifecycle_reconcile(inst, false);
	assert_is_gone(inst);
}

START_TEST(a_template_that_the_operator_removes_is_no_fault_of_the_clients)
{
	struct service *service = start_service(1, NULL);

	assert_ok(base_remove(BASE_TEMPLATE, TEMPLATE, &last_error));
	assert_fails_as(!try_create(service, "acme", "kill"), ERR_OTHER);
}

void lifecycle_tests(TCase *tests)
{
	tcase_add_test(tests, a_new_instance_runs_is_stored_and_is_only_its_tenants);
	add_table_test(tests, a_paused_instance_stays_so_until_it_is_resumed, keeps_memory);
	tcase_add_test(tests, a_failed_pause_changes_nothing);
	tcase_add_test(tests, only_an_unused_instance_hibernates_and_its_next_use_wakes_it);
	tcase_add_test(tests, a_crashed_guest_frees_its_memory_and_boots_at_its_next_use);
	tcase_add_test(tests, a_time_out_kills);
	add_table_test(tests, a_time_out_pauses_and_stops_a_guest_that_cannot_be_saved,
		       keeps_memory);
	tcase_add_test(tests, a_kill_leaves_nothing);
	tcase_add_test(tests, a_restart_recovers_each_instance_as_it_was);
	tcase_add_test(tests, a_crash_between_the_row_and_the_sandbox_leaves_neither);
	tcase_add_test(tests, a_sandbox_that_the_operator_removes_is_forgotten);
	tcase_add_test(tests, a_template_that_the_operator_removes_is_no_fault_of_the_clients);
}
