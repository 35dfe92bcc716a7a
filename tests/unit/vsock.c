#include <sys/socket.h>

#include "base/net/unix_socket.h"
#include "devices/vsock/muxer.h"
#include "tests/unit/suites.h"
#include "tests/unit/vsock_guest.h"

#define FIRST_PORT (UINT32_C(1) << 30)

enum {
	REQUEST = VIRTIO_VSOCK_OP_REQUEST,
	RESPONSE = VIRTIO_VSOCK_OP_RESPONSE,
	RST = VIRTIO_VSOCK_OP_RST,
	SHUTDOWN = VIRTIO_VSOCK_OP_SHUTDOWN,
	RW = VIRTIO_VSOCK_OP_RW,
	CREDIT_UPDATE = VIRTIO_VSOCK_OP_CREDIT_UPDATE,
	CREDIT_REQUEST = VIRTIO_VSOCK_OP_CREDIT_REQUEST,
};
enum { NO_RCV = VIRTIO_VSOCK_SHUTDOWN_RCV, NO_SEND = VIRTIO_VSOCK_SHUTDOWN_SEND };

static uint8_t stream[2 * MiB];

static void send_op(uint16_t op, uint32_t flags)
{
	guest_send(op, flags, "", 0);
}

static int dial(const char *handshake)
{
	int fd = unix_connect(SOCKET_PATH, &last_error);

	assert_ok(fd);
	put_text(fd, handshake);
	board_settle();
	return fd;
}

static void expect_call(uint32_t host_port, uint32_t guest_port)
{
	guest.header.dst_port = host_port;
	guest.header.src_port = guest_port;
	guest_expect(REQUEST, 0, "");
}

static void accept_call(int fd, uint32_t host_port, uint32_t guest_port)
{
	scoped_heap char *ok = xasprintf("OK %u\n", host_port);

	expect_call(host_port, guest_port);
	expect_silence(fd);
	send_op(RESPONSE, 0);
	expect_text(fd, ok);
}

static int open_connection(void)
{
	int fd = dial("CONNECT 52\n");

	accept_call(fd, FIRST_PORT, 52);
	return fd;
}

static void exchange(int fd)
{
	guest_send(RW, 0, "ping", 4);
	expect_text(fd, "ping");
	put_text(fd, "pong");
	guest_expect(RW, 0, "pong");
}

/* Reads what is there, which must continue the stream at @position. Returns the new position. */
static size_t read_stream(int fd, size_t position)
{
	uint8_t bytes[20000];

	for (ssize_t got; (got = read(fd, bytes, sizeof(bytes))) > 0; position += got) {
		ck_assert(memcmp(bytes, stream + position, got) == 0);
		board_settle();
	}
	return position;
}

START_TEST(guest_calls_the_host)
{
	scoped_fd listener = unix_listen(SOCKET_PATH "_80", &last_error);

	guest.header.src_port = 1234;
	guest.header.dst_port = 81;
	send_op(REQUEST, 0);
	guest_expect(RST, 0, "");

	guest.header.dst_port = 80;
	send_op(REQUEST, 0);
	guest_expect(RESPONSE, 0, "");
	ck_assert_uint_eq(guest.got->buf_alloc, VSOCK_WIDE_WINDOW);
	scoped_fd fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
	exchange(fd);
	send_op(SHUTDOWN, NO_RCV | NO_SEND);
	guest_expect(RST, 0, "");
	expect_end(fd);
}

static const struct {
	const char *line;
	uint32_t port;
} handshakes[] = {
	{ "CONNECT 52\n", 52 },
	{ "connect 0\n", 0 },
	{ "Connect   7 \r\n", 7 },
	{ "CONNECT 4294967295\n", UINT32_MAX },
	{ "CONNECT 00000000000000000000009\n", 9 },
};

START_TEST(handshake_may_come_a_byte_at_a_time)
{
	scoped_fd fd = dial("");

	for (const char *c = handshakes[_i].line; *c; c++) {
		ck_assert(!guest_receive());
		ck_assert_int_eq(write(fd, c, 1), 1);
	}
	accept_call(fd, FIRST_PORT, handshakes[_i].port);
	exchange(fd);
}

START_TEST(bad_handshake_closes_the_socket)
{
	static const char *const lines[] = {
		"\n",
		"CONNECT\n",
		"CONNECT \n",
		"CONNECT52\n",
		"CONNECT -1\n",
		"CONNECT 5 2\n",
		"CONNECT 4294967296\n",
		"LISTEN 52\n",
		"CONNECT 000000000000000000000009\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		scoped_fd fd = dial(lines[i]);

		ck_assert_msg(!guest_receive(), "line %zu reached the guest", i);
		expect_end(fd);
	}
}

START_TEST(payload_may_follow_the_handshake)
{
	scoped_fd fd = dial("CONNECT 52\nearly\n");

	accept_call(fd, FIRST_PORT, 52);
	guest_expect(RW, 0, "early\n");
}

START_TEST(payload_outlasts_a_client_that_left)
{
	close(dial("CONNECT 52\nbye"));
	expect_call(FIRST_PORT, 52);
	send_op(RESPONSE, 0);
	guest_expect(SHUTDOWN, NO_RCV, "");
	guest_expect(RW, 0, "bye");
	guest_expect(SHUTDOWN, NO_RCV | NO_SEND, "");
}

START_TEST(refused_call_closes_the_socket)
{
	scoped_fd fd = dial("CONNECT 52\n");

	expect_call(FIRST_PORT, 52);
	send_op(RST, 0);
	expect_end(fd);
	ck_assert(!guest_receive());
}

START_TEST(unanswered_call_times_out)
{
	scoped_fd fd = dial("CONNECT 52\n");

	expect_call(FIRST_PORT, 52);
	loop_turn(&board.io_loop, -1);
	guest_expect(RST, 0, "");
	expect_end(fd);
}

START_TEST(host_keeps_within_the_guests_credit)
{
	const uint32_t total = 60000, window = 5000;
	uint32_t received = 0;

	guest.header.buf_alloc = window;
	scoped_fd fd = open_connection();
	random_fill(stream, total);
	ck_assert_int_eq(write_all(fd, stream, total), 0);
	while (received < total) {
		while (guest_receive() && guest.got->op == RW) {
			ck_assert_mem_eq(guest.got + 1, stream + received, guest.got->len);
			received += guest.got->len;
		}
		ck_assert_uint_eq(received, min_u64(guest.header.fwd_cnt + window, total));
		ck_assert(received == total || guest.got->op == CREDIT_REQUEST);
		ck_assert(!guest_receive());
		guest.header.fwd_cnt += 1 + random_below(received - guest.header.fwd_cnt);
		send_op(CREDIT_UPDATE, 0);
	}
}

START_TEST(guest_within_its_credit_loses_nothing)
{
	scoped_fd fd = open_connection();
	size_t sent = 0, forwarded = 0, arrived = 0, stalls = 0;

	random_fill(stream, sizeof(stream));
	while (sent < sizeof(stream)) {
		const size_t credit = VSOCK_WIDE_WINDOW - (sent - forwarded);
		const size_t len = min_u64(min_u64(credit, sizeof(stream) - sent),
					   1 + random_below(30000));

		if (len == 0) { /* the host reads only when the guest is stuck */
			const size_t before = arrived;

			arrived = read_stream(fd, arrived);
			ck_assert_uint_gt(arrived, before);
			stalls++;
		} else {
			guest_send(RW, 0, stream + sent, len);
			sent += len;
		}
		while (guest_receive()) {
			ck_assert_uint_eq(guest.got->op, CREDIT_UPDATE);
			forwarded = guest.got->fwd_cnt;
		}
	}
	send_op(SHUTDOWN, NO_RCV | NO_SEND);
	ck_assert_uint_gt(stalls, 0);
	ck_assert_uint_eq(read_stream(fd, arrived), sizeof(stream));
	expect_end(fd);
}

START_TEST(guest_that_overruns_its_credit_is_reset)
{
	scoped_fd fd = open_connection();
	const size_t len = 16 * KiB;
	size_t sent = 0;

	random_fill(stream, sizeof(stream));
	do {
		ck_assert_uint_lt(sent, sizeof(stream));
		guest_send(RW, 0, stream + sent, len);
		sent += len;
	} while (!guest_receive() || guest.got->op == CREDIT_UPDATE);
	ck_assert_uint_eq(guest.got->op, RST);
	ck_assert_uint_eq(read_stream(fd, 0), sent - len);
	expect_end(fd);
}

START_TEST(only_a_few_connections_have_a_wide_window)
{
	for (uint32_t i = 0; i < VSOCK_WIDE_MAX + 2; i++) {
		const uint32_t window = i < VSOCK_WIDE_MAX ? VSOCK_WIDE_WINDOW : VSOCK_WINDOW;

		accept_call(dial("CONNECT 52\n"), FIRST_PORT + i, 52);
		ck_assert_uint_eq(guest.got->buf_alloc, window);
	}
}

START_TEST(credit_request_is_answered)
{
	scoped_fd fd = open_connection();

	exchange(fd);
	send_op(CREDIT_REQUEST, 0);
	guest_expect(CREDIT_UPDATE, 0, "");
	ck_assert_uint_eq(guest.got->fwd_cnt, 4);
}

START_TEST(host_half_closes)
{
	scoped_fd fd = open_connection();

	put_text(fd, "last");
	shutdown(fd, SHUT_WR);
	guest_expect(RW, 0, "last");
	guest_expect(SHUTDOWN, NO_SEND, "");
	guest_send(RW, 0, "reply", 5);
	expect_text(fd, "reply");
	fd_drop(&fd);
	guest_expect(SHUTDOWN, NO_RCV | NO_SEND, "");
}

START_TEST(guest_half_closes)
{
	scoped_fd fd = open_connection();

	guest_send(RW, 0, "last", 4);
	send_op(SHUTDOWN, NO_SEND);
	expect_text(fd, "last");
	expect_end(fd);
	put_text(fd, "reply");
	guest_expect(RW, 0, "reply");
	guest_send(RW, 0, "more", 4);
	guest_expect(RST, 0, "");
}

START_TEST(guest_stops_listening)
{
	scoped_fd fd = open_connection();

	send_op(SHUTDOWN, NO_RCV);
	ck_assert(write(fd, "x", 1) == -1 && errno == EPIPE);
	guest_send(RW, 0, "still", 5);
	expect_text(fd, "still");
}

START_TEST(unknown_connection_is_reset)
{
	guest.header.src_port = 7;
	guest.header.dst_port = 8;
	for (uint16_t op = 0; op < 10; op++) {
		send_op(op, 0);
		if (op != RST)
			guest_expect(RST, 0, "");
		ck_assert(!guest_receive());
	}
}

START_TEST(packet_with_a_false_address_is_dropped)
{
	scoped_fd fd = open_connection();

	guest.header.src_cid++;
	guest_send(RW, 0, "x", 1);
	guest.header.src_cid--;
	guest.header.dst_cid++;
	guest_send(RW, 0, "x", 1);
	guest.header.dst_cid--;
	expect_silence(fd);
	exchange(fd);
}

START_TEST(uncollected_resets_stall_the_guest)
{
	const struct vring_used *used = guest.driver.queues[TX].ring.used;

	for (guest.header.src_port = 0; guest.header.src_port < 300; guest.header.src_port++)
		send_op(RW, 0);
	ck_assert_uint_eq(used->idx, 256);
	for (guest.header.src_port = 0; guest.header.src_port < 300; guest.header.src_port++) {
		guest_expect(RST, 0, "");
		ck_assert_uint_eq(used->idx, min_u64(257 + guest.header.src_port, 300));
	}
	ck_assert(!guest_receive());
}

START_TEST(device_reset_drops_connections)
{
	scoped_fd fd = open_connection();

	driver_start(&guest.driver, MODERN);
	expect_end(fd);
	ck_assert(!guest_receive());
}

static void offer_event_buffer(void)
{
	driver_submit(&guest.driver, EVENT,
		      &(struct part){ .bytes = board_alloc(4), .len = 4, .is_writable = true }, 1);
	board_settle();
}

static void save_and_load(void)
{
	scoped_buffer state = driver_save(&guest.driver);

	guest_replace_device();
	assert_ok(driver_load(&guest.driver, &state));
	scoped_buffer again = driver_save(&guest.driver);
	ck_assert_uint_eq(again.len, state.len);
	ck_assert_mem_eq(again.bytes, state.bytes, state.len);
}

/* How many times the device is loaded anew. The second load finds the reset under way. */
static const int load_counts[] = { 0, 1, 2 };

START_TEST(fork_withholds_packets_until_the_guest_has_reset)
{
	scoped_fd old = open_connection();
	struct vring_used_elem used;

	offer_event_buffer();
	offer_event_buffer();
	for (int i = 0; i == 0 || i < load_counts[_i]; i++) {
		if (load_counts[_i])
			save_and_load();
		virtio_forked(guest.driver.dev);
		board_settle();
	}
	expect_end(old);
	ck_assert(queue_take(&guest.driver.queues[EVENT], &used));
	ck_assert_uint_eq(used.len, sizeof(struct virtio_vsock_event));

	scoped_fd fd = dial("CONNECT 52\n");
	ck_assert(!guest_receive());
	offer_event_buffer();
	accept_call(fd, FIRST_PORT + 1, 52);
	exchange(fd);
	ck_assert(!queue_take(&guest.driver.queues[EVENT], &used));
}

START_TEST(altered_state_is_refused_or_harmless)
{
	offer_event_buffer();
	virtio_forked(guest.driver.dev);
	scoped_buffer state = driver_save(&guest.driver);

	for (size_t bit = 0; bit < 8 * state.len; bit += 3) {
		guest_replace_device();
		state.bytes[bit / 8] ^= BIT(bit % 8);
		if (driver_load(&guest.driver, &state) < 0) {
			ck_assert_int_eq(last_error.code, ERR_CORRUPT);
		} else {
			virtio_forked(guest.driver.dev);
			board_settle();
			driver_start(&guest.driver, MODERN);
		}
		state.bytes[bit / 8] ^= BIT(bit % 8);
	}
}

void vsock_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, guest_setup, guest_teardown);
	add_table_test(tests, handshake_may_come_a_byte_at_a_time, handshakes);
	add_table_test(tests, fork_withholds_packets_until_the_guest_has_reset, load_counts);
	tcase_add_test(tests, guest_calls_the_host);
	tcase_add_test(tests, bad_handshake_closes_the_socket);
	tcase_add_test(tests, payload_may_follow_the_handshake);
	tcase_add_test(tests, payload_outlasts_a_client_that_left);
	tcase_add_test(tests, refused_call_closes_the_socket);
	tcase_add_test(tests, unanswered_call_times_out);
	tcase_add_test(tests, host_keeps_within_the_guests_credit);
	tcase_add_test(tests, guest_within_its_credit_loses_nothing);
	tcase_add_test(tests, only_a_few_connections_have_a_wide_window);
	tcase_add_test(tests, guest_that_overruns_its_credit_is_reset);
	tcase_add_test(tests, credit_request_is_answered);
	tcase_add_test(tests, host_half_closes);
	tcase_add_test(tests, guest_half_closes);
	tcase_add_test(tests, guest_stops_listening);
	tcase_add_test(tests, unknown_connection_is_reset);
	tcase_add_test(tests, packet_with_a_false_address_is_dropped);
	tcase_add_test(tests, uncollected_resets_stall_the_guest);
	tcase_add_test(tests, device_reset_drops_connections);
	tcase_add_test(tests, altered_state_is_refused_or_harmless);
}
