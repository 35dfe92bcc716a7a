#include "tests/fuzz/files/guest.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include "base/net/fs_frame.h"
#include "fs/nodes.h"
#include "tests/fuzz/files/process.h"
#include "tests/fuzz/files/replies.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"

#define CALLS_MAX 256

/* A tag is an index, and is never used twice, so that a second reply shows. */
static struct pending {
	bool is_waiting;
	struct call call;
	uint8_t *reply;
} calls[CALLS_MAX];
static size_t call_count;
static int socket_fd = -1;
static bool is_cut_off;
static struct buffer input, output;

static void forget(struct pending *pending)
{
	buffer_free(&pending->call.body);
	free(pending->reply);
	*pending = (struct pending){ 0 };
}

void guest_end(void)
{
	while (call_count)
		forget(&calls[--call_count]);
}

int guest_connect(void)
{
	int pair[2];

	require_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
	socket_fd = pair[0];
	is_cut_off = false;
	return pair[1];
}

void guest_disconnect(void)
{
	fd_drop(&socket_fd);
	buffer_free(&input);
	buffer_free(&output);
}

static void flush(void)
{
	const ssize_t sent = output.len ? send(socket_fd, output.bytes, output.len, 0) : 0;

	if (sent > 0)
		buffer_consume(&output, sent);
}

static void send_call(uint32_t tag)
{
	const struct call *call = &calls[tag].call;
	const size_t len = sizeof(call->header) + call->body.len;
	const struct fs_frame frame = { .tag = tag,
					.len = len - min_u64(call->missing, len),
					.reply_len = call->room };

	buffer_append(&output, &frame, sizeof(frame));
	buffer_append(&output, &call->header, sizeof(call->header));
	if (call->body.len)
		buffer_append(&output, call->body.bytes, call->body.len);
	output.len -= len - frame.len;
	flush();
}

void guest_send_again(void)
{
	for (uint32_t tag = 0; tag < call_count; tag++) {
		if (calls[tag].is_waiting)
			send_call(tag);
	}
}

void guest_send(const struct call *call)
{
	struct pending pending = { .is_waiting = true, .call = *call };

	if (call_count == CALLS_MAX) {
		forget(&pending);
		return;
	}
	calls[call_count] = pending;
	send_call(call_count++);
}

void guest_send_oversized_frame(void)
{
	buffer_append(&output, &(struct fs_frame){ .len = FS_FRAME_MAX + 1 },
		      sizeof(struct fs_frame));
	flush();
	is_cut_off = true;
}

static void take_frame(const struct fs_frame *frame, const uint8_t *bytes)
{
	require(frame->tag < call_count && calls[frame->tag].is_waiting);

	struct pending *pending = &calls[frame->tag];
	require(range_fits(frame->offset, frame->len, pending->call.room));
	require_no_secret(bytes, frame->len);
	pending->reply = pending->reply ?: xzalloc(pending->call.room + 1);
	memcpy(pending->reply + frame->offset, bytes, frame->len);
	if (frame->reply_len == FS_FRAME_MORE)
		return;
	require(frame->reply_len <= pending->call.room);
	check_reply(&pending->call, pending->reply, frame->reply_len);
	forget(pending);
}

void guest_receive(void)
{
	struct fs_frame frame;

	for (ssize_t got = ROOM_MAX; got == ROOM_MAX; input.len += got > 0 ? got : 0)
		got = recv(socket_fd, buffer_reserve(&input, ROOM_MAX), ROOM_MAX, 0);
	for (; input.len >= sizeof(frame); buffer_consume(&input, sizeof(frame) + frame.len)) {
		memcpy(&frame, input.bytes, sizeof(frame));
		require(frame.len <= ROOM_MAX);
		if (input.len < sizeof(frame) + frame.len)
			break;
		take_frame(&frame, input.bytes + sizeof(frame));
	}
	flush();
}

void guest_require_replies(void)
{
	for (size_t tag = 0; tag < call_count && !is_cut_off; tag++) {
		const struct fuse_in_header *header = &calls[tag].call.header;

		require(!calls[tag].is_waiting || header->opcode == FUSE_SETLK ||
			header->opcode == FUSE_SETLKW ||
			(header->opcode == FUSE_READ && header->nodeid == NODE_CHANGES));
	}
}

/* The server's socket would block, so the guest reads whenever that is full. */
static bool should_retry(int fd, ssize_t result)
{
	if (fd != server.requests_fd || result >= 0 || errno != EAGAIN)
		return false;
	guest_receive();
	return true;
}

WRAP(ssize_t, writev, int fd, const struct iovec *iov, int count)
{
	ssize_t result = -1;

	while (!process_is_killed() && should_retry(fd, result = REAL(writev)(fd, iov, count)))
		continue;
	return result;
}

WRAP(ssize_t, sendfile, int to, int from, off_t *offset, size_t len)
{
	ssize_t result = -1;

	while (!process_is_killed() &&
	       should_retry(to, result = REAL(sendfile)(to, from, offset, len)))
		continue;
	return result;
}
