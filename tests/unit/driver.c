#include "tests/unit/driver.h"

#include "snapshot/state_file.h"

#define TURNS_MAX 1000

struct board board;

void board_setup(void)
{
	board = (struct board){ .memory = { .regions = { { 0, RAM_SIZE } }, .region_count = 1 } };
	assert_ok(guest_memory_map(&board.memory, &last_error));
	assert_ok(loop_init(&board.io_loop, &last_error));
	assert_ok(loop_init(&board.control_loop, &last_error));
}

void board_teardown(void)
{
	loop_destroy(&board.io_loop);
	loop_destroy(&board.control_loop);
	guest_memory_unmap(&board.memory);
}

void board_settle(void)
{
	int turns = 0;

	while (turns < TURNS_MAX &&
	       loop_turn(&board.io_loop, 0) + loop_turn(&board.control_loop, 0))
		turns++;
	ck_assert_msg(turns < TURNS_MAX, "the loops never go idle");
}

void *board_alloc(size_t len)
{
	void *bytes = guest_span(&board.memory, board.used, len);

	ck_assert_ptr_nonnull(bytes);
	board.used += ALIGN_UP(len, 16);
	return bytes;
}

uint64_t address_of(const void *pointer)
{
	return (const uint8_t *)pointer - board.memory.host;
}

void queue_init(struct driver_queue *q, unsigned size)
{
	*q = (struct driver_queue){ 0 };
	vring_init(&q->ring, size, board_alloc(vring_size(size, 16)), 16);
}

void queue_offer(struct driver_queue *q, uint16_t head)
{
	q->ring.avail->ring[q->ring.avail->idx++ % q->ring.num] = head;
}

uint16_t queue_add(struct driver_queue *q, const struct part *parts, size_t count)
{
	const uint16_t head = q->next_desc;

	for (size_t i = 0; i < count; i++) {
		struct vring_desc *desc = &q->ring.desc[q->next_desc];

		q->next_desc = (q->next_desc + 1) % q->ring.num;
		*desc = (struct vring_desc){
			.addr = address_of(parts[i].bytes),
			.len = parts[i].len,
			.flags = (parts[i].is_writable ? VRING_DESC_F_WRITE : 0) |
				 (i + 1 < count ? VRING_DESC_F_NEXT : 0),
			.next = q->next_desc,
		};
	}
	queue_offer(q, head);
	return head;
}

bool queue_take(struct driver_queue *q, struct vring_used_elem *used)
{
	if (q->next_used == q->ring.used->idx)
		return false;
	*used = q->ring.used->ring[q->next_used++ % q->ring.num];
	vring_used_event(&q->ring) = q->next_used;
	return true;
}

void driver_plug(struct driver *driver, struct virtio_device *dev)
{
	ck_assert_msg(dev, "no device: %s", last_error.text);
	driver->dev = dev;
	driver->wiring = (struct virtio_wiring){
		.memory = &board.memory,
		.io_loop = &board.io_loop,
		.control_loop = &board.control_loop,
		.kick_fd = event_create(),
		.irq_fd = event_create(),
	};
	assert_ok(virtio_attach(dev, &driver->wiring, &last_error));
}

void driver_unplug(struct driver *driver)
{
	virtio_destroy(driver->dev);
	driver->dev = NULL;
	fd_drop(&driver->wiring.kick_fd);
	fd_drop(&driver->wiring.irq_fd);
}

uint32_t driver_read(struct driver *driver, uint64_t offset)
{
	uint32_t value;

	virtio_mmio_read(driver->dev, offset, &value, sizeof(value));
	return value;
}

void driver_write(struct driver *driver, uint64_t offset, uint32_t value)
{
	virtio_mmio_write(driver->dev, offset, &value, sizeof(value));
}

void driver_negotiate(struct driver *driver, uint64_t features)
{
	driver->features = features;
	driver_write(driver, VIRTIO_MMIO_STATUS, 0);
	driver_write(driver, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	driver_write(driver, VIRTIO_MMIO_STATUS, FOUND);
	for (unsigned half = 0; half < 2; half++) {
		driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		driver_write(driver, VIRTIO_MMIO_DRIVER_FEATURES, features >> 32 * half);
	}
	driver_write(driver, VIRTIO_MMIO_STATUS, NEGOTIATED);
}

void driver_set_up_queues(struct driver *driver)
{
	for (unsigned i = 0; i < driver->dev->type->queue_count; i++) {
		const struct vring *ring = &driver->queues[i].ring;

		queue_init(&driver->queues[i], QUEUE_SIZE);
		driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, i);
		driver_write(driver, VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE);
		driver_write(driver, VIRTIO_MMIO_QUEUE_DESC_LOW, address_of(ring->desc));
		driver_write(driver, VIRTIO_MMIO_QUEUE_AVAIL_LOW, address_of(ring->avail));
		driver_write(driver, VIRTIO_MMIO_QUEUE_USED_LOW, address_of(ring->used));
		driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
	}
}

void driver_start(struct driver *driver, uint64_t features)
{
	driver_negotiate(driver, features);
	driver_set_up_queues(driver);
	driver_write(driver, VIRTIO_MMIO_STATUS, LIVE);
	ck_assert_uint_eq(driver_read(driver, VIRTIO_MMIO_STATUS), LIVE);
	board_settle();
}

uint16_t driver_submit(struct driver *driver, unsigned queue, const struct part *parts,
		       size_t count)
{
	const struct vring *ring = &driver->queues[queue].ring;
	const uint16_t before = ring->avail->idx;
	const uint16_t head = queue_add(&driver->queues[queue], parts, count);

	if (!(driver->features & EVENT_IDX) ||
	    vring_need_event(vring_avail_event(ring), ring->avail->idx, before))
		driver_write(driver, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	return head;
}

struct buffer driver_save(struct driver *driver)
{
	struct buffer state = { 0 };
	struct visitor v = { .version = STATE_VERSION, .body = &state, .e = &last_error };

	virtio_visit(&v, driver->dev);
	assert_ok(visit_finish(&v));
	return state;
}

int driver_load(struct driver *driver, struct buffer *state)
{
	struct visitor v = {
		.loading = true, .version = STATE_VERSION, .body = state, .e = &last_error
	};

	virtio_visit(&v, driver->dev);
	return visit_finish(&v);
}
