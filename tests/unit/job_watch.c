/* The test plays the agent, honest or not. */
#include "sandbox/keeper/job_watch.h"

#include <sys/socket.h>

#include "base/json.h"
#include "base/net/unix_socket.h"
#include "sandbox/exec/job_file.h"
#include "tests/unit/suites.h"

#define JOB 7

static struct record record = RECORD_INIT;
static struct loop loop;
static struct job_watch watch = { .record = &record, .loop = &loop };
static int listener, agent = -1;

static void setup(void)
{
	setenv("WICK_HOME", "home", true);
	listener = unix_listen("vsock", &last_error);
	record.dir = open(".", O_RDONLY | O_CLOEXEC);
	assert_ok(loop_init(&loop, &last_error));
}

/* Returns the client's lock. */
static int start_job(void)
{
	json_auto_t *labels = json_object();
	const int lock = job_file_create(&record, JOB, labels, &last_error);

	assert_ok(lock);
	return lock;
}

static bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

static void send_message(uint32_t type, const void *bytes, uint32_t len)
{
	const struct message_header header = { .type = type, .len = len };

	ck_assert_int_eq(write_all(agent, &header, sizeof(header)), 0);
	ck_assert_int_eq(write_all(agent, bytes, len), 0);
}

static void send_end(uint64_t id, uint32_t exit_code)
{
	const struct agent_job_end end = { .id = id, .pid = 30, .result.exit_code = exit_code };

	send_message(AGENT_JOB_ENDED, &end, sizeof(end));
}

static void send_hello(uint32_t len)
{
	fd_drop(&agent);
	while (!is_readable(listener))
		loop_turn(&loop, -1);
	agent = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	put_text(agent, "OK 1\n");
	send_message(AGENT_HELLO,
		     &(struct agent_hello){ .version = AGENT_VERSION,
					    .features = AGENT_REPORTS_JOB_ENDS },
		     len);
}

/* Lets the keeper call and ask. */
static void answer_call(void)
{
	send_hello(sizeof(struct agent_hello));
	while (!watch.asked)
		loop_turn(&loop, -1);
}

static void watch_a_job(void)
{
	close(start_job());
	job_watch_update(&watch);
	answer_call();
}

static bool trail_is_empty(void)
{
	json_auto_t *trail = read_trail();

	return !json_array_size(trail);
}

static void assert_only_end_is(json_int_t exit_status)
{
	json_auto_t *trail = read_trail();

	ck_assert_uint_eq(json_array_size(trail), 1);
	ck_assert_int_eq(number_at(json_array_get(trail, 0), "exit_status"), exit_status);
}

START_TEST(job_is_left_to_its_client_while_that_lives)
{
	const int lock = start_job();

	job_watch_update(&watch);
	jobs_record_killed(&record, JOB_REMOVED);
	ck_assert(!is_readable(listener) && trail_is_empty());
	close(lock);
	answer_call();
	send_end(JOB, 4);
	loop_turn(&loop, -1);
	assert_only_end_is(4);
	ck_assert_int_eq(watch.agent.state, CONNECTION_DOWN);
}

START_TEST(repeated_and_invented_ends_are_not_recorded)
{
	watch_a_job();
	send_end(JOB + 1, 1);
	loop_turn(&loop, -1);
	ck_assert(watch.agent.state == CONNECTION_DOWN && trail_is_empty());
	answer_call();
	for (uint32_t exit_code = 2; exit_code < 10; exit_code++)
		send_end(JOB, exit_code);
	loop_turn(&loop, -1);
	jobs_record_killed(&record, JOB_REMOVED);
	assert_only_end_is(2);
}

START_TEST(end_that_the_trail_did_not_take_is_asked_for_again)
{
	watch_a_job();
	file_put("home", "", 0); /* in the way of the store */
	send_end(JOB, 4);
	loop_turn(&loop, -1);
	ck_assert_int_eq(unlink("home"), 0);
	answer_call();
	send_end(JOB, 4);
	loop_turn(&loop, -1);
	assert_only_end_is(4);
}

START_TEST(flush_takes_an_end_that_has_not_been_read)
{
	watch_a_job();
	send_end(JOB, 4);
	job_watch_flush(&watch); /* which gives up on the rest of the answer */
	jobs_record_killed(&record, JOB_REMOVED);
	assert_only_end_is(4);
}

START_TEST(released_agent_is_not_asked_and_no_end_is_invented)
{
	close(start_job());
	job_watch_update(&watch);
	send_hello(offsetof(struct agent_hello, features));
	while (watch.agent.state != CONNECTION_DOWN)
		loop_turn(&loop, -1);
	jobs_record_killed(&record, JOB_REMOVED);
	ck_assert(!watch.awaited.len && trail_is_empty());
}

START_TEST(agent_that_tells_of_no_end_cannot_fill_the_dir)
{
	json_auto_t *labels = json_object();

	for (uint64_t id = 1; id <= 1024; id++)
		ck_assert_int_eq(close(job_file_create(&record, id, labels, &last_error)), 0);
	assert_fails(job_file_create(&record, 1025, labels, &last_error), "how 1024 others ended");
}

void job_watch_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, NULL);
	tcase_add_test(tests, job_is_left_to_its_client_while_that_lives);
	tcase_add_test(tests, repeated_and_invented_ends_are_not_recorded);
	tcase_add_test(tests, end_that_the_trail_did_not_take_is_asked_for_again);
	tcase_add_test(tests, flush_takes_an_end_that_has_not_been_read);
	tcase_add_test(tests, released_agent_is_not_asked_and_no_end_is_invented);
	tcase_add_test(tests, agent_that_tells_of_no_end_cannot_fill_the_dir);
}
