#include <linux/virtio_vsock.h>

#include "tests/hostile/guest.h"

#define NOISE_SIZE (64 * KiB)
#define OUTPUT (DATA + MiB) /* apart from the noise, which must name no page of this program */
#define GUEST_CID 3

uint32_t draw(uint32_t limit)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 32) % limit;
}

/* Words that are small enough to be a request's type, or too large to be a page of RAM. */
static void make_noise(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	volatile uint32_t *words = (uint32_t *)DATA;

	for (size_t i = 0; i < NOISE_SIZE / sizeof(*words); i++) {
		if (draw(2))
			words[i] = 0;
		else
			words[i] = draw(2) ? draw(14) : draw(UINT32_MAX) | 0x80808080;
	}
}

static void offer_noise(struct device *dev, unsigned queue)
{
	static const uint32_t lengths[] = { 0, 1, 4, 16, 44, 60, 513, 1514, 4097 };
	volatile struct vring_desc *desc = dev->queues[queue].desc;

	for (uint16_t head = 0; head < QUEUE_SIZE; head += 2) {
		desc[head] = (struct vring_desc){ DATA + 4UL * draw(NOISE_SIZE / 8),
						  lengths[draw(ARRAY_SIZE(lengths))],
						  VRING_DESC_F_NEXT, head + 1 };
		desc[head + 1] = (struct vring_desc){ OUTPUT, 45 + (468 << draw(3)),
						      VRING_DESC_F_WRITE };
		offer(dev, queue, head);
	}
}

/* vsock holds back a guest that does not take its resets, and refused calls can come in a burst. */
static void take_vsock_answers(struct device *dev)
{
	volatile struct queue *rx = &dev->queues[0];

	rx->desc[0] = (struct vring_desc){ OUTPUT, 4096, VRING_DESC_F_WRITE };
	while ((uint16_t)(rx->avail.index - rx->used.index) < QUEUE_SIZE)
		offer(dev, 0, 0);
	set(dev, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
}

static void await_answers_or_stop(struct device *dev)
{
	volatile struct queue *q = &dev->queues[dev->driven];

	for (kick(dev); q->used.index != q->avail.index;) {
		if (get(dev, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET)
			return;
		if (dev->id == VIRTIO_ID_VSOCK)
			take_vsock_answers(dev);
	}
}

/* More calls than vsock has room for. Their answers are taken, and never read. */
static void call_host(struct device *dev)
{
	static struct virtio_vsock_hdr calls[QUEUE_SIZE / 2];
	volatile struct queue *tx = &dev->queues[1];

	for (uint32_t port = 0; port < 1200; await_answers_or_stop(dev)) {
		for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
			calls[i] = (struct virtio_vsock_hdr){ .src_cid = GUEST_CID,
							      .dst_cid = 2,
							      .src_port = port++,
							      .dst_port = 9,
							      .type = VIRTIO_VSOCK_TYPE_STREAM,
							      .op = VIRTIO_VSOCK_OP_REQUEST };
			__asm__ volatile("" ::: "memory");
			tx->desc[i] = (struct vring_desc){ (uintptr_t)&calls[i], sizeof(calls[i]) };
			offer(dev, 1, i);
		}
		take_vsock_answers(dev);
	}
}

/* The longest chain there may be, with every buffer as large as RAM allows. */
static void offer_largest(struct device *dev)
{
	volatile struct vring_desc *desc = dev->queues[dev->driven].desc;

	for (uint16_t i = 0; i < QUEUE_SIZE; i++)
		desc[i] = (struct vring_desc){ DATA, 15 * MiB, VRING_DESC_F_NEXT, i + 1 };
	desc[QUEUE_SIZE - 1] = (struct vring_desc){ OUTPUT, 15 * MiB, VRING_DESC_F_WRITE };
	offer(dev, dev->driven, 0);
}

/* Changes descriptors while the device reads them. */
static void race(struct device *dev)
{
	volatile struct vring_desc *desc = dev->queues[dev->driven].desc;

	offer_noise(dev, dev->driven);
	kick(dev);
	for (int i = 0; i < 100000; i++) {
		volatile struct vring_desc *victim = &desc[draw(QUEUE_SIZE)];
		const uint32_t len = victim->len;

		victim->len = UINT32_MAX;
		victim->len = len;
	}
}

void flood(struct device *dev)
{
	make_noise();
	configure(dev);
	activate(dev);
	if (dev->id == VIRTIO_ID_VSOCK)
		call_host(dev);
	offer_largest(dev);
	await_answers_or_stop(dev);

	configure(dev);
	activate(dev);
	for (unsigned queue = 0; queue < dev->queue_count; queue++)
		offer_noise(dev, queue);
	await_answers_or_stop(dev);
	race(dev);
	for (int i = 0; i < 1000; i++)
		kick(dev);

	/* Resetting first keeps a random ring address from being used to overwrite this program. */
	set(dev, VIRTIO_MMIO_STATUS, 0);
	for (int i = 0; i < 200; i++) {
		const unsigned offset = 4 * draw(0x140 / 4);

		set(dev, offset, offset == VIRTIO_MMIO_STATUS ? draw(4) : draw(UINT32_MAX));
		get(dev, 4 * draw(0x1000 / 4));
	}
}
