/* The comments that open with an @ belong to the proof of this file: see docs/proof.md. */
#include "devices/virtio/virtq.h"

/* Offsets in bytes. After its last entry, each ring holds the event index for the other one. */
#define AVAIL_FLAGS offsetof(struct vring_avail, flags)
#define AVAIL_IDX offsetof(struct vring_avail, idx)
#define AVAIL_ENTRY(i) (offsetof(struct vring_avail, ring) + (i) * sizeof(uint16_t))
#define AVAIL_BYTES(size) (AVAIL_ENTRY(size) + sizeof(uint16_t))
#define USED_IDX offsetof(struct vring_used, idx)
#define USED_ENTRY(i) (offsetof(struct vring_used, ring) + (i) * sizeof(struct vring_used_elem))
#define USED_BYTES(size) (USED_ENTRY(size) + sizeof(uint16_t))

/* Only these four touch guest memory, which may change between any two of their calls. */
static uint16_t load_index(const uint8_t *at)
{
	return __atomic_load_n((const uint16_t *)at, __ATOMIC_ACQUIRE);
}

static void store_index(uint8_t *at, uint16_t value)
{
	__atomic_store_n((uint16_t *)at, value, __ATOMIC_RELEASE);
}

static struct vring_desc load_desc(const uint8_t *at)
{
	return *(const volatile struct vring_desc *)at;
}

static void store_used(uint8_t *at, uint32_t head, uint32_t written)
{
	*(struct vring_used_elem *)at = (struct vring_used_elem){ head, written };
}

/* Orders our last store to a ring before our next load; the driver does the same. */
static void full_barrier(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

static bool refuse(struct virtq *q, const char *fault)
{
	q->fault = fault;
	return false;
}

bool virtq_activate(struct virtq *q, const struct guest_memory *memory, uint64_t features)
{
	const size_t size = q->size;

	if (size == 0 || size > VIRTQ_SIZE_MAX || (size & (size - 1)))
		return refuse(q, "its size is not a power of two up to 256");
	if (q->desc_address % VRING_DESC_ALIGN_SIZE || q->avail_address % VRING_AVAIL_ALIGN_SIZE ||
	    q->used_address % VRING_USED_ALIGN_SIZE)
		return refuse(q, "a ring is misaligned");

	q->desc = guest_span(memory, q->desc_address, size * sizeof(struct vring_desc));
	q->avail = guest_span(memory, q->avail_address, AVAIL_BYTES(size));
	q->used = guest_span(memory, q->used_address, USED_BYTES(size));
	if (!q->desc || !q->avail || !q->used)
		return refuse(q, "a ring lies outside RAM");

	q->memory = memory;
	q->event_idx = features & BIT(VIRTIO_RING_F_EVENT_IDX);
	q->indirect = features & BIT(VIRTIO_RING_F_INDIRECT_DESC);
	q->used_at_last_check = q->next_used;
	return true;
}

static bool add_buffer(struct virtq *q, struct virtq_chain *chain, const struct vring_desc *desc)
{
	bool is_writable = desc->flags & VRING_DESC_F_WRITE;
	struct iov_cursor *part = is_writable ? &chain->writable : &chain->readable;
	int used = chain->readable.count + chain->writable.count;

	if (!is_writable && chain->writable.count)
		return refuse(q, "a readable buffer follows a writable one");
	if (desc->len == 0)
		return true;

	void *bytes = guest_span(q->memory, desc->addr, desc->len);
	if (!bytes)
		return refuse(q, "a buffer lies outside RAM");
	if (chain->readable.len + chain->writable.len + desc->len > UINT32_MAX)
		return refuse(q, "a chain is longer than 4 GiB");

	if (is_writable)
		guest_mark_dirty(q->memory, bytes, desc->len);
	if (part->count++ == 0)
		part->iov = &chain->iov[used];
	part->len += desc->len;
	chain->iov[used].iov_base = bytes;
	chain->iov[used].iov_len = desc->len;
	return true;
}

static const uint8_t *indirect_table(const struct virtq *q, const struct vring_desc *desc)
{
	if (!q->indirect || (desc->flags & VRING_DESC_F_NEXT) || desc->len % sizeof(*desc) ||
	    desc->addr % _Alignof(struct vring_desc))
		return NULL;
	return guest_span(q->memory, desc->addr, desc->len);
}

static bool walk_chain(struct virtq *q, struct virtq_chain *chain)
{
	const uint8_t *table = q->desc;
	size_t table_size = q->size, index = chain->head;
	bool in_indirect = false;

	chain->readable.iov = chain->writable.iov = chain->iov;
	chain->readable.count = chain->writable.count = 0;
	chain->readable.len = chain->writable.len = 0;

	/*@ loop invariant queue: is_active(q) && has_room(q, chain);
	    loop invariant table: is_table(table, table_size);
	    loop invariant chain: is_chain(chain) && buffer_count(chain) <= buffers;
	    loop invariant head: chain->head < q->size ||
		(buffers == 0 && index == chain->head && table_size == q->size);
	    loop assigns buffers, table, table_size, index, in_indirect;
	    loop assigns q->fault, CHAIN_BUFFERS(chain);
	    loop variant VIRTQ_SIZE_MAX - buffers + (in_indirect ? 0 : 1); */
	for (size_t buffers = 0; buffers < VIRTQ_SIZE_MAX;) {
		if (index >= table_size)
			return refuse(q, "a descriptor index is out of range");

		const struct vring_desc desc = load_desc(table + index * sizeof(struct vring_desc));

		if (desc.flags & VRING_DESC_F_INDIRECT) {
			table = in_indirect ? NULL : indirect_table(q, &desc);
			if (!table)
				return refuse(q, "an indirect descriptor is invalid");
			table_size = desc.len / sizeof(desc);
			index = 0;
			in_indirect = true;
			continue;
		}
		if (!add_buffer(q, chain, &desc))
			return false;
		if (!(desc.flags & VRING_DESC_F_NEXT))
			return true;
		index = desc.next;
		buffers++;
	}
	return refuse(q, "a chain loops or is too long");
}

/* The driver may add a chain just before it sees our request, so look again afterwards. */
static uint16_t notify_after(struct virtq *q, uint16_t index)
{
	if (q->event_idx) {
		store_index(q->used + USED_ENTRY(q->size), index);
		full_barrier();
	}
	return load_index(q->avail + AVAIL_IDX);
}

bool virtq_pop(struct virtq *q, struct virtq_chain *chain)
{
	if (q->fault)
		return false;

	uint16_t waiting = load_index(q->avail + AVAIL_IDX) - q->next_avail;
	if (waiting == 0)
		waiting = notify_after(q, q->next_avail) - q->next_avail;
	if (waiting == 0)
		return false;
	if (waiting > q->size)
		return refuse(q, "more chains are waiting than the ring holds");

	chain->head = load_index(q->avail + AVAIL_ENTRY(q->next_avail % q->size));
	if (!walk_chain(q, chain))
		return false;
	q->next_avail++;
	return true;
}

bool virtq_reread(struct virtq *q, uint16_t head, struct virtq_chain *chain)
{
	if (q->fault)
		return false;
	chain->head = head;
	return walk_chain(q, chain);
}

void virtq_unpop(struct virtq *q, uint16_t count)
{
	q->next_avail -= count;
}

void virtq_stage(struct virtq *q, uint16_t position, uint16_t head, uint32_t written)
{
	store_used(q->used + USED_ENTRY((q->next_used + position) % q->size), head, written);
}

void virtq_publish(struct virtq *q, uint16_t count)
{
	q->next_used += count;
	store_index(q->used + USED_IDX, q->next_used);
}

void virtq_push(struct virtq *q, uint16_t head, uint32_t written)
{
	virtq_stage(q, 0, head, written);
	virtq_publish(q, 1);
}

bool virtq_wants_interrupt(struct virtq *q)
{
	uint16_t before = q->used_at_last_check;

	if (before == q->next_used)
		return false;
	q->used_at_last_check = q->next_used;
	full_barrier();
	if (q->event_idx)
		return vring_need_event(load_index(q->avail + AVAIL_ENTRY(q->size)), q->next_used,
					before);
	return !(load_index(q->avail + AVAIL_FLAGS) & VRING_AVAIL_F_NO_INTERRUPT);
}

uint16_t virtq_await_refill(struct virtq *q)
{
	return notify_after(q, load_index(q->avail + AVAIL_IDX));
}

/* Once for each snapshot or reset is cheaper than once for each write. */
static void mark_used_ring(const struct virtq *q)
{
	if (q->memory)
		guest_mark_dirty(q->memory, q->used, USED_BYTES(q->size));
}

void virtq_reset(struct virtq *q)
{
	mark_used_ring(q);
	*q = (struct virtq){ 0 };
}

void virtq_visit(struct visitor *v, struct virtq *q)
{
	mark_used_ring(q);
	visit_bool(v, &q->ready);
	visit_u32(v, &q->size);
	visit_u64(v, &q->desc_address);
	visit_u64(v, &q->avail_address);
	visit_u64(v, &q->used_address);
	visit_u16(v, &q->next_avail);
	visit_u16(v, &q->next_used);
}
