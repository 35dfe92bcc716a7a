#include <linux/virtio_balloon.h>

#include "devices/memory/balloon.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

#define SPARE_PAGES (RAM_SPARE_SIZE / PAGE)

static struct balloon_config balloon;

/* Each spare page holds a mark, so that the audit of RAM sees which were released. */
static void prepare(const void *config)
{
	balloon = *(const struct balloon_config *)config;
	for (uint64_t page = 0; page < SPARE_PAGES; page++)
		ram_put(RAM_SPARE + page * PAGE, "kept", 4);
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return balloon_create(&balloon);
}

static uint32_t take_page(struct input *in)
{
	const uint8_t choice = take_u8(in);
	const uint64_t address = choice < 0xf0 ? RAM_SPARE + choice % SPARE_PAGES * PAGE :
						 take_address(in);

	driver.is_honest &= choice < 0xf0;
	ram_lend(address, PAGE);
	return address / PAGE;
}

/* Which queue is which depends on the features, so any of them may get any kind of message. */
static void request(struct input *in)
{
	const unsigned queue = take_u8(in) % driver.dev->type->queue_count;
	uint32_t words[8];
	const size_t len = take_u8(in) % sizeof(words);

	if (queue == 0) {
		for (size_t i = 0; i < DIV_ROUND_UP(len, sizeof(words[0])); i++)
			words[i] = take_page(in);
	} else {
		take_into(in, words, len);
	}
	driver_offer(queue, words, len, take_u8(in) % 16 * KiB);
}

static void act_as_host(struct input *in)
{
	const uint8_t choice = take_u8(in);
	const struct balloon_config config = { .amount_mib = choice,
					       .stats_polling_interval_s = choice / 4 % 4 };
	const uint64_t actual = VIRTIO_MMIO_CONFIG + offsetof(struct virtio_balloon_config, actual);

	if (choice % 4 == 0) {
		balloon_start_hinting(driver.dev, choice & 4);
	} else if (choice % 4 == 1) {
		balloon_stop_hinting(driver.dev);
	} else if (choice % 4 == 2) {
		driver_write(actual, choice);
		require(balloon_get_status(driver.dev).actual_pages == choice);
	} else if (accepted(balloon_update(driver.dev, &config, &last_error))) {
		require(driver_read(VIRTIO_MMIO_CONFIG) == choice * BALLOON_PAGES_PER_MIB);
	}
}

const struct peer balloon_peer = {
	.open = prepare,
	.create = create,
	.request = request,
	.answered_queues = BIT(0) | BIT(1),
	.act_as_host = act_as_host,
};
