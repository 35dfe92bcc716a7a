/* The device's side of a split virtqueue (virtio 1.2, section 2.7). */
#pragma once

#include <linux/virtio_ring.h>

#include "base/iov.h"
#include "devices/memory/guest_memory.h"
#include "snapshot/visitor.h"

#define VIRTQ_SIZE_MAX 256

struct virtq {
	/* What the driver asked for. The transport freezes it once the queue is in use. */
	bool ready;
	uint32_t size;
	uint64_t desc_address, avail_address, used_address;

	uint16_t next_avail, next_used;
	uint16_t used_at_last_check;

	/* Set by virtq_activate(). */
	const struct guest_memory *memory;
	const uint8_t *desc, *avail;
	uint8_t *used;
	bool event_idx, indirect;

	const char *fault; /* the rule that the driver broke; the queue then yields nothing */
};

/* A descriptor chain, checked whole and translated. */
struct virtq_chain {
	uint16_t head;
	struct iov_cursor readable, writable;
	struct iovec iov[VIRTQ_SIZE_MAX];
};

/* Checks the geometry against guest memory. Sets the fault and returns false if it is bad. */
must_check bool virtq_activate(struct virtq *q, const struct guest_memory *memory,
			       uint64_t features);

/* Takes the next chain. If there is none, the driver will notify us when it adds one. */
must_check bool virtq_pop(struct virtq *q, struct virtq_chain *chain);
/* Takes a chain that was popped earlier, and has not been pushed, once more. */
must_check bool virtq_reread(struct virtq *q, uint16_t head, struct virtq_chain *chain);
/* Puts back the @count chains that were popped last. */
void virtq_unpop(struct virtq *q, uint16_t count);

/* For chains that the driver must see together: stage each, from position 0, then publish them. */
void virtq_stage(struct virtq *q, uint16_t position, uint16_t head, uint32_t written);
void virtq_publish(struct virtq *q, uint16_t count);
/* Stages and publishes one chain. */
void virtq_push(struct virtq *q, uint16_t head, uint32_t written);

/* Whether the driver wants an interrupt for what was pushed since the last call. */
bool virtq_wants_interrupt(struct virtq *q);

/* Asks to be notified of the next chain, though some are waiting. Returns the driver's index. */
uint16_t virtq_await_refill(struct virtq *q);

/* Forgets the queue. */
void virtq_reset(struct virtq *q);

void virtq_visit(struct visitor *v, struct virtq *q);
