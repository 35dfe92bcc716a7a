#include "tests/hostile/guest.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define INDIRECT VRING_DESC_F_INDIRECT

static const struct {
	const char *name;
	unsigned offset;
	uint32_t value;
} bad_geometry[] = {
	{ "size 0", VIRTIO_MMIO_QUEUE_NUM, 0 },
	{ "size 3", VIRTIO_MMIO_QUEUE_NUM, 3 },
	{ "size 512", VIRTIO_MMIO_QUEUE_NUM, 512 },
	{ "misaligned ring", VIRTIO_MMIO_QUEUE_USED_LOW, DATA + 1 },
	{ "ring across the end", VIRTIO_MMIO_QUEUE_USED_LOW, RAM_END - 16 },
	{ "ring in the hole", VIRTIO_MMIO_QUEUE_DESC_LOW, VIRTIO_ADDRESS },
	{ "ring past RAM", VIRTIO_MMIO_QUEUE_AVAIL_HIGH, 1 },
};

static _Alignas(16) struct vring_desc nested = { DATA, 16, INDIRECT };

static const struct {
	const char *name;
	uint16_t head, count;
	struct vring_desc desc[2];
} bad_chains[] = {
	{ "index jumps", 0, QUEUE_SIZE + 1, { { DATA, 16 } } },
	{ "head out of range", QUEUE_SIZE, 1 },
	{ "next out of range", 0, 1, { { DATA, 16, NEXT, QUEUE_SIZE } } },
	{ "loop", 0, 1, { { DATA, 16, NEXT, 1 }, { DATA, 16, NEXT, 0 } } },
	{ "empty loop", 0, 1, { { DATA, 0, NEXT, 0 } } },
	{ "wrong direction", 0, 1, { { DATA, 16, NEXT | WRITE, 1 }, { DATA, 16 } } },
	{ "buffer across the end", 0, 1, { { RAM_END - 15, 16, WRITE } } },
	{ "buffer wraps", 0, 1, { { UINT64_MAX - 7, 16, WRITE } } },
	{ "table past RAM", 0, 1, { { RAM_END, 16, INDIRECT } } },
	{ "nested table", 0, 1, { { (uintptr_t)&nested, sizeof(nested), INDIRECT } } },
};

static void expect_answer(struct device *dev)
{
	volatile struct queue *q = &dev->queues[dev->driven];

	offer_request(dev, 0, 512);
	for (kick(dev); q->used.index != q->avail.index;)
		continue;
}

static void report(const struct device *dev, const char *name, bool held)
{
	print_number(dev->id);
	print(held ? " held: " : " BROKE: ");
	print(name);
	print("\n");
}

static void expect_stop(struct device *dev, const char *name)
{
	while (!(get(dev, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET))
		continue;
	report(dev, name, dev->queues[dev->driven].used.index == 0);
}

static void rewrite_registers(struct device *dev)
{
	configure(dev);
	activate(dev);
	for (unsigned at = VIRTIO_MMIO_DRIVER_FEATURES; at <= VIRTIO_MMIO_QUEUE_USED_HIGH;
	     at += 4) {
		if (at != VIRTIO_MMIO_STATUS && at != VIRTIO_MMIO_QUEUE_SEL)
			set(dev, at, 0xfffffff0);
	}
	set(dev, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	set(dev, VIRTIO_MMIO_QUEUE_NUM, 1 << 15);
	activate(dev);
	expect_answer(dev);
	report(dev, "registers rewritten", true);
}

/* Once the reset has returned, the device may write neither the buffers nor the ring. */
static void reset_during_io(struct device *dev)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	volatile uint64_t *data = (uint64_t *)DATA;
	volatile struct queue *q = &dev->queues[dev->driven];
	const size_t last = 256 * KiB / sizeof(*data) - 1;

	configure(dev);
	activate(dev);
	for (uint16_t head = 0; head < 64; head += 2)
		offer_request(dev, head, 256 * KiB);
	for (kick(dev); q->used.index == 0;)
		continue;
	set(dev, VIRTIO_MMIO_STATUS, 0);

	const uint16_t answered = q->used.index;
	data[0] = data[last] = 0x1234;
	for (int i = 0; i < 50; i++)
		get(dev, VIRTIO_MMIO_STATUS);
	report(dev, "reset during I/O",
	       q->used.index == answered && data[0] == 0x1234 && data[last] == 0x1234);
}

void break_rules(struct device *dev)
{
	volatile struct queue *q = &dev->queues[dev->driven];

	for (size_t i = 0; i < ARRAY_SIZE(bad_geometry); i++) {
		configure(dev);
		set(dev, bad_geometry[i].offset, bad_geometry[i].value);
		activate(dev);
		expect_stop(dev, bad_geometry[i].name);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad_chains); i++) {
		configure(dev);
		q->desc[0] = bad_chains[i].desc[0];
		q->desc[1] = bad_chains[i].desc[1];
		q->avail.ring[0] = bad_chains[i].head;
		q->avail.index = bad_chains[i].count;
		activate(dev);
		expect_stop(dev, bad_chains[i].name);
	}
	reset_during_io(dev);
	rewrite_registers(dev);
}
