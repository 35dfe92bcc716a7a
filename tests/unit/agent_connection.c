/* The test plays the monitor's socket and the agent behind it. */
#include <signal.h>
#include <sys/socket.h>

#include "base/net/unix_socket.h"
#include "sandbox/exec/agent_connection.h"
#include "tests/unit/suites.h"

static struct agent_connection host;
static struct channel heard = { .message_max = AGENT_START_MAX };
static int listener, agent_fd;

static void setup(void)
{
	const struct command_spec command = { .argv = (char *[]){ "echo", "hi", NULL } };

	listener = unix_listen("v", &last_error);
	assert_ok(agent_connection_init(&host, &command, (struct agent_start){ .id = 1 },
					&last_error));
}

static void teardown(void)
{
	agent_connection_free(&host);
}

/* Returns the link's verdict on the message. */
static int tell(uint32_t type, const void *bytes, uint32_t len)
{
	ck_assert_int_eq(write_all(agent_fd, &(struct message_header){ type, len }, 8), 0);
	ck_assert_int_eq(write_all(agent_fd, bytes, len), 0);
	return agent_connection_receive(&host, &last_error);
}

static int tell_output(uint32_t stream, uint64_t position, bool is_last, const char *text)
{
	scoped_buffer body = { 0 };

	buffer_append(&body,
		      &(struct stream_header){
			      .stream = stream, .is_last = is_last, .position = position },
		      sizeof(struct stream_header));
	buffer_append(&body, text, strlen(text));
	return tell(MESSAGE_STREAM_DATA, body.bytes, body.len);
}

static struct message hear(uint32_t type)
{
	struct message message;

	agent_connection_send(&host);
	ck_assert(channel_receive(&heard, agent_fd));
	ck_assert_int_eq(channel_next(&heard, &message), 1);
	ck_assert_uint_eq(message.type, type);
	return message;
}

static void advance_to(enum connection_state state)
{
	if (host.state == CONNECTION_DOWN) {
		agent_connection_connect(&host, "v");
		agent_connection_send(&host);
		agent_fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
		channel_clear(&heard);
		expect_text(agent_fd, "CONNECT 52\n");
	}
	if (host.state == CONNECTION_CONNECTING && state > host.state) {
		put_text(agent_fd, "OK 1073741824\n");
		assert_ok(agent_connection_receive(&host, &last_error));
	}
	if (host.state == CONNECTION_AWAITING_HELLO && state > host.state) {
		assert_ok(tell(AGENT_HELLO, &(uint32_t){ AGENT_VERSION }, 4));
		ck_assert_uint_eq(hear(AGENT_SYNC).len, sizeof(struct agent_sync));
	}
	if (host.state == CONNECTION_ATTACHING && state > host.state) {
		hear(AGENT_START);
		assert_ok(tell(AGENT_ATTACHED, &(uint64_t){ 0 }, 8));
	}
	ck_assert_int_eq(host.state, state);
}

static void hang_up(void)
{
	fd_drop(&agent_fd);
	assert_ok(agent_connection_receive(&host, &last_error));
	ck_assert_int_eq(host.state, CONNECTION_DOWN);
}

static void end_outputs(void)
{
	assert_ok(tell_output(AGENT_STDOUT, 0, true, "hi\n"));
	assert_ok(tell_output(AGENT_STDERR, 0, true, ""));
}

START_TEST(command_runs_to_its_end)
{
	static const char strings[] = "/\0\0echo\0hi";
	struct agent_start start;

	advance_to(CONNECTION_ATTACHING);
	hang_up(); /* START may not have arrived, so it must come again */
	advance_to(CONNECTION_ATTACHING);
	struct message message = hear(AGENT_START);
	ck_assert(message_take(&message, &start, sizeof(start)));
	ck_assert(start.id == host.id && start.argc == 2);
	ck_assert_mem_eq(message.bytes, strings, sizeof(strings) - 1);

	assert_ok(tell(AGENT_ATTACHED, &(uint64_t){ 0 }, 8));
	end_outputs();
	assert_ok(tell(AGENT_EXITED, &(struct agent_exited){ 3, 0 }, 24));
	ck_assert(host.has_exited && host.exited.exit_code == 3);
	ck_assert_mem_eq(host.outputs[0].ring.bytes, "hi\n", 3);
	agent_connection_free(&host);
	hear(AGENT_RELEASE);
}

START_TEST(new_connection_loses_and_repeats_nothing)
{
	advance_to(CONNECTION_UP);
	assert_ok(tell_output(AGENT_STDOUT, 0, false, "ab"));
	buffer_append(&host.signals, (uint8_t[]){ SIGINT, SIGTERM }, 2);
	ck_assert(ring_append(&host.input.ring, "in", 2));
	agent_connection_send(&host);
	hang_up();

	advance_to(CONNECTION_ATTACHING);
	ck_assert_mem_eq(hear(AGENT_ATTACH).bytes, &host.id, sizeof(host.id));
	assert_ok(tell(AGENT_ATTACHED, &(uint64_t){ 1 }, 8));
	ck_assert_uint_eq(hear(AGENT_SIGNAL).bytes[0], SIGTERM);
	ck_assert_mem_eq(hear(MESSAGE_STREAM_DATA).bytes + sizeof(struct stream_header), "in", 2);
	assert_ok(tell_output(AGENT_STDOUT, 0, false, "abc"));
	ck_assert_uint_eq(ring_used(&host.outputs[0].ring), 3);
	ck_assert_mem_eq(host.outputs[0].ring.bytes, "abc", 3);
}

static const struct {
	enum connection_state state;
	uint32_t type, len, words[6];
	bool outputs_ended;
} breaches[] = {
	{ CONNECTION_AWAITING_HELLO, AGENT_ATTACHED, 8, { AGENT_VERSION } },
	{ CONNECTION_AWAITING_HELLO, AGENT_HELLO, 3, { AGENT_VERSION } },
	{ CONNECTION_ATTACHING, AGENT_EXITED, 8 },
	{ CONNECTION_ATTACHING, AGENT_ATTACHED, 7 },
	{ CONNECTION_ATTACHING, AGENT_ATTACHED, 8, { 1 } }, /* a signal that was never sent */
	{ CONNECTION_UP, AGENT_HELLO, 4, { AGENT_VERSION } },
	{ CONNECTION_UP, MESSAGE_STREAM_DATA, 15, { AGENT_STDOUT } },
	{ CONNECTION_UP, MESSAGE_STREAM_DATA, 16, { AGENT_STDIN } },
	{ CONNECTION_UP, MESSAGE_STREAM_DATA, 16, { AGENT_STREAMS } },
	{ CONNECTION_UP, MESSAGE_STREAM_DATA, 16, { AGENT_STDOUT, 0, 1 } },
	{ CONNECTION_UP, MESSAGE_STREAM_ACK, 16, { AGENT_STDOUT } },
	{ CONNECTION_UP, MESSAGE_STREAM_ACK, 16, { AGENT_STDIN, 0, 1 } },
	{ CONNECTION_UP, AGENT_JOB_ENDED, 24 },
	{ CONNECTION_UP, AGENT_EXITED, 24 },
	{ CONNECTION_UP, AGENT_EXITED, 23, { 0 }, true },
	{ CONNECTION_UP, AGENT_EXITED, 24, { 256 }, true },
	{ CONNECTION_UP, AGENT_EXITED, 24, { 0, 128 }, true },
	{ CONNECTION_UP, AGENT_EXITED, 24, { 1, 0, AGENT_LIMITS }, true },
	{ CONNECTION_UP, AGENT_EXITED, 24, { [5] = UINT32_MAX }, true },
};

START_TEST(bad_message_is_a_breach)
{
	advance_to(breaches[_i].state);
	if (breaches[_i].outputs_ended)
		end_outputs();
	assert_fails(tell(breaches[_i].type, breaches[_i].words, breaches[_i].len),
		     "broke the protocol");
}

static void watch_for_jobs(void)
{
	agent_connection_free(&host);
	agent_connection_init_for_jobs(&host, 1);
	advance_to(CONNECTION_UP);
}

START_TEST(link_for_jobs_takes_their_ends)
{
	const struct agent_job_end end = { .id = 7, .pid = 30, .result.exit_code = 4 };

	watch_for_jobs();
	agent_connection_await_job(&host, end.id);
	ck_assert_mem_eq(hear(AGENT_AWAIT_JOB).bytes, &end.id, sizeof(end.id));
	assert_ok(tell(AGENT_JOB_ENDED, &end, sizeof(end)));
	ck_assert_uint_eq(host.job_ends.len, sizeof(end));
	ck_assert_mem_eq(host.job_ends.bytes, &end, sizeof(end));
}

START_TEST(impossible_job_end_is_a_breach)
{
	const struct agent_job_end end = { .id = 7, .pid = 30, .result.limit = AGENT_LIMITS };

	watch_for_jobs();
	assert_fails(tell(AGENT_JOB_ENDED, &end, sizeof(end)), "broke the protocol");
	ck_assert_uint_eq(host.job_ends.len, 0);
}

START_TEST(output_on_a_link_for_jobs_is_a_breach)
{
	watch_for_jobs();
	assert_fails(tell_output(AGENT_STDOUT, 0, false, ""), "broke the protocol");
}

START_TEST(endless_handshake_is_a_breach)
{
	advance_to(CONNECTION_CONNECTING);
	put_text(agent_fd, "OK 11111111111111111111111111111");
	assert_fails(agent_connection_receive(&host, &last_error), "broke the protocol");
}

START_TEST(huge_message_is_a_breach_before_it_arrives)
{
	const struct message_header header = { .type = MESSAGE_STREAM_DATA,
					       .len = AGENT_REPLY_MAX + 1 };

	advance_to(CONNECTION_UP);
	ck_assert_int_eq(write_all(agent_fd, &header, sizeof(header)), 0);
	assert_fails(agent_connection_receive(&host, &last_error), "broke the protocol");
}

START_TEST(output_past_the_window_is_a_breach)
{
	scoped_heap char *page = xasprintf("%4096s", "");

	advance_to(CONNECTION_UP);
	for (uint64_t at = 0; at < STREAM_WINDOW; at += 4096)
		assert_ok(tell_output(AGENT_STDERR, at, false, page));
	assert_fails(tell_output(AGENT_STDERR, STREAM_WINDOW, false, "x"), "broke the protocol");
}

START_TEST(newer_agent_is_refused)
{
	advance_to(CONNECTION_AWAITING_HELLO);
	assert_fails(tell(AGENT_HELLO, &(uint32_t){ AGENT_VERSION + 1 }, 4), "upgrade Wick");
}

START_TEST(refusal_is_cut_short_and_made_safe)
{
	scoped_heap char *reason = xasprintf("\x1b[2J\nno%4000s", "");

	advance_to(CONNECTION_ATTACHING);
	assert_fails(tell(AGENT_REFUSED, reason, strlen(reason)), "refused: ?[2J?no ");
	ck_assert_uint_eq(strlen(strchr(last_error.text, '?')), 512);
}

void agent_connection_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	add_table_test(tests, bad_message_is_a_breach, breaches);
	tcase_add_test(tests, command_runs_to_its_end);
	tcase_add_test(tests, new_connection_loses_and_repeats_nothing);
	tcase_add_test(tests, link_for_jobs_takes_their_ends);
	tcase_add_test(tests, impossible_job_end_is_a_breach);
	tcase_add_test(tests, output_on_a_link_for_jobs_is_a_breach);
	tcase_add_test(tests, endless_handshake_is_a_breach);
	tcase_add_test(tests, huge_message_is_a_breach_before_it_arrives);
	tcase_add_test(tests, output_past_the_window_is_a_breach);
	tcase_add_test(tests, newer_agent_is_refused);
	tcase_add_test(tests, refusal_is_cut_short_and_made_safe);
}
