/* The metadata service's store and tokens, and the corners of TCP that Linux rarely reaches. */
#include <arpa/inet.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "tests/unit/net_guest.h"
#include "tests/unit/suites.h"

#define ADDRESS 0xa9fe4d01
#define REQUEST "GET /name HTTP/1.1\r\n\r\n"

struct __attribute__((packed)) frame {
	struct ether_header ether;
	struct iphdr ip;
	struct tcphdr tcp;
	char data[4000];
};
#define HEADERS offsetof(struct frame, data)

static struct mmds mmds;
static struct frame received;
static size_t heard_len;
static uint16_t port, window;
static uint32_t sequence, ack;

static int change(int (*how)(struct mmds *, json_t *, struct err *), const char *text)
{
	json_auto_t *json = json_parse(text, strlen(text), &last_error);

	ck_assert_ptr_nonnull(json);
	return how(&mmds, json, &last_error);
}

static void setup(void)
{
	board_setup();
	card_plug(&(struct net_config){ 0 });
	mmds.size_max = 1000;
	assert_ok(change(mmds_put, "{\"name\": \"wick\"}"));
	assert_ok(net_serve_metadata(card.driver.dev, &mmds, htonl(ADDRESS), &last_error));
	driver_start(&card.driver, MODERN | EVENT_IDX);
	for (int i = 0; i < 100; i++)
		card_post_buffer(2048);
	port = 1000;
	window = 10000;
	sequence = UINT32_MAX - 5;
}

static void teardown(void)
{
	card_unplug();
	board_teardown();
	json_decref(mmds.data);
}

static struct frame make_frame(uint8_t flags, const char *data, size_t len)
{
	struct frame frame = {
		.ether.ether_type = htons(ETHERTYPE_IP),
		.ip = { .version = 4,
			.ihl = 5,
			.tot_len = htons(HEADERS - ETH_HLEN + len),
			.protocol = IPPROTO_TCP,
			.daddr = htonl(ADDRESS) },
		.tcp = { .th_sport = htons(port),
			 .th_dport = htons(80),
			 .th_seq = htonl(sequence),
			 .th_ack = htonl(ack),
			 .th_off = 5,
			 .th_flags = flags,
			 .th_win = htons(window) },
	};

	memcpy(frame.data, data, len);
	return frame;
}

static void send_to_service(uint8_t flags, const char *data, size_t len)
{
	const struct frame frame = make_frame(flags, data, len);

	card_send(&frame, HEADERS + len, random_below(HEADERS));
	sequence += len + !!(flags & (TH_SYN | TH_FIN));
}

static bool receive_segment(void)
{
	size_t len;
	const uint8_t *bytes = card_take_buffer(&len);

	if (!bytes)
		return false;
	received = (struct frame){ 0 };
	memcpy(&received, bytes + NET_HEADER, len - NET_HEADER);
	heard_len = len - NET_HEADER - HEADERS - (received.tcp.th_off - 5) * sizeof(uint32_t);
	card_post_buffer(2048);
	return true;
}

static void await_segment(void)
{
	while (!receive_segment())
		loop_turn(&board.io_loop, -1);
}

static void acknowledge_segment(void)
{
	ack = ntohl(received.tcp.th_seq) + heard_len +
	      !!(received.tcp.th_flags & (TH_SYN | TH_FIN));
	send_to_service(TH_ACK, "", 0);
}

static void open_connection(void)
{
	send_to_service(TH_SYN, "", 0);
	ck_assert(receive_segment());
	ck_assert_uint_eq(received.tcp.th_flags, TH_SYN | TH_ACK);
	acknowledge_segment();
}

static void expect_answer(void)
{
	do
		ck_assert(receive_segment());
	while (!heard_len);
	ck_assert_str_eq(strstr(received.data, "\r\n\r\n"), "\r\n\r\nwick");
}

START_TEST(request_may_be_split_at_any_byte)
{
	open_connection();
	for (size_t cut = 0; cut < strlen(REQUEST); cut++) {
		send_to_service(TH_ACK, REQUEST, cut);
		send_to_service(TH_ACK, &REQUEST[cut], strlen(REQUEST) - cut);
		expect_answer();
		acknowledge_segment();
	}
	send_to_service(TH_ACK | TH_FIN, "", 0);
	ck_assert(receive_segment() && (received.tcp.th_flags & TH_FIN));
	acknowledge_segment();
	ck_assert_uint_eq(metrics.mmds.connections_destroyed.value, 1);
	expect_silence(card.wire);
}

START_TEST(repeated_and_early_segments_change_nothing)
{
	open_connection();
	send_to_service(TH_ACK, "GET /na", 7);
	sequence += 2;
	send_to_service(TH_ACK, "lost", 4);
	sequence -= 4 + 2 + 3;
	send_to_service(TH_ACK, &REQUEST[4], strlen(REQUEST) - 4);
	expect_answer();
}

START_TEST(lost_answer_is_sent_again)
{
	open_connection();
	send_to_service(TH_ACK, REQUEST, strlen(REQUEST));
	expect_answer();

	const uint32_t first = received.tcp.th_seq;
	await_segment();
	ck_assert_uint_eq(received.tcp.th_seq, first);
	ck_assert_ptr_nonnull(strstr(received.data, "wick"));
}

START_TEST(closed_window_is_probed)
{
	window = 0;
	open_connection();
	send_to_service(TH_ACK, REQUEST, strlen(REQUEST));
	ck_assert(receive_segment() && heard_len == 0);
	await_segment();
	ck_assert_str_eq(received.data, "H");
	window = 7;
	acknowledge_segment();
	ck_assert(receive_segment());
	ck_assert_str_eq(received.data, "TTP/1.1");
}

START_TEST(huge_request_is_refused_and_closed)
{
	char line[3000];

	memset(line, 'x', sizeof(line));
	open_connection();
	send_to_service(TH_ACK, line, sizeof(line));
	ck_assert(receive_segment() && (received.tcp.th_flags & TH_FIN));
	ck_assert_ptr_nonnull(strstr(received.data, "HTTP/1.1 400"));
}

START_TEST(thirty_first_connection_resets_the_quietest)
{
	for (; port < 1030; port++)
		open_connection();
	send_to_service(TH_SYN, "", 0);
	ck_assert(receive_segment() && received.tcp.th_flags == TH_RST);
	ck_assert_uint_eq(ntohs(received.tcp.th_dport), 1000);
	ck_assert(receive_segment() && received.tcp.th_flags == (TH_SYN | TH_ACK));
}

START_TEST(each_frame_leaves_others_a_turn)
{
	struct frame *frame = board_alloc(NET_HEADER + sizeof(*frame));
	const struct frame syn = make_frame(TH_SYN, "", 0);

	memcpy((char *)frame + NET_HEADER, &syn, HEADERS);
	board_settle();
	for (int i = 0; i < 3; i++)
		driver_submit(&card.driver, TX,
			      &(struct part){ .bytes = frame, .len = NET_HEADER + HEADERS }, 1);
	loop_turn(&board.io_loop, 0);
	ck_assert_uint_eq(card.driver.queues[TX].ring.used->idx, 1);
	board_settle();
	ck_assert_uint_eq(card.driver.queues[TX].ring.used->idx, 3);
}

START_TEST(stray_segment_is_reset)
{
	ack = 77;
	send_to_service(TH_ACK, "x", 1);
	ck_assert(receive_segment() && received.tcp.th_flags == TH_RST &&
		  ntohl(received.tcp.th_seq) == 77);
	send_to_service(TH_RST, "", 0);
	ck_assert(!receive_segment());
}

START_TEST(nothing_for_the_service_reaches_the_wire)
{
	const struct frame whole = make_frame(TH_SYN, "", 0);

	for (size_t len = offsetof(struct frame, tcp); len < HEADERS; len++)
		card_send(&whole, len, 0);
	ck_assert(!receive_segment());
	for (size_t at = ETH_HLEN; at < HEADERS; at++) {
		struct frame frame = whole;

		((uint8_t *)&frame)[at] ^= 0xff;
		if (frame.ip.daddr == whole.ip.daddr)
			card_send(&frame, HEADERS, 0);
	}
	expect_silence(card.wire);
}

/* From appendix A of RFC 7396. */
static const char *const patches[][3] = {
	{ "{\"a\":\"b\"}", "{\"b\":\"c\"}", "{\"a\":\"b\",\"b\":\"c\"}" },
	{ "{\"a\":\"b\",\"b\":\"c\"}", "{\"a\":null}", "{\"b\":\"c\"}" },
	{ "{\"a\":{\"b\":\"c\"}}", "{\"a\":{\"b\":\"d\",\"c\":null}}", "{\"a\":{\"b\":\"d\"}}" },
	{ "{\"a\":[{\"b\":\"c\"}]}", "{\"a\":[1]}", "{\"a\":[1]}" },
	{ "{\"a\":\"foo\"}", "null", "null" },
	{ "{\"e\":null}", "{\"a\":1}", "{\"e\":null,\"a\":1}" },
	{ "[1,2]", "{\"a\":\"b\",\"c\":null}", "{\"a\":\"b\"}" },
	{ "{}", "{\"a\":{\"bb\":{\"ccc\":null}}}", "{\"a\":{\"bb\":{}}}" },
};

START_TEST(patch_merges)
{
	assert_ok(change(mmds_put, patches[_i][0]));
	assert_ok(change(mmds_patch, patches[_i][1]));

	scoped_heap char *result = json_dumps(mmds.data, JSON_COMPACT | JSON_ENCODE_ANY);
	ck_assert_str_eq(result, patches[_i][2]);
}

START_TEST(path_is_a_json_pointer)
{
	assert_ok(change(mmds_put, "{\"a/b\": {\"~\": [0, \"found\"]}}"));
	ck_assert_str_eq(json_string_value(mmds_find(&mmds, "//a~1b///~0/1/")), "found");
	ck_assert_ptr_null(mmds_find(&mmds, "/a~1b/~0/01"));
	ck_assert_ptr_null(mmds_find(&mmds, "/a~1b/~0/2"));
	ck_assert_ptr_null(mmds_find(&mmds, "/a~"));
}

START_TEST(token_holds_for_its_key_until_its_expiry)
{
	char token[MMDS_TOKEN_LEN + 1];
	struct mmds_key key, other;

	assert_ok(mmds_key_make(&key, 50, &last_error));
	assert_ok(mmds_key_make(&other, 50, &last_error));
	mmds_token_make(&key, 1000, token);
	ck_assert(mmds_token_is_valid(&key, token, MMDS_TOKEN_LEN, 999));
	ck_assert(!mmds_token_is_valid(&key, token, MMDS_TOKEN_LEN, 1000));
	ck_assert(!mmds_token_is_valid(&other, token, MMDS_TOKEN_LEN, 999));
	ck_assert(!mmds_token_is_valid(&key, token, MMDS_TOKEN_LEN - 1, 999));
	for (size_t i = 0; i < MMDS_TOKEN_LEN; i++) {
		token[i] ^= 1;
		ck_assert(!mmds_token_is_valid(&key, token, MMDS_TOKEN_LEN, 60));
		token[i] ^= 1;
	}
}

void mmds_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	tcase_add_test(tests, request_may_be_split_at_any_byte);
	tcase_add_test(tests, repeated_and_early_segments_change_nothing);
	tcase_add_test(tests, lost_answer_is_sent_again);
	tcase_add_test(tests, closed_window_is_probed);
	tcase_add_test(tests, huge_request_is_refused_and_closed);
	tcase_add_test(tests, thirty_first_connection_resets_the_quietest);
	tcase_add_test(tests, each_frame_leaves_others_a_turn);
	tcase_add_test(tests, stray_segment_is_reset);
	tcase_add_test(tests, nothing_for_the_service_reaches_the_wire);
	add_table_test(tests, patch_merges, patches);
	tcase_add_test(tests, path_is_a_json_pointer);
	tcase_add_test(tests, token_holds_for_its_key_until_its_expiry);
}
