/* The Async engine over a slow disk: a pipe, whose reads end only when the test feeds it. */
#include <liburing.h>

#include "base/thread.h"
#include "devices/block/block.h"
#include "devices/block/request.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

static struct driver driver;
static struct block *block;
static int slow_disk[2];
static uint8_t *data;
static uint16_t head;

static void setup(void)
{
	const struct drive_config config = { .drive_id = "d",
					     .path_on_host = "image",
					     .io_engine = IO_ENGINE_ASYNC };

	board_setup();
	data = board_alloc(SECTOR_SIZE + 1);
	file_put("image", data, SECTOR_SIZE);
	driver_plug(&driver, block_create(&config, NULL, NULL, &last_error));
	driver_start(&driver, MODERN);
	block = container_of(driver.dev, struct block, dev);
	ck_assert_int_eq(pipe(slow_disk), 0);
	assert_ok(disk_ring_use_files(block->ring, &(struct disk){ slow_disk[0] }, &last_error));

	const size_t header = sizeof(struct virtio_blk_outhdr);
	const struct part read[] = { { board_alloc(header), header },
				     { data, SECTOR_SIZE + 1, true } };
	data[SECTOR_SIZE] = 0xff;
	head = driver_submit(&driver, 0, read, ARRAY_SIZE(read));
	board_settle();
	ck_assert_uint_eq(driver.dev->requests_in_flight, 1);
}

static void teardown(void)
{
	if (driver.dev)
		driver_unplug(&driver);
	board_teardown();
}

static void feed(size_t len)
{
	char bytes[SECTOR_SIZE];

	ck_assert_int_eq(write(slow_disk[1], memset(bytes, 'x', len), len), len);
}

static uint16_t answers(void)
{
	return driver.queues[0].ring.used->idx;
}

START_TEST(short_reads_are_continued)
{
	for (int i = 0; i < 4; i++) {
		ck_assert_uint_eq(answers(), 0);
		feed(SECTOR_SIZE / 4);
		while (data[(i + 1) * SECTOR_SIZE / 4 - 1] != 'x' || (i == 3 && !answers()))
			loop_turn(&board.io_loop, 1);
		board_settle();
	}
	ck_assert_uint_eq(data[SECTOR_SIZE], VIRTIO_BLK_S_OK);
}

START_TEST(draining_answers_what_is_in_flight)
{
	feed(SECTOR_SIZE);
	virtio_drain(driver.dev);
	ck_assert(answers() == 1 && data[0] == 'x' && event_fired(driver.wiring.irq_fd));
}

START_TEST(repeated_head_stops_the_device)
{
	queue_offer(&driver.queues[0], head);
	driver_write(&driver, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
	loop_turn(&board.io_loop, 0);
	ck_assert(driver_read(&driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
	ck_assert_uint_eq(driver.dev->requests_in_flight, 1);
	feed(SECTOR_SIZE);
	board_settle();
	ck_assert(driver.dev->requests_in_flight == 0 && answers() == 0);
}

static void *reset_as_a_vcpu(void *first_byte)
{
	driver_write(&driver, VIRTIO_MMIO_STATUS, 0);
	*(uint8_t *)first_byte = data[0];
	return NULL;
}

START_TEST(reset_returns_only_once_the_buffers_are_left_alone)
{
	uint8_t first_byte = 0;
	pthread_t vcpu;

	assert_ok(thread_start(&vcpu, reset_as_a_vcpu, &first_byte, &last_error));
	while (driver_read(&driver, VIRTIO_MMIO_STATUS) != 0)
		sched_yield();
	usleep(50000); /* lets a reset that does not wait get ahead of the disk */
	feed(SECTOR_SIZE);
	board_settle();
	pthread_join(vcpu, NULL);
	ck_assert(first_byte == 'x' && answers() == 0 && data[SECTOR_SIZE] == 0xff);
}

START_TEST(destroying_waits_for_the_disk)
{
	feed(SECTOR_SIZE);
	driver_unplug(&driver);
	ck_assert(data[0] == 'x' && answers() == 0);
}

static int result_of(struct io_uring *uring, uint8_t operation, int fd, uint8_t flags)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(uring);
	struct io_uring_cqe *completion;

	io_uring_prep_rw(operation, entry, fd, NULL, 0, 0);
	entry->flags = flags;
	ck_assert(io_uring_submit(uring) == 1 && io_uring_wait_cqe(uring, &completion) == 0);

	const int result = completion->res;
	io_uring_cqe_seen(uring, completion);
	return result;
}

START_TEST(ring_does_only_plain_io_on_its_own_files)
{
	struct io_uring *uring = (struct io_uring *)block->ring; /* its first member */

	feed(SECTOR_SIZE);
	virtio_drain(driver.dev);
	assert_ok(disk_ring_use_files(block->ring, &block->disk, &last_error));
	ck_assert_int_eq(result_of(uring, IORING_OP_FSYNC, 0, IOSQE_FIXED_FILE), 0);
	ck_assert_int_eq(result_of(uring, IORING_OP_FSYNC, block->disk.base_fd, 0), -EACCES);
	ck_assert_int_eq(result_of(uring, IORING_OP_OPENAT, 0, IOSQE_FIXED_FILE), -EACCES);
	ck_assert_int_eq(result_of(uring, IORING_OP_CONNECT, 0, IOSQE_FIXED_FILE), -EACCES);
	ck_assert_int_eq(io_uring_register_eventfd(uring, driver.wiring.kick_fd), -EACCES);
}

void block_async_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	tcase_add_test(tests, short_reads_are_continued);
	tcase_add_test(tests, draining_answers_what_is_in_flight);
	tcase_add_test(tests, repeated_head_stops_the_device);
	tcase_add_test(tests, reset_returns_only_once_the_buffers_are_left_alone);
	tcase_add_test(tests, destroying_waits_for_the_disk);
	tcase_add_test(tests, ring_does_only_plain_io_on_its_own_files);
}
