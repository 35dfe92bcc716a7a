/*
 * Byte streams that outlive the channel under them. The sender keeps each byte until the receiver
 * has passed it on and said so. On a new channel it sends all that it keeps again, and the receiver
 * skips what it has. Both hold the same window, so a slow reader slows only its own stream.
 */
#pragma once

#include "base/ring.h"
#include "proto/channel.h"

#define STREAM_WINDOW (256 * KiB)
#define STREAM_CHUNK_MAX (60 * KiB)

enum { MESSAGE_STREAM_DATA = 1, MESSAGE_STREAM_ACK = 2 };

/* Both messages begin with this. Data follows it. */
struct stream_header {
	uint32_t stream;
	uint32_t is_last;
	uint64_t position;
};

struct stream_sender {
	struct ring ring; /* the owner fills it, and sets ended */
	bool ended, end_is_sent;
	uint64_t sent;
};

struct stream_receiver {
	struct ring ring; /* the owner drains it */
	bool ended;
	uint64_t acknowledged;
};

#define STREAM_INIT { .ring.capacity = STREAM_WINDOW }

/* Queues the next message, if one is due. */
void stream_send(struct stream_sender *sender, uint32_t stream, struct channel *channel);
void stream_acknowledge(struct stream_receiver *receiver, uint32_t stream, struct channel *channel);

/* These return false if the peer broke the rules. */
must_check bool stream_take_ack(struct stream_sender *sender, const struct stream_header *header);
must_check bool stream_take_data(struct stream_receiver *receiver,
				 const struct stream_header *header, const struct message *data);

/* Call these when a new channel takes over. */
void stream_resume_sending(struct stream_sender *sender);
void stream_resume_receiving(struct stream_receiver *receiver);

static inline bool stream_is_drained(const struct stream_receiver *receiver)
{
	return receiver->ended && ring_used(&receiver->ring) == 0;
}
