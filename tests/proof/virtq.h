/* The contracts of devices/virtio/virtq.c. */
#pragma once

#define OPAQUE_GUEST_MEMORY

#include "devices/virtio/virtq.h"
#include "tests/proof/guest_span.h"

#define CURSOR(c) c.iov, c.count, c.len
#define CHAIN_BUFFERS(c) CURSOR(c->readable), CURSOR(c->writable), c->iov[0 ..(VIRTQ_SIZE_MAX - 1)]

/* The sizes and alignments are those of virtio 1.2, section 2.7, not the code's own macros. */
/*@ predicate is_table(uint8_t *table, integer size) = size <= UINT32_MAX &&
	in_ram(table, 16 * size) && aligned(table, 8);

    predicate has_rings(struct virtq *q) = 0 < q->size <= VIRTQ_SIZE_MAX &&
	is_table(q->desc, q->size) &&
	in_ram(q->avail, 6 + 2 * q->size) && aligned(q->avail, 2) &&
	in_ram(q->used, 6 + 8 * q->size) && aligned(q->used, 4);

    predicate is_active(struct virtq *q) = \valid(q) && has_rings(q) && describes(q->memory) &&
	\separated(q, q->memory);

    predicate is_idle(struct virtq *q) = \valid(q) && q->memory == \null;

    predicate has_room(struct virtq *q, struct virtq_chain *c) = \valid(c) &&
	\separated(c, q) && \separated(c, q->memory);

    logic integer buffer_count(struct virtq_chain *c) = c->readable.count + c->writable.count;

    predicate cursors_fit(struct virtq_chain *c) =
	0 <= c->readable.count && 0 <= c->writable.count && buffer_count(c) <= VIRTQ_SIZE_MAX &&
	c->readable.iov == &c->iov[0] &&
	c->writable.iov == &c->iov[c->writable.count == 0 ? 0 : c->readable.count] &&
	c->readable.len + c->writable.len <= UINT32_MAX;

    predicate buffers_in_ram(struct virtq_chain *c) =
	\forall integer i; 0 <= i < buffer_count(c) ==>
	c->iov[i].iov_len > 0 && in_ram((uint8_t *)c->iov[i].iov_base, c->iov[i].iov_len);

    predicate is_chain(struct virtq_chain *c) = cursors_fit(c) && buffers_in_ram(c);
*/

/*
 * The accessors promise nothing about what they return, so each load may yield any value, whatever
 * was loaded or stored before. Eva checks that each touches only the bytes that it asks for here.
 */
/*@ requires in_bounds: in_ram(at, 2);
    requires aligned: aligned(at, 2);
    assigns \nothing; */
static uint16_t load_index(const uint8_t *at);

/*@ requires in_bounds: in_ram(at, 2);
    requires aligned: aligned(at, 2);
    assigns \nothing; */
static void store_index(uint8_t *at, uint16_t value);

/*@ requires in_bounds: in_ram(at, 16);
    requires aligned: aligned(at, 8);
    assigns \nothing; */
static struct vring_desc load_desc(const uint8_t *at);

/*@ requires in_bounds: in_ram(at, 8);
    requires aligned: aligned(at, 4);
    assigns \nothing; */
static void store_used(uint8_t *at, uint32_t head, uint32_t written);

/*@ assigns \nothing; */
static void full_barrier(void);

/*@ requires \valid(q);
    assigns q->fault;
    ensures !\result; */
static bool refuse(struct virtq *q, const char *fault);

/*@ requires is_idle(q) && describes(memory) && \separated(q, memory);
    assigns q->desc, q->avail, q->used, q->memory, q->event_idx, q->indirect,
	q->used_at_last_check, q->fault;
    ensures active: \result ==> is_active(q);
    ensures idle: !\result ==> is_idle(q); */
bool virtq_activate(struct virtq *q, const struct guest_memory *memory, uint64_t features);

/*@ requires is_active(q) && has_room(q, chain);
    requires \valid_read(desc) && \separated(desc, chain);
    requires is_chain(chain);
    requires has_slot: buffer_count(chain) < VIRTQ_SIZE_MAX;
    assigns q->fault, CHAIN_BUFFERS(chain);
    ensures is_active(q) && has_room(q, chain);
    ensures cursors: cursors_fit(chain);
    ensures buffers: buffers_in_ram(chain);
    ensures buffer_count(chain) <= \old(buffer_count(chain)) + 1; */
static bool add_buffer(struct virtq *q, struct virtq_chain *chain, const struct vring_desc *desc);

/*@ requires is_active(q) && \valid_read(desc);
    assigns \nothing;
    ensures table: \result == \null || is_table(\result, desc->len / 16); */
static const uint8_t *indirect_table(const struct virtq *q, const struct vring_desc *desc);

/*@ requires is_active(q) && has_room(q, chain);
    assigns q->fault, CHAIN_BUFFERS(chain);
    ensures is_active(q) && has_room(q, chain);
    ensures chain: \result ==> is_chain(chain) && chain->head < q->size; */
static bool walk_chain(struct virtq *q, struct virtq_chain *chain);

/*@ requires is_active(q);
    assigns \nothing; */
static uint16_t notify_after(struct virtq *q, uint16_t index);

/*@ requires is_active(q) && has_room(q, chain);
    assigns q->fault, q->next_avail, chain->head, CHAIN_BUFFERS(chain);
    ensures is_active(q);
    ensures chain: \result ==> is_chain(chain) && chain->head < q->size; */
bool virtq_pop(struct virtq *q, struct virtq_chain *chain);

/*@ requires is_active(q) && has_room(q, chain);
    assigns q->fault, chain->head, CHAIN_BUFFERS(chain);
    ensures is_active(q);
    ensures chain: \result ==> is_chain(chain) && chain->head < q->size; */
bool virtq_reread(struct virtq *q, uint16_t head, struct virtq_chain *chain);

/*@ requires is_active(q);
    assigns q->next_avail;
    ensures is_active(q); */
void virtq_unpop(struct virtq *q, uint16_t count);

/*@ requires is_active(q);
    assigns \nothing; */
void virtq_stage(struct virtq *q, uint16_t position, uint16_t head, uint32_t written);

/*@ requires is_active(q);
    assigns q->next_used;
    ensures is_active(q); */
void virtq_publish(struct virtq *q, uint16_t count);

/*@ requires is_active(q);
    assigns q->next_used;
    ensures is_active(q); */
void virtq_push(struct virtq *q, uint16_t head, uint32_t written);

/*@ assigns \nothing; */
static inline int vring_need_event(__u16 event_idx, __u16 new_idx, __u16 old);

/*@ requires is_active(q);
    assigns q->used_at_last_check;
    ensures is_active(q); */
bool virtq_wants_interrupt(struct virtq *q);

/*@ requires is_active(q);
    assigns \nothing; */
uint16_t virtq_await_refill(struct virtq *q);

/*@ requires is_idle(q) || is_active(q);
    assigns \nothing; */
static void mark_used_ring(const struct virtq *q);

/*@ requires is_idle(q) || is_active(q);
    assigns *q;
    ensures is_idle(q); */
void virtq_reset(struct virtq *q);
