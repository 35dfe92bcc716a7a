/* Entropy, pmem, the balloon, the keyboard and the clock. */
#include <linux/virtio_balloon.h>
#include <linux/virtio_pmem.h>
#include <sys/mman.h>

#include "devices/memory/balloon.h"
#include "devices/memory/pmem.h"
#include "devices/platform/i8042.h"
#include "devices/platform/pl031.h"
#include "devices/rng.h"
#include "snapshot/memory_file.h"
#include "snapshot/state_file.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

#define PAGE 4096UL

enum { INFLATE, DEFLATE, STATISTICS, HINTS, REPORTS };

static struct driver driver;
static struct bucket_config two = { .size = 2, .refill_time = BIT(40) };
static struct limiter_config two_requests = { .ops = &two };

static void teardown(void)
{
	if (driver.dev)
		driver_unplug(&driver);
	board_teardown();
}

static void restore(struct virtio_device *(*create)(void))
{
	scoped_buffer state = driver_save(&driver);

	driver_unplug(&driver);
	driver_plug(&driver, create());
	assert_ok(driver_load(&driver, &state));
	virtio_forked(driver.dev);
}

/* Returns how much the device wrote, or -1 if it has kept the request. */
static int64_t ask(unsigned queue, const struct part *parts, size_t count)
{
	struct vring_used_elem used;

	driver_submit(&driver, queue, parts, count);
	board_settle();
	return queue_take(&driver.queues[queue], &used) ? (int64_t)used.len : -1;
}

static struct virtio_device *create_rng(void)
{
	return rng_create(&(struct entropy_config){ .rate_limiter = &two_requests });
}

START_TEST(entropy_is_capped_and_survives_a_round_trip)
{
	uint64_t *words = board_alloc(32 * MiB);
	const struct part all = { .bytes = words, .len = 32 * MiB, .is_writable = true };

	driver_plug(&driver, create_rng());
	driver_start(&driver, MODERN | EVENT_IDX);
	ck_assert_int_eq(ask(0, &all, 1), 64 * KiB);
	ck_assert(words[0] && !words[64 * KiB / sizeof(*words)]);

	const uint64_t first = words[0];
	restore(create_rng);
	ck_assert_int_eq(ask(0, &all, 1), 64 * KiB);
	ck_assert_uint_ne(words[0], first);
	ck_assert_int_eq(ask(0, &all, 1), -1);
}

static struct virtio_device *create_pmem(void)
{
	const struct pmem_config config = { .id = "p",
					    .path_on_host = "file",
					    .rate_limiter = &two_requests };

	return pmem_create(&config, NULL, NULL, &last_error);
}

START_TEST(pmem_flushes_and_survives_a_round_trip)
{
	struct virtio_pmem_req *request = board_alloc(sizeof(*request));
	struct virtio_pmem_resp *response = board_alloc(sizeof(*response));
	const struct part parts[] = { { request, sizeof(*request) },
				      { response, sizeof(*response), true } };

	file_put("file", "old", 3);
	driver_plug(&driver, create_pmem());
	driver_start(&driver, MODERN | EVENT_IDX);
	memcpy(driver.dev->window.host, "new", 3);
	request->type = VIRTIO_PMEM_REQ_TYPE_FLUSH + 1;
	ck_assert(ask(0, parts, 2) == sizeof(*response) && response->ret == 1);

	restore(create_pmem);
	ck_assert_mem_eq(driver.dev->window.host, "new", 4);
	request->type = VIRTIO_PMEM_REQ_TYPE_FLUSH;
	ck_assert(ask(0, parts, 2) == sizeof(*response) && response->ret == 0);
	ck_assert_int_eq(ask(0, parts, 2), -1);
}

static struct virtio_device *create_balloon(void)
{
	return balloon_create(&(struct balloon_config){ .amount_mib = 1,
							.stats_polling_interval_s = 1,
							.free_page_hinting = true,
							.free_page_reporting = true });
}

static void start_balloon(void)
{
	driver_plug(&driver, create_balloon());
	driver_start(&driver, MODERN | EVENT_IDX | BIT(VIRTIO_BALLOON_F_STATS_VQ) |
				      BIT(VIRTIO_BALLOON_F_FREE_PAGE_HINT) |
				      BIT(VIRTIO_BALLOON_F_REPORTING));
}

START_TEST(balloon_survives_a_round_trip)
{
	struct virtio_balloon_stat *entry = board_alloc(sizeof(*entry));
	struct vring_used_elem used;

	start_balloon();
	*entry = (struct virtio_balloon_stat){ VIRTIO_BALLOON_S_MEMTOT, 1234 };
	ck_assert_int_eq(ask(STATISTICS, &(struct part){ entry, sizeof(*entry) }, 1), -1);
	driver_write(&driver, VIRTIO_MMIO_CONFIG + offsetof(struct virtio_balloon_config, actual),
		     9);
	balloon_start_hinting(driver.dev, true);
	restore(create_balloon);

	const struct balloon_status status = balloon_get_status(driver.dev);
	ck_assert_uint_eq(status.statistics[VIRTIO_BALLOON_S_MEMTOT], 1234);
	ck_assert(status.actual_pages == 9 && status.host_hint_id == 2);
	while (!queue_take(&driver.queues[STATISTICS], &used))
		loop_turn(&board.io_loop, -1);
}

/* Returns eight pages of 'x': in anonymous RAM, or from a file that is mapped over it. */
static uint8_t *fill_pages(bool from_file)
{
	uint8_t *pages = memset(board.memory.host + 32 * MiB, 'x', 8 * PAGE);

	if (from_file) {
		file_put("memory", "", 0);
		file_patch("memory", 32 * MiB, pages, 8 * PAGE);

		scoped_fd fd = open("memory", O_RDONLY);
		assert_ok(memory_file_map_range(fd, board.memory.host, 32 * MiB, 8 * PAGE));
		guest_memory_set_file_backed(&board.memory);
	}
	return pages;
}

static void assert_pages_are(const uint8_t *pages, const char *kinds)
{
	for (size_t at = 0; at < 8 * PAGE; at++)
		ck_assert_msg(pages[at] == (kinds[at / PAGE] == 'x' ? 'x' : 0), "byte %zu", at);
}

START_TEST(released_pages_read_as_zero_and_spare_their_neighbours)
{
	uint8_t *pages = fill_pages(_i);
	const uint32_t first = address_of(pages) / PAGE;
	const uint32_t numbers[] = { first + 2, first + 1, UINT32_MAX, RAM_SIZE / PAGE, first + 7 };
	const struct part list = { .bytes = memcpy(board_alloc(sizeof(numbers)), numbers,
						   sizeof(numbers)),
				   .len = sizeof(numbers) };

	start_balloon();
	for (int round = 0; round < 2; round++) {
		pages[PAGE] = pages[4 * PAGE] = 'x';
		ck_assert_int_eq(ask(INFLATE, &list, 1), 0);
		ck_assert_int_eq(ask(REPORTS,
				     &(struct part){ pages + 3 * PAGE + 1, 3 * PAGE - 2, true }, 1),
				 0);
		assert_pages_are(pages, "x00x0xx0");
	}
}

START_TEST(hint_from_an_earlier_run_releases_nothing)
{
	uint8_t *pages = fill_pages(false);
	uint32_t *id = board_alloc(sizeof(*id));
	const struct part announce = { .bytes = id, .len = sizeof(*id) },
			  page = { .bytes = pages, .len = PAGE, .is_writable = true };

	start_balloon();
	balloon_start_hinting(driver.dev, true);
	balloon_start_hinting(driver.dev, true);
	for (*id = 2; *id <= 3; ++*id) {
		assert_pages_are(pages, "xxxxxxxx");
		ck_assert(ask(HINTS, &announce, 1) == 0 && ask(HINTS, &page, 1) == 0);
	}
	assert_pages_are(pages, "0xxxxxxx");
}

START_TEST(scattered_releases_leave_the_process_its_mappings)
{
	struct guest_memory memory = { .regions = { { 0, GiB } }, .region_count = 1 };
	scoped_fd fd = memfd_create("memory", 0);

	assert_ok(guest_memory_map(&memory, &last_error));
	ck_assert(ftruncate(fd, GiB) == 0 && memory_file_map_range(fd, memory.host, 0, GiB) == 0);
	guest_memory_set_file_backed(&memory);
	for (size_t at = 0; at < GiB; at += 2 * PAGE)
		ck_assert_uint_eq(guest_release(&memory, memory.host + at, PAGE), PAGE);
	ck_assert_int_eq(mprotect(memory.host + GiB - 2 * PAGE, PAGE, PROT_NONE), 0);
	guest_memory_unmap(&memory);
}

START_TEST(key_presses_survive_a_round_trip)
{
	scoped_buffer state = { 0 };
	struct visitor v = { .version = STATE_VERSION, .body = &state, .e = &last_error };
	scoped_fd irq_fd = event_create();
	struct i8042 keyboard;

	i8042_init(&keyboard, irq_fd);
	assert_ok(i8042_press_ctrl_alt_del(&keyboard, &last_error));
	ck_assert_uint_eq(i8042_read_data(&keyboard), 0x14);
	i8042_visit(&v, &keyboard);
	ck_assert(event_fired(irq_fd));

	i8042_init(&keyboard, irq_fd);
	v = (struct visitor){ .loading = true, .version = v.version, .body = &state, .e = v.e };
	i8042_visit(&v, &keyboard);
	assert_ok(visit_finish(&v));
	ck_assert(event_fired(irq_fd));
	for (const char *code = "\x11\xe0\x71"; *code; code++)
		ck_assert_uint_eq(i8042_read_data(&keyboard), (uint8_t)*code);
	ck_assert(!(i8042_read_status(&keyboard) & 1));
}

START_TEST(rtc_takes_any_access_and_keeps_its_setting_in_a_round_trip)
{
	enum { DATA = 0, LOAD = 8, FIRST_ID = 0xfe0, LAST_ID = 0xffc, WINDOW = 0x1000 };
	struct pl031 rtc = { 0 }, copy = { 0 };
	scoped_buffer state = { 0 };
	struct visitor v = { .version = STATE_VERSION, .body = &state, .e = &last_error };

	for (unsigned offset = 0; offset < WINDOW; offset++) {
		pl031_write(&rtc, offset, UINT32_MAX);
		pl031_read(&rtc, offset);
	}
	ck_assert_uint_eq(pl031_read(&rtc, FIRST_ID), 0x31);
	ck_assert_uint_eq(pl031_read(&rtc, LAST_ID), 0xb1);

	const uint64_t before = realtime_ns() / NS_PER_S;
	pl031_write(&rtc, LOAD, 1000);
	pl031_visit(&v, &rtc);
	v = (struct visitor){ .loading = true, .version = v.version, .body = &state, .e = v.e };
	pl031_visit(&v, &copy);
	assert_ok(visit_finish(&v));

	const uint32_t passed = pl031_read(&copy, DATA) - 1000;
	ck_assert_uint_le(passed, realtime_ns() / NS_PER_S - before);
}

void small_devices_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, board_setup, teardown);
	tcase_add_test(tests, entropy_is_capped_and_survives_a_round_trip);
	tcase_add_test(tests, pmem_flushes_and_survives_a_round_trip);
	tcase_add_test(tests, balloon_survives_a_round_trip);
	tcase_add_loop_test(tests, released_pages_read_as_zero_and_spare_their_neighbours, 0, 2);
	tcase_add_test(tests, hint_from_an_earlier_run_releases_nothing);
	tcase_add_test(tests, scattered_releases_leave_the_process_its_mappings);
	tcase_add_test(tests, key_presses_survive_a_round_trip);
	tcase_add_test(tests, rtc_takes_any_access_and_keeps_its_setting_in_a_round_trip);
}
