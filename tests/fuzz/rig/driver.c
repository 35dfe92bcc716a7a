#include "tests/fuzz/rig/driver.h"

#include "tests/fuzz/rig/fuzz.h"

#define RINGS_SIZE (8 * KiB)
#define CHAIN_MAX 4
#define GAP 16

#define INDEX_AT offsetof(struct vring_avail, idx)
#define AVAIL_ENTRY_AT(i) (offsetof(struct vring_avail, ring) + (i) * sizeof(uint16_t))
#define USED_ENTRY_AT(i) (offsetof(struct vring_used, ring) + (i) * sizeof(vring_used_elem_t))

struct driver driver;

struct chain {
	struct vring_desc descs[CHAIN_MAX];
	unsigned count;
};

static uint16_t get_u16(uint64_t address)
{
	uint16_t value = 0;

	ram_get(address, &value, sizeof(value));
	return value;
}

static void put_u16(uint64_t address, uint16_t value)
{
	ram_put(address, &value, sizeof(value));
}

uint32_t driver_read(uint64_t offset)
{
	uint32_t value;

	virtio_mmio_read(driver.dev, offset, &value, sizeof(value));
	return value;
}

void driver_write(uint64_t offset, uint32_t value)
{
	virtio_mmio_write(driver.dev, offset, &value, sizeof(value));
	if (offset == VIRTIO_MMIO_STATUS && value == 0)
		require(driver.dev->requests_in_flight == 0);
}

static void write_address(uint64_t low_register, uint64_t address)
{
	driver_write(low_register, address);
	driver_write(low_register + sizeof(uint32_t), address >> 32);
}

static void set_up_queue(unsigned index, uint32_t size)
{
	static const uint8_t zeros[RINGS_SIZE];
	struct driver_queue *q = &driver.queues[index];

	*q = (struct driver_queue){ .size = size, .desc = ram_area(index) };
	q->avail = q->desc + size * sizeof(struct vring_desc);
	q->used = ALIGN_UP(q->avail + AVAIL_ENTRY_AT(size + 1), GAP);
	ram_put(q->desc, zeros, sizeof(zeros));
	ram_lend(q->used, USED_ENTRY_AT(size) + sizeof(uint16_t));
	driver_write(VIRTIO_MMIO_QUEUE_SEL, index);
	driver_write(VIRTIO_MMIO_QUEUE_NUM, size);
	write_address(VIRTIO_MMIO_QUEUE_DESC_LOW, q->desc);
	write_address(VIRTIO_MMIO_QUEUE_AVAIL_LOW, q->avail);
	write_address(VIRTIO_MMIO_QUEUE_USED_LOW, q->used);
	driver_write(VIRTIO_MMIO_QUEUE_READY, 1);
}

void driver_start(uint64_t wanted, uint32_t queue_size)
{
	driver_write(VIRTIO_MMIO_STATUS, 0);
	driver_write(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
	driver_write(VIRTIO_MMIO_STATUS, STATUS_FOUND);
	driver.features = 0;
	for (unsigned half = 0; half < 2; half++) {
		driver_write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, half);
		driver.features |= (uint64_t)driver_read(VIRTIO_MMIO_DEVICE_FEATURES) << 32 * half &
				   (wanted | BIT(VIRTIO_F_VERSION_1));
		driver_write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		driver_write(VIRTIO_MMIO_DRIVER_FEATURES, driver.features >> 32 * half);
	}
	driver_write(VIRTIO_MMIO_STATUS, STATUS_NEGOTIATED);
	require(driver_read(VIRTIO_MMIO_STATUS) == STATUS_NEGOTIATED);
	for (unsigned i = 0; i < driver.dev->type->queue_count; i++)
		set_up_queue(i, queue_size);
}

void driver_adopt_queues(void)
{
	driver.is_honest = false;
	driver.features = driver.dev->features;
	for (unsigned i = 0; i < driver.dev->type->queue_count; i++) {
		const struct virtq *q = &driver.dev->queues[i];

		driver.queues[i] = (struct driver_queue){
			.size = q->size <= VIRTQ_SIZE_MAX ? q->size : 0,
			.desc = q->desc_address,
			.avail = q->avail_address,
			.used = q->used_address,
			.next_avail = q->next_avail,
			.next_used = q->next_used,
		};
		put_u16(q->avail_address + INDEX_AT, q->next_avail);
	}
}

static uint64_t allocate(struct driver_queue *q, size_t len)
{
	const uint64_t address = q->next_buffer;

	q->next_buffer += ALIGN_UP(len, GAP) + GAP;
	return address;
}

static struct cut_buffer add_buffer(struct driver_queue *q, struct chain *chain, uint32_t len,
				    uint16_t flags)
{
	const struct cut_buffer b = { .address = allocate(q, len),
				      .len = len,
				      .cut = min_u64(driver.cut, len) };

	if (b.cut)
		chain->descs[chain->count++] = (struct vring_desc){ b.address + len - b.cut, b.cut,
								    flags };
	if (len || !chain->count) /* this one may be empty */
		chain->descs[chain->count++] = (struct vring_desc){ b.address, len - b.cut, flags };
	return b;
}

static void write_chain(struct chain *chain, uint64_t table, uint16_t first)
{
	for (unsigned i = 0; i + 1 < chain->count; i++) {
		chain->descs[i].flags |= VRING_DESC_F_NEXT;
		chain->descs[i].next = first + i + 1;
	}
	ram_put(table + first * sizeof(chain->descs[0]), chain->descs,
		chain->count * sizeof(chain->descs[0]));
}

static void make_indirect(struct driver_queue *q, struct chain *chain)
{
	const struct vring_desc table = { allocate(q, sizeof(chain->descs)),
					  chain->count * sizeof(table), VRING_DESC_F_INDIRECT };

	write_chain(chain, table.addr, 0);
	*chain = (struct chain){ .descs = { table }, .count = 1 };
}

bool driver_offer(unsigned queue, const void *bytes, size_t len, size_t room)
{
	struct driver_queue *q = &driver.queues[queue];
	struct chain chain = { 0 };

	if (!q->pending) {
		q->next_desc = 0;
		q->next_buffer = ram_area(queue) + RINGS_SIZE;
	}
	if (room > DRIVER_BUFFER_MAX ||
	    q->next_buffer + len + room + 16 * GAP > ram_area(queue) + RAM_AREA_SIZE)
		return false;

	const struct cut_buffer out = len ? add_buffer(q, &chain, len, 0) :
					    (struct cut_buffer){ 0 };
	const struct cut_buffer in = add_buffer(q, &chain, room, VRING_DESC_F_WRITE);
	const uint16_t head = q->next_desc;

	if (driver.uses_indirect && (driver.features & BIT(VIRTIO_RING_F_INDIRECT_DESC)))
		make_indirect(q, &chain);
	if (head + chain.count > q->size)
		return false;
	if (len) {
		ram_put(out.address + len - out.cut, bytes, out.cut);
		ram_put(out.address, (const uint8_t *)bytes + out.cut, len - out.cut);
	}
	ram_lend(in.address, room);
	write_chain(&chain, q->desc, head);
	q->next_desc += chain.count;
	q->offers[head] = (struct offer){ .is_pending = true, .room = in };
	q->pending++;
	driver_publish(queue, head);
	return true;
}

void driver_publish(unsigned queue, uint16_t head)
{
	struct driver_queue *q = &driver.queues[queue];
	const uint16_t index = q->next_avail++;

	put_u16(q->avail + AVAIL_ENTRY_AT(index % max_u64(q->size, 1)), head);
	put_u16(q->avail + INDEX_AT, q->next_avail);
	if (!driver.is_honest || !(driver.features & BIT(VIRTIO_RING_F_EVENT_IDX)) ||
	    get_u16(q->used + USED_ENTRY_AT(q->size)) == index)
		driver_write(VIRTIO_MMIO_QUEUE_NOTIFY, queue);
}

const struct answer *driver_take(unsigned queue)
{
	static struct answer answer;
	struct driver_queue *q = &driver.queues[queue];
	const uint16_t waiting = get_u16(q->used + INDEX_AT) - q->next_used;
	vring_used_elem_t used = { 0 };

	if (!driver.is_honest) {
		q->next_used += waiting;
		q->pending -= min_u64(q->pending, waiting);
	}
	if (!driver.is_honest || !waiting)
		return NULL;
	require(driver_read(VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_VRING);
	ram_get(q->used + USED_ENTRY_AT(q->next_used++ % q->size), &used, sizeof(used));
	put_u16(q->avail + AVAIL_ENTRY_AT(q->size), q->next_used);
	require(used.id < q->size && q->offers[used.id].is_pending);
	q->offers[used.id].is_pending = false;
	q->pending--;

	const struct cut_buffer room = q->offers[used.id].room;
	require(used.len <= room.len);
	answer.written = used.len;
	answer.len = room.len;
	ram_get(room.address + room.len - room.cut, answer.bytes, room.cut);
	ram_get(room.address, answer.bytes + room.cut, room.len - room.cut);
	return &answer;
}

void driver_acknowledge(void)
{
	driver_write(VIRTIO_MMIO_INTERRUPT_ACK, driver_read(VIRTIO_MMIO_INTERRUPT_STATUS));
}
