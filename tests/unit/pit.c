#include "devices/platform/pit.h"

#include "snapshot/state_file.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

#define CONTROL 3
#define WORD_IN_MODE(channel, mode) ((channel) << 6 | 0x30 | (mode) << 1)
#define OUTPUT_2 0x20

static struct pit pit;
static int irq_fd;

static void plug(void)
{
	pit_init(&pit);
	assert_ok(pit_attach(&pit, &board.io_loop, irq_fd, &last_error));
}

static void setup(void)
{
	board_setup();
	irq_fd = event_create();
	plug();
}

static void program(unsigned channel, unsigned mode, uint16_t count)
{
	pit_write(&pit, CONTROL, WORD_IN_MODE(channel, mode));
	pit_write(&pit, channel, (uint8_t)count);
	pit_write(&pit, channel, count >> 8);
}

static void await_interrupt(void)
{
	while (!event_fired(irq_fd))
		loop_turn(&board.io_loop, -1);
}

START_TEST(one_shot_fires_once_and_never_early)
{
	const uint64_t began = monotonic_ns();

	program(0, 4, 11932);
	await_interrupt();
	ck_assert_uint_ge(monotonic_ns() - began, 10 * NS_PER_MS);
	ck_assert(pit.deadline == 0 && pit.timer.deadline == 0);
}

START_TEST(fastest_rate_is_held_to_five_kilohertz)
{
	const uint64_t began = monotonic_ns();

	program(0, 2, 1);
	for (int i = 0; i < 50; i++)
		await_interrupt();
	ck_assert_uint_ge(monotonic_ns() - began, 10 * NS_PER_MS);
	pit_write(&pit, CONTROL, WORD_IN_MODE(0, 0));
	board_settle();
	ck_assert(!event_fired(irq_fd) && pit.deadline == 0);
}

START_TEST(channel_2_shows_at_the_speaker_port)
{
	const uint64_t began = monotonic_ns();

	pit_write_speaker(&pit, 1);
	program(2, 0, 11932);
	while (!(pit_read_speaker(&pit) & OUTPUT_2))
		continue;
	ck_assert_uint_ge(monotonic_ns() - began, 10 * NS_PER_MS);
	ck_assert(!event_fired(irq_fd));
}

START_TEST(latch_and_ticking_survive_a_round_trip)
{
	scoped_buffer state = { 0 };
	struct visitor v = { .version = STATE_VERSION, .body = &state, .e = &last_error };

	program(0, 2, 1000);
	pit_write(&pit, CONTROL, 0xc2); /* read back channel 0's status and count */
	pit_visit(&v, &pit);
	pit_detach(&pit);
	plug();
	v = (struct visitor){ .loading = true, .version = v.version, .body = &state, .e = v.e };
	pit_visit(&v, &pit);
	assert_ok(visit_finish(&v));

	ck_assert_uint_eq(pit_read(&pit, 0) & 0x3f, WORD_IN_MODE(0, 2));
	const unsigned low = pit_read(&pit, 0), count = pit_read(&pit, 0) << 8 | low;
	ck_assert(count >= 1 && count <= 1000);
	await_interrupt();
	await_interrupt();
}

void pit_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, board_teardown);
	tcase_add_test(tests, one_shot_fires_once_and_never_early);
	tcase_add_test(tests, fastest_rate_is_held_to_five_kilohertz);
	tcase_add_test(tests, channel_2_shows_at_the_speaker_port);
	tcase_add_test(tests, latch_and_ticking_survive_a_round_trip);
}
