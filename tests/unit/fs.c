#include "devices/fs/fs.h"

#include <sys/socket.h>

#include "base/net/fs_frame.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

#define ROOM 600 /* more than the device reads along with a header */

enum { HIGH_PRIORITY, REQUESTS };

static struct driver driver;
static int server = -1;

struct call {
	const char *text;
	unsigned queue;
	uint16_t head;
	uint32_t tag;
	uint8_t *room;
};

static void plug(void)
{
	driver_plug(&driver, fs_create(&(struct fs_config){ .tag = "wick" }));
}

static void connect_server(void)
{
	int pair[2];

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	assert_ok(fs_connect(driver.dev, "fd:0",
			     &(struct passed_fds){ .fds = { pair[0] }, .count = 1 }, &last_error));
	close(pair[0]);
	fd_drop(&server);
	server = pair[1];
	board_settle();
}

static void setup(void)
{
	board_setup();
	plug();
	connect_server();
	driver_start(&driver, MODERN | EVENT_IDX);
}

static void teardown(void)
{
	fd_drop(&server);
	driver_unplug(&driver);
	board_teardown();
}

static struct call submit(unsigned queue, const char *text)
{
	const size_t len = strlen(text);
	struct call call = { .text = text, .queue = queue, .room = board_alloc(ROOM + 1) };
	const struct part parts[] = { { memcpy(board_alloc(len), text, len), len },
				      { call.room, 10, true },
				      { call.room + 10, ROOM - 10, true } };

	call.head = driver_submit(&driver, queue, parts, ARRAY_SIZE(parts));
	board_settle();
	return call;
}

static void expect_request(struct call *call)
{
	struct fs_frame frame;
	char text[32] = "";

	ck_assert_int_eq(read(server, &frame, sizeof(frame)), sizeof(frame));
	ck_assert_uint_eq(frame.len, strlen(call->text));
	ck_assert_uint_eq(frame.reply_len, ROOM);
	ck_assert_int_eq(read(server, text, frame.len), frame.len);
	ck_assert_str_eq(text, call->text);
	call->tag = frame.tag;
}

static struct call relay(unsigned queue, const char *text)
{
	struct call call = submit(queue, text);

	expect_request(&call);
	return call;
}

static void add_frame(struct buffer *to, struct fs_frame frame, const void *bytes)
{
	buffer_append(to, &frame, sizeof(frame));
	buffer_append(to, bytes, frame.len);
}

static void send_frame(struct fs_frame frame, const void *bytes)
{
	scoped_buffer all = { 0 };

	add_frame(&all, frame, bytes);
	assert_ok(write_all(server, all.bytes, all.len));
}

static void send_reply(const struct call *call, const char *text)
{
	send_frame((struct fs_frame){ .tag = call->tag,
				      .len = strlen(text),
				      .reply_len = strlen(text) },
		   text);
}

static void expect_reply(const struct call *call, const void *bytes, size_t len)
{
	struct vring_used_elem used;

	board_settle();
	ck_assert(queue_take(&driver.queues[call->queue], &used));
	ck_assert_uint_eq(used.id, call->head);
	ck_assert_uint_eq(used.len, len);
	ck_assert_mem_eq(call->room, bytes, len);
}

static void expect_no_reply(void)
{
	struct vring_used_elem used;

	board_settle();
	ck_assert(!queue_take(&driver.queues[HIGH_PRIORITY], &used));
	ck_assert(!queue_take(&driver.queues[REQUESTS], &used));
}

static void complete(const struct call *call, const char *text)
{
	send_reply(call, text);
	expect_reply(call, text, strlen(text));
}

static bool needs_reset(void)
{
	board_settle();
	return driver_read(&driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

START_TEST(replies_may_come_in_any_order)
{
	const struct call first = relay(REQUESTS, "first"), urgent = relay(HIGH_PRIORITY, "urgent");
	const struct call last = relay(REQUESTS, "last");

	complete(&last, "3");
	complete(&urgent, "");
	complete(&first, "one");
	expect_no_reply();
}

START_TEST(replies_may_be_split_at_any_byte)
{
	uint8_t bytes[ROOM];
	const size_t first_end = sizeof(struct fs_frame) + ROOM;

	for (size_t cut = 0; cut < first_end + sizeof(struct fs_frame) + 3; cut++) {
		const struct call large = relay(REQUESTS, "a"), small = relay(REQUESTS, "b");
		scoped_buffer all = { 0 };

		random_fill(bytes, ROOM);
		add_frame(&all,
			  (struct fs_frame){ .tag = large.tag, .len = ROOM, .reply_len = ROOM },
			  bytes);
		add_frame(&all, (struct fs_frame){ .tag = small.tag, .len = 3, .reply_len = 3 },
			  "end");
		assert_ok(write_all(server, all.bytes, cut));
		if (cut >= first_end)
			expect_reply(&large, bytes, ROOM);
		expect_no_reply();
		assert_ok(write_all(server, all.bytes + cut, all.len - cut));
		if (cut < first_end)
			expect_reply(&large, bytes, ROOM);
		expect_reply(&small, "end", 3);
	}
}

START_TEST(reply_in_two_frames_is_used_after_the_second)
{
	const struct call call = relay(REQUESTS, "read"), other = relay(REQUESTS, "other");

	send_frame((struct fs_frame){ .tag = call.tag,
				      .len = 12,
				      .offset = 5,
				      .reply_len = FS_FRAME_MORE },
		   "content.....");
	expect_no_reply();
	complete(&other, "between");
	send_frame((struct fs_frame){ .tag = call.tag, .len = 5, .reply_len = 12 }, "head ");
	expect_reply(&call, "head content", 12);
}

START_TEST(large_request_passes_through_a_full_socket)
{
	uint8_t *bytes = board_alloc(FS_FRAME_MAX);
	const struct part parts[] = { { bytes, 100 }, { bytes + 100, FS_FRAME_MAX - 100 } };
	const size_t total = sizeof(struct fs_frame) + FS_FRAME_MAX;
	scoped_heap uint8_t *got = xzalloc(total);
	int reads = 0;

	random_fill(bytes, FS_FRAME_MAX);
	driver_submit(&driver, REQUESTS, parts, ARRAY_SIZE(parts));

	struct call next = submit(REQUESTS, "next");
	for (size_t at = 0; at < total; reads++) {
		const ssize_t len = read(server, got + at, total - at);

		ck_assert_int_gt(len, 0);
		at += len;
		board_settle();
	}
	ck_assert_int_gt(reads, 1);
	ck_assert_mem_eq(got + sizeof(struct fs_frame), bytes, FS_FRAME_MAX);
	expect_request(&next);
}

START_TEST(too_large_request_stops_the_device)
{
	const struct part part = { .bytes = board_alloc(FS_FRAME_MAX + 1),
				   .len = FS_FRAME_MAX + 1 };

	driver_submit(&driver, REQUESTS, &part, 1);
	ck_assert(needs_reset());
	expect_end(server);
}

/* Run with a server that is replaced while it runs, and after it has ended. */
START_TEST(new_server_gets_the_unanswered_requests_in_order)
{
	struct call first = relay(REQUESTS, "first"), answered = relay(REQUESTS, "answered");
	struct call urgent = relay(HIGH_PRIORITY, "urgent"), cut = relay(REQUESTS, "cut");
	const struct fs_frame unfinished = { .tag = cut.tag, .len = 9, .reply_len = 9 };

	send_reply(&answered, "still unread");
	assert_ok(write_all(server, &unfinished, sizeof(unfinished)));
	if (_i) {
		fd_drop(&server);
		board_settle();
	}
	connect_server();
	expect_reply(&answered, "still unread", 12);
	expect_request(&first);
	expect_request(&urgent);
	expect_request(&cut);
	expect_silence(server);
	complete(&cut, "whole");
}

START_TEST(requests_in_flight_survive_a_snapshot)
{
	struct call first = relay(REQUESTS, "first"), answered = relay(REQUESTS, "answered");
	struct call urgent = relay(HIGH_PRIORITY, "urgent");

	send_reply(&answered, "in time");
	virtio_drain(driver.dev);

	scoped_buffer state = driver_save(&driver);
	driver_unplug(&driver);
	plug();
	assert_ok(driver_load(&driver, &state));
	virtio_forked(driver.dev);
	expect_reply(&answered, "in time", 7);

	struct call later = submit(REQUESTS, "without a server");
	connect_server();
	expect_request(&first);
	expect_request(&urgent);
	expect_request(&later);
	expect_silence(server);
	complete(&first, "at last");
}

/* The state ends with the tags. Run with a repeated tag, and with one beyond the queues. */
START_TEST(impossible_saved_request_is_refused)
{
	const struct call first = relay(REQUESTS, "first");
	const uint16_t tag = _i ? 2 * QUEUE_SIZE : first.tag;

	relay(REQUESTS, "second");

	scoped_buffer state = driver_save(&driver);
	memcpy(state.bytes + state.len - sizeof(tag), &tag, sizeof(tag));
	driver_unplug(&driver);
	plug();
	assert_fails(driver_load(&driver, &state), "impossible request");
}

static void *turn_io_loop(void *unused)
{
	loop_turn(&board.io_loop, -1);
	return NULL;
}

START_TEST(reset_disconnects_and_forgets_the_requests)
{
	const struct call old = relay(REQUESTS, "old");
	pthread_t io_thread;

	/* The reset waits for the loop, as a vCPU does, and must not wait for the server. */
	ck_assert_int_eq(pthread_create(&io_thread, NULL, turn_io_loop, NULL), 0);
	driver_write(&driver, VIRTIO_MMIO_STATUS, 0);
	expect_end(server);
	pthread_join(io_thread, NULL);
	driver_start(&driver, MODERN);
	connect_server();
	expect_silence(server);

	const struct call fresh = relay(REQUESTS, "fresh");
	complete(&fresh, "reply");
	ck_assert_uint_eq(old.room[0], 0);
}

START_TEST(bad_tag_disconnects_only_the_server)
{
	struct call call = relay(REQUESTS, "asked");
	const uint32_t tags[] = { call.tag + 1, call.tag + 0x10000, call.tag % QUEUE_SIZE };

	for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
		send_reply(&(struct call){ .tag = tags[i] }, "forged");
		expect_no_reply();
		expect_end(server);
		connect_server();
		expect_request(&call);
	}
	complete(&call, "real");
	send_reply(&call, "again");
	expect_no_reply();
	expect_end(server);
	ck_assert_str_eq((char *)call.room, "real");
}

static const struct fs_frame misfits[] = {
	{ .len = ROOM + 1, .reply_len = ROOM },
	{ .len = 1, .offset = ROOM, .reply_len = FS_FRAME_MORE },
	{ .len = 2, .offset = UINT32_MAX, .reply_len = 1 },
	{ .len = 1, .reply_len = ROOM + 1 },
};

START_TEST(bad_length_stops_the_device_and_writes_nothing)
{
	static const uint8_t zeros[ROOM + 1];
	const struct call call = relay(REQUESTS, "asked");
	struct fs_frame frame = misfits[_i];
	uint8_t bytes[ROOM + 1];

	frame.tag = call.tag;
	send_frame(frame, memset(bytes, 'x', sizeof(bytes)));
	ck_assert(needs_reset());
	expect_no_reply();
	ck_assert_mem_eq(call.room, zeros, sizeof(zeros));
}

START_TEST(chain_that_is_offered_twice_stops_the_device)
{
	const struct call call = relay(REQUESTS, "once");

	queue_offer(&driver.queues[REQUESTS], call.head);
	driver_write(&driver, VIRTIO_MMIO_QUEUE_NOTIFY, REQUESTS);
	ck_assert(needs_reset());
	expect_end(server);
}

void fs_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	tcase_add_test(tests, replies_may_come_in_any_order);
	tcase_add_test(tests, replies_may_be_split_at_any_byte);
	tcase_add_test(tests, reply_in_two_frames_is_used_after_the_second);
	tcase_add_test(tests, large_request_passes_through_a_full_socket);
	tcase_add_test(tests, too_large_request_stops_the_device);
	tcase_add_loop_test(tests, new_server_gets_the_unanswered_requests_in_order, 0, 2);
	tcase_add_test(tests, requests_in_flight_survive_a_snapshot);
	tcase_add_loop_test(tests, impossible_saved_request_is_refused, 0, 2);
	tcase_add_test(tests, reset_disconnects_and_forgets_the_requests);
	tcase_add_test(tests, bad_tag_disconnects_only_the_server);
	add_table_test(tests, bad_length_stops_the_device_and_writes_nothing, misfits);
	tcase_add_test(tests, chain_that_is_offered_twice_stops_the_device);
}
