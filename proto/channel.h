/* Typed, length-prefixed messages over a non-blocking stream socket. */
#pragma once

#include "base/buffer.h"
#include "base/iov.h"

struct message_header {
	uint32_t type;
	uint32_t len; /* of what follows */
};

struct message {
	uint32_t type;
	const uint8_t *bytes; /* valid until the next channel_receive() */
	size_t len;
};

struct channel {
	struct buffer input, output;
	size_t input_used;
	size_t message_max;
};

/* Empties the channel, for reuse or for good. */
void channel_clear(struct channel *channel);

/* Queues a message: a fixed part, then whatever @rest holds. */
void channel_send(struct channel *channel, uint32_t type, const void *fixed, size_t len,
		  const struct iov_cursor *rest);

/* One write or read. These return false once the connection is lost. */
must_check bool channel_flush(struct channel *channel, int fd);
must_check bool channel_receive(struct channel *channel, int fd);

/* Returns 1 with the next message, 0 if it has not all arrived, and -1 if it is too long. */
int channel_next(struct channel *channel, struct message *message);

/* Copies the next @len bytes out of a message, unless it has fewer. */
must_check bool message_take(struct message *message, void *to, size_t len);
/* Returns a message's next NUL-terminated string, or NULL if there is none. */
const char *message_take_text(struct message *message);
