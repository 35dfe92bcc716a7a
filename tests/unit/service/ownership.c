/* A sandbox moves between two nodes over a bucket in memory, and never runs on both. */
#include "tests/unit/service/harness.h"

static struct service *a, *b;
static struct instance *on_a, *on_b;

static int resume_on_a(void)
{
	use_store("a");
	return lifecycle_resume(on_a, 60, true, &last_error);
}

static int pause_on_a(void)
{
	use_store("a");
	return lifecycle_pause(on_a, true, &last_error);
}

static bool adopt_on_b(void)
{
	use_store("b");
	on_b = migration_adopt(b->fleet.node, on_a->id, &last_error);
	return on_b;
}

static void start_with_released_sandbox(void)
{
	b = start_node("b");
	a = start_node("a");
	on_a = create(a, "acme");
	assert_ok(pause_on_a());
}

/* Tries to run the sandbox on both nodes. */
static void assert_only_owner_is(struct service *owner)
{
	struct service *other = owner == a ? b : a;

	use_store("b");
	if (on_b)
		assert_ok(lifecycle_resume(on_b, 60, true, &last_error));
	if (owner == a)
		assert_ok(resume_on_a());
	else
		assert_fails_as(resume_on_a() < 0, ERR_NOT_FOUND);
	ck_assert(guests_running == 1 && guests_booted == 0);

	json_auto_t *record = document_get(OWNERSHIP_RECORDS, on_a->id, &last_error);
	ck_assert_str_eq(text_at(record, "node"), owner->fleet.node->tag);
	ck_assert(!flag_at(record, IS_RELEASED, true));
	use_store(other->fleet.node_name);
	ck_assert(!is_in_store(on_a->id) && count_rows(other->db, "sandboxes") == 0);
}

START_TEST(a_sandbox_that_has_never_slept_cannot_be_taken)
{
	b = start_node("b");
	a = start_node("a");
	on_a = create(a, "acme");
	ck_assert_uint_eq(count_objects(OWNERSHIP_RECORDS), 0);
	assert_fails_as(!adopt_on_b(), ERR_CONFLICT);
}

START_TEST(a_released_sandbox_moves_with_its_files_and_its_row)
{
	start_with_released_sandbox();
	ck_assert_msg(adopt_on_b(), "%s", last_error.text);
	ck_assert_str_eq(on_b->tenant, "acme");
	ck_assert(on_b->state.is_paused && json_equal(on_b->state.secrets, on_a->state.secrets));

	scoped_heap char *path = xasprintf("b/sandboxes/%s/" GUEST_FILE, on_a->id);
	assert_file_holds(path, on_a->id, strlen(on_a->id));
	assert_only_owner_is(b);
}

START_TEST(a_withdrawn_sandbox_cannot_be_taken_until_it_sleeps_again)
{
	start_with_released_sandbox();
	assert_ok(resume_on_a());
	assert_fails_as(!adopt_on_b(), ERR_CONFLICT);
	assert_only_owner_is(a);
	use_store("a");
	lifecycle_hibernate(on_a, on_a->state.active_ms);
	ck_assert(adopt_on_b());

	scoped_guest_ref *guest = guest_ref_take(on_b, &last_error);
	ck_assert_ptr_nonnull(guest);
	use_store("a");
	assert_fails_as(!guest_ref_take(on_a, &last_error), ERR_UNREACHABLE);
	ck_assert(guests_running == 1 && !is_in_store(on_a->id));
}

static void wake_on_a_meanwhile(void)
{
	assert_ok(resume_on_a());
	use_store("b");
}

START_TEST(a_take_loses_to_a_wake_between_its_read_and_its_write)
{
	start_with_released_sandbox();
	before_next_write = wake_on_a_meanwhile;
	assert_fails_as(!adopt_on_b(), ERR_CONFLICT);
	assert_only_owner_is(a);
}

static void run_on_a_meanwhile(void)
{
	assert_ok(resume_on_a());
	assert_ok(pause_on_a());
	use_store("b");
}

START_TEST(a_take_fails_if_its_copy_has_become_stale)
{
	start_with_released_sandbox();
	before_next_write = run_on_a_meanwhile;
	assert_fails_as(!adopt_on_b(), ERR_CONFLICT);
	assert_error_says("has changed meanwhile");
	assert_only_owner_is(a);
}

static void take_on_b_meanwhile(void)
{
	ck_assert(adopt_on_b());
	use_store("a");
}

START_TEST(a_wake_loses_to_a_take_between_its_read_and_its_write)
{
	start_with_released_sandbox();
	before_next_write = take_on_b_meanwhile;
	assert_fails_as(resume_on_a() < 0, ERR_NOT_FOUND);
	ck_assert(guests_running == 0 && capacity_used_mib(a) == 0);
	assert_only_owner_is(b);
}

static const enum write_fault unknown_outcomes[] = { RESPONSE_IS_LOST, REQUEST_IS_LOST };

START_TEST(a_write_whose_outcome_is_unknown_counts_once)
{
	start_with_released_sandbox();
	next_write_fault = unknown_outcomes[_i];
	assert_ok(resume_on_a());
	ck_assert_int_eq(next_write_fault, WRITE_SUCCEEDS);
	assert_fails_as(!adopt_on_b(), ERR_CONFLICT);
	next_write_fault = unknown_outcomes[_i];
	assert_ok(pause_on_a());
	ck_assert_int_eq(next_write_fault, WRITE_SUCCEEDS);
	next_write_fault = unknown_outcomes[_i];
	ck_assert_msg(adopt_on_b(), "%s", last_error.text);
	ck_assert_int_eq(next_write_fault, WRITE_SUCCEEDS);
	assert_only_owner_is(b);
}

static void fail_to_release(void)
{
	start_with_released_sandbox();
	assert_ok(resume_on_a());
	next_write_fault = REQUEST_IS_DELAYED;
	assert_fails_as(pause_on_a() < 0, ERR_UNAVAILABLE);
	assert_error_says("is paused, but only on node 'a' so far");
}

START_TEST(a_release_that_lands_after_a_wake_releases_nothing)
{
	fail_to_release();
	assert_ok(resume_on_a());
	ck_assert_int_eq(deliver_delayed_write(), 412);
	assert_fails_as(!adopt_on_b(), ERR_CONFLICT);
	assert_only_owner_is(a);
}

START_TEST(a_release_that_lands_after_its_failure_still_binds_its_node)
{
	fail_to_release();
	ck_assert_int_eq(deliver_delayed_write(), 200);
	ck_assert(adopt_on_b());
	assert_only_owner_is(b);
}

START_TEST(a_node_that_is_not_told_of_a_take_finds_out)
{
	start_with_released_sandbox();
	assert_ok(migration_drop_taken(a->fleet.node, &last_error));
	ck_assert(is_in_store(on_a->id) && adopt_on_b());
	use_store("a");
	assert_ok(migration_drop_taken(a->fleet.node, &last_error));
	ck_assert(on_a->state.is_gone && !is_in_store(on_a->id));
}

START_TEST(a_kill_by_the_taker_removes_the_record_and_ends_the_old_copy)
{
	start_with_released_sandbox();
	ck_assert(adopt_on_b());
	assert_ok(lifecycle_kill(on_b, &last_error));
	assert_fails_as(resume_on_a() < 0, ERR_NOT_FOUND);
	ck_assert(count_objects(OWNERSHIP_RECORDS) == 0 && count_objects("held/") == 0);
	ck_assert_int_eq(guests_running, 0);
}

void ownership_tests(TCase *tests)
{
	tcase_add_test(tests, a_sandbox_that_has_never_slept_cannot_be_taken);
	tcase_add_test(tests, a_released_sandbox_moves_with_its_files_and_its_row);
	tcase_add_test(tests, a_withdrawn_sandbox_cannot_be_taken_until_it_sleeps_again);
	tcase_add_test(tests, a_take_loses_to_a_wake_between_its_read_and_its_write);
	tcase_add_test(tests, a_take_fails_if_its_copy_has_become_stale);
	tcase_add_test(tests, a_wake_loses_to_a_take_between_its_read_and_its_write);
	add_table_test(tests, a_write_whose_outcome_is_unknown_counts_once, unknown_outcomes);
	tcase_add_test(tests, a_release_that_lands_after_a_wake_releases_nothing);
	tcase_add_test(tests, a_release_that_lands_after_its_failure_still_binds_its_node);
	tcase_add_test(tests, a_node_that_is_not_told_of_a_take_finds_out);
	tcase_add_test(tests, a_kill_by_the_taker_removes_the_record_and_ends_the_old_copy);
}
