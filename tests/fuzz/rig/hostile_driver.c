#include "tests/fuzz/rig/hostile_driver.h"

#include "tests/fuzz/rig/driver.h"
#include "tests/fuzz/rig/fuzz.h"

/* Half of the accesses are whole registers, and the rest have any place and width. */
static void take_access(struct input *in, uint64_t *offset, size_t *len)
{
	const uint8_t form = take_u8(in);

	*offset = form < 0x80 ? form * sizeof(uint32_t) : take_number(in) % VIRTIO_MMIO_WINDOW;
	*len = form < 0x80 ? sizeof(uint32_t) : BIT(form % 4);
}

static void read_register(struct input *in)
{
	uint64_t offset;
	size_t len;

	take_access(in, &offset, &len);

	scoped_heap void *exact = xzalloc(len);
	virtio_mmio_read(driver.dev, offset, exact, len);
}

static void write_register(struct input *in)
{
	const struct virtio_device before = *driver.dev, *after = driver.dev;
	uint64_t offset;
	size_t len;

	take_access(in, &offset, &len);

	const uint64_t value = take_number(in);
	if (len == sizeof(uint32_t))
		driver_write(offset, value);
	else
		virtio_mmio_write(driver.dev, offset, &value, len);

	/* What has been checked stays as it is until the next reset. */
	if (after->status & VIRTIO_CONFIG_S_FEATURES_OK)
		require(after->features == before.features);
	for (unsigned i = 0; i < VIRTIO_QUEUES_MAX; i++) {
		const struct virtq *was = &before.queues[i], *is = &after->queues[i];

		if (after->status & VIRTIO_CONFIG_S_DRIVER_OK)
			require(is->ready == was->ready && is->size == was->size &&
				is->desc_address == was->desc_address &&
				is->avail_address == was->avail_address &&
				is->used_address == was->used_address);
	}
}

static unsigned take_queue(struct input *in)
{
	return take_u8(in) % driver.dev->type->queue_count;
}

/* Starts again, with one ring somewhere else. */
static void move_ring(struct input *in)
{
	static const uint64_t registers[] = { VIRTIO_MMIO_QUEUE_DESC_LOW,
					      VIRTIO_MMIO_QUEUE_AVAIL_LOW,
					      VIRTIO_MMIO_QUEUE_USED_LOW };
	const uint64_t low = take_one_of(in, registers), address = take_address(in);

	driver_start(driver.features, VIRTQ_SIZE_MAX >> take_u8(in) % 9);
	driver_write(VIRTIO_MMIO_QUEUE_SEL, take_queue(in));
	driver_write(low, address);
	driver_write(low + sizeof(uint32_t), address >> 32);
	driver_write(VIRTIO_MMIO_STATUS, STATUS_LIVE);
	driver_adopt_queues();
}

/* Writes some descriptors as the input has them, and offers any head. */
static void offer_chain(struct input *in)
{
	const unsigned queue = take_queue(in);
	const uint8_t head = take_u8(in);

	for (unsigned i = 0, count = take_u8(in) % 5; i < count; i++) {
		struct vring_desc desc = { .addr = take_address(in) };

		desc.len = take_number(in);
		desc.flags = take_u8(in);
		desc.next = head + i + 1 - take_number(in);
		ram_put(driver.queues[queue].desc + (head + i) * sizeof(desc), &desc, sizeof(desc));
	}
	driver_publish(queue, head);
}

static void skip_ahead(struct input *in)
{
	const unsigned queue = take_queue(in);

	driver.queues[queue].next_avail += take_number(in);
	driver_publish(queue, take_number(in));
}

static void scribble(struct input *in)
{
	const uint64_t address = take_address(in);
	const struct input bytes = take_bytes(in, take_u8(in) % 64);

	ram_put(address, bytes.at, bytes.len);
}

void misbehave(struct input *in)
{
	static void (*const steps[MISDEEDS])(struct input *in) = {
		[READ_REGISTER] = read_register, [WRITE_REGISTER] = write_register,
		[MOVE_RING] = move_ring,	 [OFFER_CHAIN] = offer_chain,
		[SKIP_AHEAD] = skip_ahead,	 [SCRIBBLE] = scribble,
	};

	driver.is_honest = false;
	take_one_of(in, steps)(in);
}
