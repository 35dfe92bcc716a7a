#include "proto/stream.h"

void stream_send(struct stream_sender *sender, uint32_t stream, struct channel *channel)
{
	struct iovec storage[2];
	struct iov_cursor data = ring_peek(&sender->ring, sender->sent, storage);
	const struct stream_header header = {
		.stream = stream,
		.is_last = sender->ended && data.len <= STREAM_CHUNK_MAX,
		.position = sender->sent,
	};

	if (sender->end_is_sent || (data.len == 0 && !header.is_last))
		return;
	iov_limit(&data, STREAM_CHUNK_MAX);
	channel_send(channel, MESSAGE_STREAM_DATA, &header, sizeof(header), &data);
	sender->sent += data.len;
	sender->end_is_sent = header.is_last;
}

void stream_acknowledge(struct stream_receiver *receiver, uint32_t stream, struct channel *channel)
{
	const struct stream_header header = { .stream = stream, .position = receiver->ring.start };

	/* The sender is held up only when a whole window is unacknowledged. */
	if (header.position - receiver->acknowledged < STREAM_WINDOW / 4)
		return;
	channel_send(channel, MESSAGE_STREAM_ACK, &header, sizeof(header), NULL);
	receiver->acknowledged = header.position;
}

bool stream_take_ack(struct stream_sender *sender, const struct stream_header *header)
{
	if (header->position > sender->ring.end)
		return false;
	sender->ring.start = max_u64(sender->ring.start, header->position);
	sender->sent = max_u64(sender->sent, header->position);
	return true;
}

bool stream_take_data(struct stream_receiver *receiver, const struct stream_header *header,
		      const struct message *data)
{
	if (header->position > receiver->ring.end)
		return false;

	const size_t known = min_u64(receiver->ring.end - header->position, data->len);
	if (known < data->len &&
	    (receiver->ended ||
	     !ring_append(&receiver->ring, data->bytes + known, data->len - known)))
		return false;
	receiver->ended |= header->is_last != 0;
	return true;
}

void stream_resume_sending(struct stream_sender *sender)
{
	sender->sent = sender->ring.start;
	sender->end_is_sent = false;
}

void stream_resume_receiving(struct stream_receiver *receiver)
{
	receiver->acknowledged = 0; /* the last acknowledgement may have been lost */
}
