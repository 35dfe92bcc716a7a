#include "guest/ssh/sftp_packet.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"

int sftp_receive(struct sftp_reader *packet, struct err *e)
{
	static uint8_t bytes[SFTP_PACKET_MAX];
	uint32_t len;

	if (fread(&len, sizeof(len), 1, stdin) != 1)
		return 0;
	len = be32toh(len);
	if (len > sizeof(bytes))
		return fail(e, "read an SFTP packet: it is over %" PRIu64 " KiB; send less at once",
			    SFTP_PACKET_MAX / KiB);
	*packet = (struct sftp_reader){ .rest = { .bytes = bytes, .len = len } };
	return fread(bytes, 1, len, stdin) == len;
}

static struct sftp_bytes take(struct sftp_reader *packet, size_t len)
{
	packet->is_malformed |= len > packet->rest.len;

	const struct sftp_bytes taken = { .bytes = packet->rest.bytes,
					  .len = packet->is_malformed ? 0 : len };
	packet->rest.bytes += taken.len;
	packet->rest.len -= taken.len;
	return taken;
}

uint64_t sftp_take_number(struct sftp_reader *packet, size_t size)
{
	const struct sftp_bytes taken = take(packet, size);
	uint64_t number = 0;

	for (size_t i = 0; i < taken.len; i++)
		number = number << 8 | taken.bytes[i];
	return number;
}

struct sftp_bytes sftp_take_bytes(struct sftp_reader *packet)
{
	return take(packet, sftp_take_number(packet, 4));
}

char *sftp_take_text(struct sftp_reader *packet)
{
	const struct sftp_bytes text = sftp_take_bytes(packet);

	packet->is_malformed |= memchr(text.bytes, '\0', text.len) != NULL;
	return xasprintf("%.*s", (int)text.len, text.bytes);
}

/* Attributes end every request that has them, so their extensions can stay unread. */
struct sftp_attrs sftp_take_attrs(struct sftp_reader *packet)
{
	struct sftp_attrs attrs = { .flags = sftp_take_number(packet, 4) };

	if (attrs.flags & SFTP_HAS_SIZE)
		attrs.size = sftp_take_number(packet, 8);
	if (attrs.flags & SFTP_HAS_OWNER) {
		attrs.uid = sftp_take_number(packet, 4);
		attrs.gid = sftp_take_number(packet, 4);
	}
	if (attrs.flags & SFTP_HAS_MODE)
		attrs.mode = sftp_take_number(packet, 4) & ALLPERMS;
	if (attrs.flags & SFTP_HAS_TIMES) {
		attrs.atime = sftp_take_number(packet, 4);
		attrs.mtime = sftp_take_number(packet, 4);
	}
	return attrs;
}

void sftp_begin(struct buffer *reply, enum sftp_type type, uint32_t id)
{
	reply->len = 0;
	sftp_put_number(reply, 0, 4); /* for the length */
	sftp_put_number(reply, type, 1);
	sftp_put_number(reply, id, 4);
}

void sftp_put_number(struct buffer *reply, uint64_t number, size_t size)
{
	while (size--)
		buffer_append_u8(reply, number >> 8 * size);
}

void sftp_put_bytes(struct buffer *reply, const void *bytes, size_t len)
{
	sftp_put_number(reply, len, 4);
	buffer_append(reply, bytes, len);
}

void sftp_put_text(struct buffer *reply, const char *text)
{
	sftp_put_bytes(reply, text, strlen(text));
}

void sftp_put_attrs(struct buffer *reply, const struct stat *st)
{
	const uint32_t all = SFTP_HAS_SIZE | SFTP_HAS_OWNER | SFTP_HAS_MODE | SFTP_HAS_TIMES;

	sftp_put_number(reply, st ? all : 0, 4);
	if (!st)
		return;
	sftp_put_number(reply, st->st_size, 8);
	sftp_put_number(reply, st->st_uid, 4);
	sftp_put_number(reply, st->st_gid, 4);
	sftp_put_number(reply, st->st_mode, 4);
	sftp_put_number(reply, st->st_atime, 4);
	sftp_put_number(reply, st->st_mtime, 4);
}

int sftp_send(struct buffer *reply, struct err *e)
{
	const uint32_t len = htobe32(reply->len - sizeof(len));

	memcpy(reply->bytes, &len, sizeof(len));
	if (write_all(STDOUT_FILENO, reply->bytes, reply->len) < 0)
		return fail_errno(e, "send an SFTP reply");
	return 0;
}
