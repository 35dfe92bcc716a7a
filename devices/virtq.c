#include "devices/virtq.h"

static bool refuse(struct virtq *q, const char *fault)
{
	q->fault = fault;
	return false;
}

static uint16_t load_index(const uint16_t *index)
{
	return __atomic_load_n(index, __ATOMIC_ACQUIRE);
}

static void store_index(uint16_t *index, uint16_t value)
{
	__atomic_store_n(index, value, __ATOMIC_RELEASE);
}

/* Orders our last store to a ring before our next load; the driver does the same. */
static void full_barrier(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* Each ring ends with the event index for the other one. */
static uint16_t *used_event(const struct virtq *q)
{
	return &q->avail->ring[q->size];
}

static uint16_t *avail_event(const struct virtq *q)
{
	return (void *)&q->used->ring[q->size];
}

bool virtq_activate(struct virtq *q, const struct guest_memory *memory, uint64_t features)
{
	const size_t size = q->size, event_index = sizeof(uint16_t);

	if (size == 0 || size > VIRTQ_SIZE_MAX || (size & (size - 1)))
		return refuse(q, "its size is not a power of two up to 256");
	if (q->desc_address % VRING_DESC_ALIGN_SIZE || q->avail_address % VRING_AVAIL_ALIGN_SIZE ||
	    q->used_address % VRING_USED_ALIGN_SIZE)
		return refuse(q, "a ring is misaligned");

	q->desc = guest_span(memory, q->desc_address, size * sizeof(*q->desc));
	q->avail = guest_span(memory, q->avail_address,
			      sizeof(*q->avail) + size * sizeof(q->avail->ring[0]) + event_index);
	q->used = guest_span(memory, q->used_address,
			     sizeof(*q->used) + size * sizeof(q->used->ring[0]) + event_index);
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
	chain->iov[used] = (struct iovec){ bytes, desc->len };
	return true;
}

static const volatile struct vring_desc *indirect_table(struct virtq *q,
							const struct vring_desc *desc)
{
	if (!q->indirect || (desc->flags & VRING_DESC_F_NEXT) || desc->len % sizeof(*desc) ||
	    desc->addr % _Alignof(struct vring_desc))
		return NULL;
	return guest_span(q->memory, desc->addr, desc->len);
}

static bool walk_chain(struct virtq *q, struct virtq_chain *chain)
{
	const volatile struct vring_desc *table = q->desc;
	size_t table_size = q->size, index = chain->head;
	bool in_indirect = false;

	chain->readable = chain->writable = (struct iov_cursor){ .iov = chain->iov };
	for (size_t buffers = 0; buffers < VIRTQ_SIZE_MAX;) {
		if (index >= table_size)
			return refuse(q, "a descriptor index is out of range");

		const struct vring_desc desc = table[index];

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
		store_index(avail_event(q), index);
		full_barrier();
	}
	return load_index(&q->avail->idx);
}

bool virtq_pop(struct virtq *q, struct virtq_chain *chain)
{
	if (q->fault)
		return false;

	uint16_t waiting = load_index(&q->avail->idx) - q->next_avail;
	if (waiting == 0)
		waiting = notify_after(q, q->next_avail) - q->next_avail;
	if (waiting == 0)
		return false;
	if (waiting > q->size)
		return refuse(q, "more chains are waiting than the ring holds");

	chain->head = load_index(&q->avail->ring[q->next_avail % q->size]);
	if (!walk_chain(q, chain))
		return false;
	q->next_avail++;
	return true;
}

void virtq_unpop(struct virtq *q, uint16_t count)
{
	q->next_avail -= count;
}

void virtq_stage(struct virtq *q, uint16_t position, const struct virtq_chain *chain,
		 uint32_t written)
{
	q->used->ring[(q->next_used + position) % q->size] = (vring_used_elem_t){ chain->head,
										  written };
}

void virtq_publish(struct virtq *q, uint16_t count)
{
	q->next_used += count;
	store_index(&q->used->idx, q->next_used);
}

void virtq_push(struct virtq *q, const struct virtq_chain *chain, uint32_t written)
{
	virtq_stage(q, 0, chain, written);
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
		return vring_need_event(load_index(used_event(q)), q->next_used, before);
	return !(load_index(&q->avail->flags) & VRING_AVAIL_F_NO_INTERRUPT);
}

uint16_t virtq_await_refill(struct virtq *q)
{
	return notify_after(q, load_index(&q->avail->idx));
}

/* Once for each snapshot or reset is cheaper than once for each write. */
static void mark_used_ring(const struct virtq *q)
{
	if (q->memory)
		guest_mark_dirty(q->memory, q->used,
				 (char *)(avail_event(q) + 1) - (char *)q->used);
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
