#include <linux/if_tun.h>

#include "tests/unit/net_guest.h"
#include "tests/unit/suites.h"

#define MERGED BIT(VIRTIO_NET_F_MRG_RXBUF)
#define FRAME_SIZE 100

static const struct net_config plain;

static void setup(void)
{
	board_setup();
	card_plug(&plain);
	driver_start(&card.driver, MODERN | EVENT_IDX | MERGED);
}

static void teardown(void)
{
	card_unplug();
	board_teardown();
}

static void restore(const struct net_config *config)
{
	scoped_buffer state = driver_save(&card.driver);

	card_unplug();
	card_plug(config);
	assert_ok(driver_load(&card.driver, &state));
	virtio_forked(card.driver.dev);
}

static bool send_from_host(uint8_t number)
{
	uint8_t frame[NET_HEADER + FRAME_SIZE] = { 0 };

	memset(frame + NET_HEADER, number, FRAME_SIZE);
	return write(card.wire, frame, sizeof(frame)) == sizeof(frame);
}

static void expect_frame(uint8_t number)
{
	size_t len;
	const uint8_t *frame = card_take_buffer(&len);

	ck_assert_ptr_nonnull(frame);
	ck_assert_uint_eq(len, NET_HEADER + FRAME_SIZE);
	ck_assert_uint_eq(frame[len - 1], number);
}

START_TEST(frame_may_be_split_at_any_byte)
{
	uint8_t sent[FRAME_SIZE], got[2 * FRAME_SIZE];

	for (size_t len = 0; len <= FRAME_SIZE; len += 10) {
		for (size_t cut = 0; cut <= NET_HEADER + len; cut++) {
			random_fill(sent, len);
			card_send(sent, len, cut);
			ck_assert_int_eq(read(card.wire, got, sizeof(got)), NET_HEADER + len);
			ck_assert_mem_eq(got + NET_HEADER, sent, len);
		}
	}
}

START_TEST(short_and_huge_frames_are_dropped)
{
	uint8_t *bytes = board_alloc(MiB);

	for (uint32_t len = 0; len < NET_HEADER; len++)
		driver_submit(&card.driver, TX, &(struct part){ .bytes = bytes, .len = len }, 1);
	driver_submit(&card.driver, TX, &(struct part){ .bytes = bytes, .len = MiB }, 1);
	board_settle();
	ck_assert_uint_eq(card.driver.queues[TX].ring.used->idx, NET_HEADER + 1);
	expect_silence(card.wire);
}

START_TEST(frame_waits_until_merged_buffers_hold_all_of_it)
{
	size_t len;

	ck_assert(send_from_host(7));
	for (int i = 0; i < 3; i++) {
		ck_assert_ptr_null(card_take_buffer(&len));
		card_post_buffer(40);
	}
	ck_assert_uint_eq(((struct virtio_net_hdr_v1 *)card_take_buffer(&len))->num_buffers, 3);
	ck_assert_uint_eq(card_take_buffer(&len)[39], 7);
	ck_assert_uint_eq(card_take_buffer(&len)[31], 7);
	ck_assert_uint_eq(len, 32);
}

START_TEST(without_merging_a_frame_that_does_not_fit_is_dropped)
{
	size_t len;

	driver_start(&card.driver, MODERN);
	card_post_buffer(40);
	card_post_buffer(200);
	ck_assert(send_from_host(1));
	ck_assert_ptr_null(card_take_buffer(&len));
}

/* Run with and without a limit. board_settle() shows that the stall costs no CPU. */
START_TEST(full_wire_and_empty_ring_resume_with_buffers)
{
	struct bucket_config slow = { .size = 1, .refill_time = 1 };
	int waiting = 0;

	if (_i)
		restore(&(struct net_config){
			.rx_rate_limiter = &(struct limiter_config){ .ops = &slow } });
	while (waiting < 200 && send_from_host(waiting))
		waiting++;
	board_settle();
	for (int i = 0; i < waiting; i++) {
		card_post_buffer(200);
		while (card.driver.queues[RX].ring.used->idx == i)
			loop_turn(&board.io_loop, -1);
		expect_frame(i);
	}
}

START_TEST(offloads_follow_the_driver_before_and_after_a_restore)
{
	static const struct {
		unsigned feature, offload;
	} pairs[] = { { VIRTIO_NET_F_GUEST_CSUM, TUN_F_CSUM },
		      { VIRTIO_NET_F_GUEST_TSO4, TUN_F_TSO4 },
		      { VIRTIO_NET_F_GUEST_TSO6, TUN_F_TSO6 },
		      { VIRTIO_NET_F_GUEST_UFO, TUN_F_UFO } };

	for (unsigned subset = 0; subset < BIT(ARRAY_SIZE(pairs)); subset++) {
		uint64_t features = MODERN, offloads = 0;

		for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
			features |= subset & BIT(i) ? BIT(pairs[i].feature) : 0;
			offloads |= (subset & BIT(i)) && (subset & 1) ? pairs[i].offload : 0;
		}
		driver_start(&card.driver, features);
		ck_assert_uint_eq(card.offloads, offloads);
		restore(&plain);
		ck_assert_uint_eq(card.offloads, offloads);
	}
}

START_TEST(queues_and_limiter_survive_a_round_trip)
{
	struct bucket_config two = { .size = 2, .refill_time = BIT(40) };
	const struct net_config limited = { .rx_rate_limiter =
						    &(struct limiter_config){ .ops = &two } };
	size_t len;

	card_unplug();
	card_plug(&limited);
	driver_start(&card.driver, MODERN | EVENT_IDX | MERGED);
	for (int i = 0; i < 3; i++)
		card_post_buffer(200);
	ck_assert(send_from_host(1));
	expect_frame(1);
	restore(&limited);
	ck_assert(send_from_host(2) && send_from_host(3));
	expect_frame(2);
	ck_assert_ptr_null(card_take_buffer(&len));
}

void net_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	tcase_add_test(tests, frame_may_be_split_at_any_byte);
	tcase_add_test(tests, short_and_huge_frames_are_dropped);
	tcase_add_test(tests, frame_waits_until_merged_buffers_hold_all_of_it);
	tcase_add_test(tests, without_merging_a_frame_that_does_not_fit_is_dropped);
	tcase_add_loop_test(tests, full_wire_and_empty_ring_resume_with_buffers, 0, 2);
	tcase_add_test(tests, offloads_follow_the_driver_before_and_after_a_restore);
	tcase_add_test(tests, queues_and_limiter_survive_a_round_trip);
}
