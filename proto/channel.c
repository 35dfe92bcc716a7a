#include "proto/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#define READ_SIZE (64 * KiB)

void channel_clear(struct channel *channel)
{
	buffer_free(&channel->input);
	buffer_free(&channel->output);
	channel->input_used = 0;
}

void channel_send(struct channel *channel, uint32_t type, const void *fixed, size_t len,
		  const struct iov_cursor *rest)
{
	const struct message_header header = { .type = type, .len = len + (rest ? rest->len : 0) };

	buffer_append(&channel->output, &header, sizeof(header));
	buffer_append(&channel->output, fixed, len);
	for (int i = 0; rest && i < rest->count; i++)
		buffer_append(&channel->output, rest->iov[i].iov_base, rest->iov[i].iov_len);
}

bool channel_flush(struct channel *channel, int fd)
{
	if (channel->output.len == 0)
		return true;

	ssize_t sent = send(fd, channel->output.bytes, channel->output.len, MSG_NOSIGNAL);
	if (sent > 0)
		buffer_consume(&channel->output, sent);
	return sent >= 0 || errno == EAGAIN;
}

bool channel_receive(struct channel *channel, int fd)
{
	if (channel->input_used)
		buffer_consume(&channel->input, channel->input_used);
	channel->input_used = 0;

	ssize_t got = recv(fd, buffer_reserve(&channel->input, READ_SIZE), READ_SIZE, 0);
	if (got > 0)
		channel->input.len += got;
	return got > 0 || (got < 0 && errno == EAGAIN);
}

int channel_next(struct channel *channel, struct message *message)
{
	struct message_header header;

	if (channel->input.len - channel->input_used < sizeof(header))
		return 0;
	*message = (struct message){ .bytes = channel->input.bytes + channel->input_used,
				     .len = channel->input.len - channel->input_used };
	if (!message_take(message, &header, sizeof(header)) || header.len > channel->message_max)
		return -1;
	if (header.len > message->len)
		return 0;
	message->type = header.type;
	message->len = header.len;
	channel->input_used += sizeof(header) + header.len;
	return 1;
}

bool message_take(struct message *message, void *to, size_t len)
{
	if (len > message->len)
		return false;
	memcpy(to, message->bytes, len);
	message->bytes += len;
	message->len -= len;
	return true;
}

const char *message_take_text(struct message *message)
{
	const char *text = (const char *)message->bytes;
	const size_t len = message->len ? strnlen(text, message->len) : 0;

	if (len == message->len)
		return NULL;
	message->bytes += len + 1;
	message->len -= len + 1;
	return text;
}
