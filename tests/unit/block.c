#include <linux/virtio_blk.h>

#include "devices/block/block.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

#define SECTORS 16
#define HEADER sizeof(struct virtio_blk_outhdr)

static struct driver driver;
static uint8_t image[SECTORS * 512 + 100]; /* the guest must not reach the odd end */
static uint8_t *data;
static uint32_t written;
static enum io_engine engine;

static void plug(struct drive_config config)
{
	config.drive_id = "d";
	config.path_on_host = "image";
	config.io_engine = engine;
	driver_plug(&driver, block_create(&config, NULL, NULL, &last_error));
}

static void setup(void)
{
	board_setup();
	random_fill(image, sizeof(image));
	file_put("image", image, sizeof(image));
	data = board_alloc(33 * MiB);
	plug((struct drive_config){ .cache_type = CACHE_WRITEBACK });
	driver_start(&driver, MODERN | EVENT_IDX | BIT(VIRTIO_BLK_F_FLUSH));
}

static void teardown(void)
{
	driver_unplug(&driver);
	board_teardown();
}

/* Returns the status, which is the last byte of the last part. */
static uint8_t run(const struct part *parts, size_t count)
{
	uint8_t *status = (uint8_t *)parts[count - 1].bytes + parts[count - 1].len - 1;
	struct vring_used_elem used;

	*status = 0xff;
	uint16_t head = driver_submit(&driver, 0, parts, count);
	board_settle();
	virtio_drain(driver.dev);
	ck_assert(queue_take(&driver.queues[0], &used));
	ck_assert_uint_eq(used.id, head);
	written = used.len;
	return *status;
}

static uint8_t *header(uint32_t type, uint64_t sector, size_t room)
{
	const struct virtio_blk_outhdr fields = { .type = type, .sector = sector };

	return memcpy(board_alloc(HEADER + room), &fields, HEADER);
}

static uint8_t request(uint32_t type, uint64_t sector, uint32_t len, bool is_writable)
{
	const struct part parts[] = { { header(type, sector, 0), HEADER },
				      { data, len, is_writable },
				      { board_alloc(1), 1, true } };

	return run(parts, ARRAY_SIZE(parts));
}

START_TEST(reads_writes_and_flushes)
{
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_CONFIG), SECTORS);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_IN, 0, SECTORS * 512, true), VIRTIO_BLK_S_OK);
	ck_assert_uint_eq(written, SECTORS * 512 + 1);
	ck_assert_mem_eq(data, image, SECTORS * 512);

	random_fill(data, 1024);
	memcpy(image + (SECTORS - 2) * 512, data, 1024);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_OUT, SECTORS - 2, 1024, false), VIRTIO_BLK_S_OK);
	ck_assert_uint_eq(written, 1);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_FLUSH, 0, 0, false), VIRTIO_BLK_S_OK);
	assert_file_holds("image", image, sizeof(image));
}

START_TEST(id_outlasts_the_file)
{
	uint8_t id[VIRTIO_BLK_ID_BYTES];

	ck_assert_uint_eq(request(VIRTIO_BLK_T_GET_ID, 0, sizeof(id), true), VIRTIO_BLK_S_OK);
	ck_assert_uint_eq(written, sizeof(id) + 1);
	ck_assert_uint_ne(data[0], 0);
	memcpy(id, data, sizeof(id));
	memset(data, 0, sizeof(id));

	scoped_buffer state = driver_save(&driver);
	driver_unplug(&driver);
	ck_assert_int_eq(link("image", "old"), 0);
	ck_assert_int_eq(unlink("image"), 0);
	file_put("image", image, sizeof(image));
	plug((struct drive_config){ .cache_type = CACHE_WRITEBACK });
	assert_ok(driver_load(&driver, &state));
	ck_assert_uint_eq(request(VIRTIO_BLK_T_GET_ID, 0, sizeof(id), true), VIRTIO_BLK_S_OK);
	ck_assert_mem_eq(data, id, sizeof(id));
}

START_TEST(request_may_be_split_at_any_byte)
{
	for (uint32_t cut = 0; cut <= 512; cut++) {
		uint8_t *out = header(VIRTIO_BLK_T_OUT, 3, 512),
			*in = header(VIRTIO_BLK_T_IN, 3, 0);
		const uint32_t short_cut = cut % (HEADER + 1);
		const struct part writing[] = { { out, cut },
						{ out + cut, HEADER + 512 - cut },
						{ data, 1, true } };
		const struct part reading[] = { { in, short_cut },
						{ in + short_cut, HEADER - short_cut },
						{ data, cut, true },
						{ data + cut, 513 - cut, true } };

		random_fill(out + HEADER, 512);
		ck_assert_uint_eq(run(writing, ARRAY_SIZE(writing)), VIRTIO_BLK_S_OK);
		ck_assert_uint_eq(run(reading, ARRAY_SIZE(reading)), VIRTIO_BLK_S_OK);
		ck_assert_mem_eq(data, out + HEADER, 512);
	}
}

START_TEST(short_header_is_an_error)
{
	for (uint32_t len = 0; len < HEADER; len++) {
		const struct part parts[] = { { header(VIRTIO_BLK_T_FLUSH, 0, 0), len },
					      { data, 1, true } };

		ck_assert_uint_eq(run(parts, ARRAY_SIZE(parts)), VIRTIO_BLK_S_IOERR);
	}
}

static const struct {
	uint64_t sector;
	uint32_t len;
} bad_ranges[] = {
	{ SECTORS, 512 }, { SECTORS - 1, 1024 }, { SECTORS, 100 },     { 0, 511 },
	{ 0, 513 },	  { BIT(55), 512 },	 { UINT64_MAX, 1024 }, { 0, 33 * MiB },
};

START_TEST(bad_range_moves_nothing)
{
	static const uint8_t zeros[1024];
	const uint64_t sector = bad_ranges[_i].sector;
	const uint32_t len = bad_ranges[_i].len;

	ck_assert_uint_eq(request(VIRTIO_BLK_T_IN, sector, len, true), VIRTIO_BLK_S_IOERR);
	ck_assert_uint_eq(written, 1);
	ck_assert_mem_eq(data, zeros, sizeof(zeros));
	ck_assert_uint_eq(request(VIRTIO_BLK_T_OUT, sector, len, false), VIRTIO_BLK_S_IOERR);
	assert_file_holds("image", image, sizeof(image));
}

START_TEST(failed_read_claims_no_data)
{
	ck_assert_int_eq(truncate("image", 0), 0);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_IN, 0, 1024, true), VIRTIO_BLK_S_IOERR);
	ck_assert_uint_eq(written, 1);
}

START_TEST(malformed_requests_are_answered)
{
	ck_assert_uint_eq(request(VIRTIO_BLK_T_IN, 0, 512, false), VIRTIO_BLK_S_IOERR);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_OUT, 0, 512, true), VIRTIO_BLK_S_IOERR);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_GET_ID, 0, 19, true), VIRTIO_BLK_S_IOERR);
	ck_assert_uint_eq(request(99, 0, 512, true), VIRTIO_BLK_S_UNSUPP);
	assert_file_holds("image", image, sizeof(image));
}

START_TEST(request_without_status_stops_the_device)
{
	driver_submit(&driver, 0,
		      &(struct part){ .bytes = header(VIRTIO_BLK_T_OUT, 0, 512),
				      .len = HEADER + 512 },
		      1);
	board_settle();
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_STATUS),
			  LIVE | VIRTIO_CONFIG_S_NEEDS_RESET);
	assert_file_holds("image", image, sizeof(image));
}

START_TEST(read_only_drive_refuses_writes)
{
	driver_unplug(&driver);
	plug((struct drive_config){ .is_read_only = true });
	ck_assert(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES) & BIT(VIRTIO_BLK_F_RO));
	driver_start(&driver, MODERN); /* declining the feature must not help */
	ck_assert_uint_eq(request(VIRTIO_BLK_T_OUT, 0, 512, false), VIRTIO_BLK_S_IOERR);
	ck_assert_uint_eq(request(VIRTIO_BLK_T_IN, 0, 512, true), VIRTIO_BLK_S_OK);
	assert_file_holds("image", image, sizeof(image));
}

START_TEST(large_requests_leave_others_a_turn)
{
	const struct part parts[] = { { header(99, 0, 0), HEADER }, { data, 4 * MiB, true } };

	for (int i = 0; i < 3; i++)
		driver_submit(&driver, 0, parts, ARRAY_SIZE(parts));
	loop_turn(&board.io_loop, 0);
	ck_assert_uint_eq(driver.queues[0].ring.used->idx, 1);
	board_settle();
	ck_assert_uint_eq(driver.queues[0].ring.used->idx, 3);
}

void block_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	add_table_test(tests, bad_range_moves_nothing, bad_ranges);
	tcase_add_test(tests, reads_writes_and_flushes);
	tcase_add_test(tests, id_outlasts_the_file);
	tcase_add_test(tests, request_may_be_split_at_any_byte);
	tcase_add_test(tests, short_header_is_an_error);
	tcase_add_test(tests, failed_read_claims_no_data);
	tcase_add_test(tests, malformed_requests_are_answered);
	tcase_add_test(tests, request_without_status_stops_the_device);
	tcase_add_test(tests, read_only_drive_refuses_writes);
	tcase_add_test(tests, large_requests_leave_others_a_turn);
}

static void choose_io_uring(void)
{
	engine = IO_ENGINE_ASYNC;
}

void block_with_io_uring_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, choose_io_uring, NULL);
	block_tests(tests);
}
