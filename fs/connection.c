#include "fs/connection.h"

#include <string.h>
#include <sys/sendfile.h>

#include "base/buffer.h"
#include "base/iov.h"
#include "base/net/fs_frame.h"
#include "fs/changes.h"

#define READ_SIZE (64 * KiB)

static struct watch monitor;
static struct buffer input;

/* The guest has reset its device, or has ended. Only the keeper has more to say. */
static void disconnect(void)
{
	watch_set(&monitor, 0);
	input.len = 0;
}

static void send_all(struct iovec *iov, int count)
{
	struct iov_cursor rest = { .iov = iov, .count = count };

	for (int i = 0; i < count; i++)
		rest.len += iov[i].iov_len;
	while (rest.len && monitor.events) {
		const ssize_t sent = writev(monitor.fd, rest.iov, rest.count);

		if (sent < 0)
			watch_set(&monitor, 0);
		else
			iov_skip(&rest, sent);
	}
}

/* The reply has @len bytes after its header, of which the first @sent_len are in @bytes. */
static void send_last_frame(const struct reply_address *address, int error, size_t len,
			    const void *bytes, size_t sent_len)
{
	struct {
		struct fs_frame frame;
		struct fuse_out_header header;
	} start = {
		.frame = { .tag = address->tag },
		.header = { .len = sizeof(start.header) + len,
			    .error = error,
			    .unique = address->unique },
	};
	struct iovec iov[] = { { &start, sizeof(start.frame) }, { (void *)bytes, sent_len } };

	if (address->room >= sizeof(start.header)) {
		start.frame.len = sizeof(start.header) + sent_len;
		start.frame.reply_len = start.header.len;
		iov[0].iov_len = sizeof(start);
	}
	send_all(iov, sent_len ? 2 : 1);
}

void connection_reply(const struct reply_address *address, int result, const void *bytes)
{
	if (result >= 0 && sizeof(struct fuse_out_header) + result > address->room)
		result = -EINVAL;
	if (result < 0)
		send_last_frame(address, result, 0, NULL, 0);
	else
		send_last_frame(address, 0, result, bytes, result);
}

static void send_zeros(size_t len)
{
	static const uint8_t zeros[4 * KiB];

	for (size_t part; (part = min_u64(len, sizeof(zeros))); len -= part)
		send_all(&(struct iovec){ (void *)zeros, part }, 1);
}

void connection_reply_file(const struct reply_address *address, int fd, uint64_t offset, size_t len)
{
	struct fs_frame frame = { .tag = address->tag,
				  .len = len,
				  .offset = sizeof(struct fuse_out_header),
				  .reply_len = FS_FRAME_MORE };
	size_t done = 0;
	int sent = 0;

	send_all(&(struct iovec){ &frame, sizeof(frame) }, 1);
	for (off_t at = (off_t)offset; done < len; done += sent) {
		sent = checked(sendfile(monitor.fd, fd, &at, len - done));
		if (sent <= 0)
			break;
	}
	send_zeros(len - done);
	send_last_frame(address, sent < 0 ? sent : 0, sent < 0 ? 0 : done, NULL, 0);
}

/* Returns how many more bytes the frame that is left over needs. */
static size_t handle_frames(void)
{
	struct fs_frame frame;
	size_t at = 0, missing = 0;

	while (input.len - at >= sizeof(frame)) {
		memcpy(&frame, input.bytes + at, sizeof(frame));
		if (frame.len > FS_FRAME_MAX) {
			disconnect();
			return 0;
		}
		if (frame.len > input.len - at - sizeof(frame)) {
			missing = frame.len - (input.len - at - sizeof(frame));
			break;
		}
		request_handle(frame.tag, min_u64(frame.reply_len, FS_FRAME_MAX),
			       input.bytes + at + sizeof(frame), frame.len);
		at += sizeof(frame) + frame.len;
	}
	buffer_consume(&input, at);
	return missing;
}

static void on_input(struct watch *watch, uint32_t events)
{
	static size_t missing;
	const size_t size = input.len ? max_u64(missing, READ_SIZE) : READ_SIZE;
	const ssize_t got = read(watch->fd, buffer_reserve(&input, size), size);

	if (got <= 0) {
		disconnect();
		return;
	}
	input.len += got;
	missing = handle_frames();
	changes_note_request();
}

int connection_open(struct err *e)
{
	monitor = watch_make(&server.loop, server.requests_fd, on_input);
	return watch_set(&monitor, EPOLLIN) < 0 ? fail_errno(e, "watch the monitor") : 0;
}

void connection_close(void)
{
	disconnect();
	buffer_free(&input);
}
