/* The registers and the saved state that all virtio devices share, seen through a drive. */
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>

#include "devices/block/block.h"
#include "tests/unit/driver.h"
#include "tests/unit/suites.h"

#define STOPPED (LIVE | VIRTIO_CONFIG_S_NEEDS_RESET)

static struct driver driver;

static void plug_drive(struct driver *d)
{
	const struct drive_config config = { .drive_id = "d",
					     .path_on_host = "image",
					     .is_read_only = true };

	driver_plug(d, block_create(&config, NULL, NULL, &last_error));
}

static void setup(void)
{
	static const uint8_t image[1024];

	board_setup();
	file_put("image", image, sizeof(image));
	plug_drive(&driver);
}

static void teardown(void)
{
	driver_unplug(&driver);
	board_teardown();
}

static uint32_t status(struct driver *d)
{
	return driver_read(d, VIRTIO_MMIO_STATUS);
}

static void submit_request(struct driver *d)
{
	const struct part parts[] = { { board_alloc(16), 16 }, { board_alloc(513), 513, true } };

	driver_submit(d, 0, parts, ARRAY_SIZE(parts));
}

static bool answers(struct driver *d)
{
	struct vring_used_elem used;

	submit_request(d);
	board_settle();
	return queue_take(&d->queues[0], &used) && used.len == 513;
}

START_TEST(registers_describe_the_device)
{
	uint64_t wide = UINT64_MAX;

	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_MAGIC_VALUE), 0x74726976);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_VERSION), 2);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_BLOCK);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_QUEUE_NUM_MAX), 256);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_CONFIG), 2);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_WINDOW - 4), 0);
	driver_write(&driver, VIRTIO_MMIO_QUEUE_SEL, 1);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
	for (uint32_t word = 1; word < 4; word++) {
		driver_write(&driver, VIRTIO_MMIO_DEVICE_FEATURES_SEL, word);
		ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_DEVICE_FEATURES), word == 1);
	}
	virtio_mmio_read(driver.dev, VIRTIO_MMIO_MAGIC_VALUE, &wide, sizeof(wide));
	ck_assert_uint_eq(wide, 0);
}

START_TEST(status_never_skips_a_step_or_goes_back)
{
	static const uint32_t steps[][2] = {
		{ LIVE, 0 },
		{ NEGOTIATED, 0 },
		{ 1, 1 },
		{ NEGOTIATED, 1 },
		{ FOUND, FOUND },
		{ 1, FOUND },
		{ LIVE, FOUND },
		{ NEGOTIATED, NEGOTIATED },
		{ FOUND, NEGOTIATED },
		{ STOPPED, NEGOTIATED },
		{ LIVE, LIVE },
		{ NEGOTIATED, LIVE },
		{ FOUND, LIVE },
		{ VIRTIO_CONFIG_S_FAILED, LIVE | VIRTIO_CONFIG_S_FAILED },
		{ LIVE, LIVE | VIRTIO_CONFIG_S_FAILED },
		{ 0, 0 },
	};

	driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
	driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES, MODERN >> 32);
	driver_set_up_queues(&driver);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		driver_write(&driver, VIRTIO_MMIO_STATUS, steps[i][0]);
		ck_assert_msg(status(&driver) == steps[i][1], "step %zu: %#x", i, status(&driver));
	}
}

START_TEST(features_must_be_modern_and_offered)
{
	driver_negotiate(&driver, EVENT_IDX);
	ck_assert_uint_eq(status(&driver), FOUND);
	driver_negotiate(&driver, MODERN | BIT(VIRTIO_F_RING_PACKED));
	ck_assert_uint_eq(status(&driver), FOUND);
	driver_negotiate(&driver, MODERN | EVENT_IDX | INDIRECT);
	ck_assert_uint_eq(status(&driver), NEGOTIATED);
}

START_TEST(nothing_is_served_before_driver_ok)
{
	driver_negotiate(&driver, MODERN);
	driver_set_up_queues(&driver);
	ck_assert(!answers(&driver));
	driver_write(&driver, VIRTIO_MMIO_STATUS, LIVE);
	board_settle();
	ck_assert_uint_eq(driver.queues[0].ring.used->idx, 1);
}

START_TEST(queue_that_was_not_set_up_stops_the_device)
{
	driver_negotiate(&driver, MODERN);
	driver_write(&driver, VIRTIO_MMIO_STATUS, LIVE);
	board_settle();
	ck_assert_uint_eq(status(&driver), STOPPED);
}

START_TEST(one_ring_for_requests_and_answers_stops_the_device)
{
	driver_negotiate(&driver, MODERN);
	driver_set_up_queues(&driver);
	driver.dev->queues[0].avail_address = driver.dev->queues[0].used_address;
	driver_write(&driver, VIRTIO_MMIO_STATUS, LIVE);
	board_settle();
	ck_assert_uint_eq(status(&driver), STOPPED);
}

START_TEST(geometry_and_features_are_frozen_once_live)
{
	static const uint32_t values[] = { 1, 8, UINT32_MAX, 0 };

	driver_start(&driver, MODERN);
	driver_write(&driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 0);
	scoped_buffer before = driver_save(&driver);

	for (uint64_t offset = 0; offset < 2 * VIRTIO_MMIO_CONFIG; offset += 4) {
		for (size_t i = 0; i < ARRAY_SIZE(values) && offset != VIRTIO_MMIO_STATUS; i++) {
			driver_write(&driver, offset, values[i]);
			ck_assert_uint_eq(driver.dev->features, MODERN);
			ck_assert_uint_eq(driver.dev->queues[0].size, QUEUE_SIZE);
		}
	}
	scoped_buffer after = driver_save(&driver);
	ck_assert_mem_eq(after.bytes, before.bytes, before.len);
	ck_assert(answers(&driver));
}

START_TEST(bad_ring_stops_one_device_until_its_reset)
{
	struct driver other;

	plug_drive(&other);
	driver_start(&other, MODERN);
	driver_start(&driver, MODERN);
	queue_offer(&driver.queues[0], QUEUE_SIZE);
	ck_assert(!answers(&driver));
	ck_assert_uint_eq(status(&driver), STOPPED);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS),
			  VIRTIO_MMIO_INT_CONFIG);
	ck_assert(event_fired(driver.wiring.irq_fd));
	ck_assert(answers(&other));

	driver_write(&driver, VIRTIO_MMIO_STATUS, LIVE);
	ck_assert_uint_eq(status(&driver), STOPPED);
	driver_start(&driver, MODERN);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
	ck_assert(answers(&driver));
	driver_unplug(&other);
}

START_TEST(load_revives_a_pending_kick_and_interrupt)
{
	driver_start(&driver, MODERN | EVENT_IDX);
	ck_assert(answers(&driver));
	submit_request(&driver);
	scoped_buffer state = driver_save(&driver);

	driver_unplug(&driver);
	plug_drive(&driver);
	assert_ok(driver_load(&driver, &state));
	virtio_forked(driver.dev);
	ck_assert(event_fired(driver.wiring.irq_fd));
	driver_write(&driver, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS), 0);
	board_settle();
	ck_assert_uint_eq(driver.queues[0].ring.used->idx, 2);
	ck_assert_uint_eq(driver_read(&driver, VIRTIO_MMIO_INTERRUPT_STATUS),
			  VIRTIO_MMIO_INT_VRING);
}

START_TEST(altered_state_is_refused_or_harmless)
{
	driver_start(&driver, MODERN | EVENT_IDX);
	ck_assert(answers(&driver));
	scoped_buffer state = driver_save(&driver);

	for (size_t bit = 0; bit < 8 * state.len; bit++) {
		driver_unplug(&driver);
		plug_drive(&driver);
		state.bytes[bit / 8] ^= BIT(bit % 8);
		if (driver_load(&driver, &state) < 0) {
			ck_assert_int_eq(last_error.code, ERR_CORRUPT);
		} else {
			virtio_forked(driver.dev);
			board_settle();
			driver_start(&driver, MODERN);
			ck_assert_msg(answers(&driver), "bit %zu outlasts a reset", bit);
		}
		state.bytes[bit / 8] ^= BIT(bit % 8);
	}
}

START_TEST(load_checks_geometry_and_features)
{
	driver_start(&driver, MODERN);
	driver.dev->queues[0].used_address = RAM_SIZE - 4;
	scoped_buffer bad_ring = driver_save(&driver);
	driver.dev->queues[0].used_address = driver.dev->queues[0].avail_address;
	scoped_buffer one_ring = driver_save(&driver);
	driver.dev->features |= BIT(VIRTIO_BLK_F_FLUSH);
	scoped_buffer bad_features = driver_save(&driver);

	driver_unplug(&driver);
	plug_drive(&driver);
	assert_fails(driver_load(&driver, &bad_ring), "queue 0: a ring lies outside RAM");
	assert_fails(driver_load(&driver, &one_ring), "available ring lies in a used ring");
	assert_fails(driver_load(&driver, &bad_features), "lacks features");
}

void transport_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	tcase_add_test(tests, registers_describe_the_device);
	tcase_add_test(tests, status_never_skips_a_step_or_goes_back);
	tcase_add_test(tests, features_must_be_modern_and_offered);
	tcase_add_test(tests, nothing_is_served_before_driver_ok);
	tcase_add_test(tests, queue_that_was_not_set_up_stops_the_device);
	tcase_add_test(tests, one_ring_for_requests_and_answers_stops_the_device);
	tcase_add_test(tests, geometry_and_features_are_frozen_once_live);
	tcase_add_test(tests, bad_ring_stops_one_device_until_its_reset);
	tcase_add_test(tests, load_revives_a_pending_kick_and_interrupt);
	tcase_add_test(tests, altered_state_is_refused_or_harmless);
	tcase_add_test(tests, load_checks_geometry_and_features);
}
