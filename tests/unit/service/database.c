/* Migrations, and lookups of keys beside a transaction. */
#include "base/thread.h"
#include "tests/unit/service/harness.h"

#define FIRST "CREATE TABLE a (x INT); INSERT INTO a VALUES (1)"
#define SECOND "CREATE TABLE b AS SELECT x FROM a; INSERT INTO a VALUES (2)"
#define THIRD "INSERT INTO b SELECT x FROM a"

static struct database *open_with(const char *const *migrations)
{
	if (access("db", F_OK) < 0)
		file_put("db", "", 0);
	return db_open_file("db", migrations, &last_error);
}

static json_int_t version_of(struct database *db)
{
	json_auto_t *row = db_row(db, &last_error, "PRAGMA user_version", "");

	return number_at(row, "user_version");
}

/* A @b_rows of -1 says that there is no such table. */
static void assert_opens_as(const char *const *migrations, int version, int a_rows, int b_rows)
{
	struct database *db = open_with(migrations);

	ck_assert_msg(db, "%s", last_error.text);
	ck_assert_int_eq(version_of(db), version);
	ck_assert_int_eq(count_rows(db, "a"), a_rows);
	ck_assert_int_eq(count_rows(db, "b"), b_rows);
	db_close(&db);
}

START_TEST(each_missing_migration_runs_once_and_in_order)
{
	assert_opens_as(NAMES(FIRST), 1, 1, -1);
	assert_opens_as(NAMES(FIRST, SECOND, THIRD), 3, 2, 3);
	assert_opens_as(NAMES(FIRST, SECOND, THIRD), 3, 2, 3);
}

START_TEST(a_failed_migration_leaves_the_old_version_whole)
{
	assert_opens_as(NAMES(FIRST), 1, 1, -1);
	ck_assert_ptr_null(open_with(NAMES(FIRST, SECOND, "DELETE FROM a; DROP TABLE missing")));
	assert_error_says("no such table: missing");
	assert_opens_as(NAMES(FIRST), 1, 1, -1);
}

START_TEST(a_newer_version_is_refused)
{
	assert_opens_as(NAMES(FIRST, SECOND), 2, 2, 1);
	ck_assert_ptr_null(open_with(NAMES(FIRST)));
	assert_error_says("its format is version 2, and this release reads up to 1; upgrade Wick");
	assert_opens_as(NAMES(FIRST, SECOND), 2, 2, 1);
}

START_TEST(the_stores_database_is_version_1)
{
	ck_assert_int_eq(version_of(start_service(1, NULL)->db), 1);
}

static char key[KEY_SIZE];

static void *look_up_key(void *context)
{
	struct service *service = context;
	json_auto_t *record = shared_tokens_record();
	json_auto_t *tags = keys_list_tags(service->db, &service->key_tags, &last_error);
	char tag[TAG_SIZE];
	scoped_heap char *tenant = key_find_tenant(service->db, key, tag, &last_error);

	ck_assert_pstr_eq(tenant, "acme");
	ck_assert_str_eq(text_in(json_object_get(tags, "acme"), 0), tag);
	ck_assert_int_eq(key_is_valid(service->db, tag, &last_error), 1);
	ck_assert_int_eq(shared_tokens_are_valid(service->db, "acme", 0, record, &last_error), 1);
	return NULL;
}

/* A build's log is written in such a transaction, which keeps its lock through the sync. */
START_TEST(no_lookup_of_a_key_waits_for_a_transaction)
{
	struct service *service = start_service(1, NULL);
	const struct timespec deadline = to_timespec(realtime_ns() + 30 * NS_PER_S);
	pthread_t thread;

	assert_ok(key_add(service->db, "acme", key, &last_error));
	assert_ok(db_begin(service->db, &last_error));
	assert_ok(db_exec(service->db, &last_error, "UPDATE keys SET revoked = 1", ""));
	assert_ok(thread_start(&thread, look_up_key, service, &last_error));
	ck_assert_int_eq(pthread_timedjoin_np(thread, NULL, &deadline), 0);
	assert_ok(db_end(service->db, 0, &last_error));
	assert_fails_as(!key_find_tenant(service->db, key, (char[TAG_SIZE]){ 0 }, &last_error),
			ERR_UNAUTHENTICATED);
}

void database_tests(TCase *tests)
{
	tcase_add_test(tests, each_missing_migration_runs_once_and_in_order);
	tcase_add_test(tests, a_failed_migration_leaves_the_old_version_whole);
	tcase_add_test(tests, a_newer_version_is_refused);
	tcase_add_test(tests, the_stores_database_is_version_1);
	tcase_add_test(tests, no_lookup_of_a_key_waits_for_a_transaction);
}
