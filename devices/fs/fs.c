/*
 * A request stays in the guest's memory until its reply is whole. The device remembers only which
 * chains it has taken, so it can send them again to another server, in this process or in a clone.
 */
#include "devices/fs/fs.h"

#include <linux/virtio_fs.h>
#include <string.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/log.h"
#include "base/net/fs_frame.h"

#define BATCH_REQUESTS 64
#define BATCH_READS 16

enum { HIGH_PRIORITY, REQUESTS, QUEUE_COUNT };

#define TAKEN_MAX (QUEUE_COUNT * VIRTQ_SIZE_MAX)

/* A frame on its way. @done counts its header too. */
struct transfer {
	struct fs_frame frame;
	size_t done;
};

struct fs {
	struct virtio_device dev;
	struct virtio_fs_config config;
	struct watch server;
	bool has_replies; /* so the socket is worth a read */

	/* The tags of the chains that have no reply yet, oldest first. */
	uint16_t taken[TAKEN_MAX];
	uint16_t taken_count, sent_count;
	struct transfer request, reply;
	/* The reply's chain is kept between its pieces. These are too large to clear at each call.
	 */
	bool has_room;
	struct virtq_chain room, chain;
	struct iovec iov[1 + VIRTQ_SIZE_MAX];
};

static struct fs *to_fs(struct virtio_device *dev)
{
	return container_of(dev, struct fs, dev);
}

static struct virtq *queue_of(struct fs *fs, uint16_t tag)
{
	return &fs->dev.queues[tag / VIRTQ_SIZE_MAX];
}

static bool reread(struct fs *fs, uint16_t tag, struct virtq_chain *chain)
{
	return virtq_reread(queue_of(fs, tag), tag % VIRTQ_SIZE_MAX, chain);
}

static size_t find(const struct fs *fs, uint32_t tag, size_t count)
{
	size_t at = 0;

	while (at < count && fs->taken[at] != tag)
		at++;
	return at;
}

static void set_sent_count(struct fs *fs, uint16_t count)
{
	fs->dev.requests_in_flight = fs->sent_count = count;
}

static void disconnect(struct fs *fs)
{
	watch_close(&fs->server);
	set_sent_count(fs, 0);
	fs->request.done = fs->reply.done = 0;
	fs->has_replies = fs->has_room = false;
}

static bool refuse_server(struct fs *fs, const char *why)
{
	log_warn("The file server was disconnected: %s", why);
	disconnect(fs);
	return false;
}

/* Each of the functions below returns whether to go on. */
static bool take_request(struct fs *fs, unsigned queue, struct virtq_chain *chain)
{
	struct virtq *q = &fs->dev.queues[queue];

	if (!virtq_pop(q, chain))
		return false;

	const uint16_t tag = queue * VIRTQ_SIZE_MAX + chain->head;
	if (find(fs, tag, fs->taken_count) < fs->taken_count) {
		q->fault = "a chain was offered again before it was used";
		return false;
	}
	fs->taken[fs->taken_count++] = tag;
	return true;
}

static bool send_request(struct fs *fs, struct virtq_chain *chain)
{
	const uint16_t tag = fs->taken[fs->sent_count];
	struct transfer *request = &fs->request;
	struct iovec *iov = fs->iov;

	if (!request->done)
		request->frame = (struct fs_frame){
			.tag = tag,
			.len = chain->readable.len,
			.reply_len = min_u64(chain->writable.len, FS_FRAME_MAX),
		};
	if (chain->readable.len > FS_FRAME_MAX || chain->readable.len != request->frame.len) {
		queue_of(fs, tag)->fault = "a request is too long, or has changed";
		return false;
	}
	iov[0] = (struct iovec){ &request->frame, sizeof(request->frame) };
	memcpy(iov + 1, chain->readable.iov, chain->readable.count * sizeof(*iov));

	struct iov_cursor rest = { .iov = iov,
				   .count = 1 + chain->readable.count,
				   .len = sizeof(request->frame) + chain->readable.len };
	iov_skip(&rest, request->done);

	/* A server that has gone may have left replies, so only a read ends the connection. */
	const ssize_t sent = writev(fs->server.fd, rest.iov, rest.count);
	if (sent != (ssize_t)rest.len) {
		request->done += sent > 0 ? sent : 0;
		watch_set(&fs->server, EPOLLIN | EPOLLOUT);
		return false;
	}
	request->done = 0;
	set_sent_count(fs, fs->sent_count + 1);
	return true;
}

static bool send_next(struct fs *fs, struct virtq_chain *chain)
{
	if (fs->sent_count < fs->taken_count)
		return reread(fs, fs->taken[fs->sent_count], chain) && send_request(fs, chain);
	if (take_request(fs, REQUESTS, chain) || take_request(fs, HIGH_PRIORITY, chain))
		return send_request(fs, chain);
	watch_set(&fs->server, EPOLLIN);
	return false;
}

/* Leaves in fs->room the part of the guest's buffers that the reply has still to fill. */
static bool find_room(struct fs *fs)
{
	const struct fs_frame *frame = &fs->reply.frame;
	struct virtq_chain *chain = &fs->room;

	if (fs->has_room)
		return true;
	if (find(fs, frame->tag, fs->sent_count) == fs->sent_count)
		return refuse_server(fs, "it sent a reply that fits no request");
	if (!reread(fs, frame->tag, chain))
		return false;
	if (!range_fits(frame->offset, frame->len, chain->writable.len) ||
	    (frame->reply_len != FS_FRAME_MORE && frame->reply_len > chain->writable.len)) {
		queue_of(fs, frame->tag)->fault = "a reply does not fit its buffers";
		return false;
	}
	iov_skip(&chain->writable, frame->offset);
	iov_limit(&chain->writable, frame->len);
	iov_skip(&chain->writable, fs->reply.done - sizeof(*frame));
	fs->has_room = true;
	return true;
}

static void finish_if_whole(struct fs *fs)
{
	const struct fs_frame *frame = &fs->reply.frame;

	if (fs->reply.done < sizeof(*frame) + frame->len)
		return;
	fs->reply.done = 0;
	fs->has_room = false;
	if (frame->reply_len == FS_FRAME_MORE)
		return;

	const size_t at = find(fs, frame->tag, fs->sent_count);
	virtq_push(queue_of(fs, frame->tag), frame->tag % VIRTQ_SIZE_MAX, frame->reply_len);
	memmove(&fs->taken[at], &fs->taken[at + 1], (--fs->taken_count - at) * sizeof(*fs->taken));
	set_sent_count(fs, fs->sent_count - 1);
}

static bool deliver(struct fs *fs, const uint8_t *bytes, size_t len)
{
	struct transfer *reply = &fs->reply;
	struct iov_cursor *room = &fs->room.writable;

	for (const uint8_t *end = bytes + len; bytes < end; finish_if_whole(fs)) {
		if (reply->done < sizeof(reply->frame)) {
			len = min_u64(sizeof(reply->frame) - reply->done, end - bytes);
			memcpy((char *)&reply->frame + reply->done, bytes, len);
			reply->done += len;
			bytes += len;
		}
		if (reply->done < sizeof(reply->frame))
			break;
		if (!find_room(fs))
			return false;
		len = min_u64(room->len, end - bytes);
		(void)!iov_write(room, bytes, len);
		reply->done += len;
		bytes += len;
	}
	return true;
}

/* Short replies come whole with their headers. The rest of a long one goes straight to the guest.
 */
static bool receive(struct fs *fs)
{
	struct iov_cursor *room = &fs->room.writable;
	const bool is_direct = fs->reply.done >= sizeof(fs->reply.frame);
	uint8_t start[256];

	if (is_direct && !find_room(fs))
		return false;

	const ssize_t got = is_direct ? readv(fs->server.fd, room->iov, room->count) :
					read(fs->server.fd, start, sizeof(start));
	if (got < 0 && errno == EAGAIN)
		return false;
	if (got <= 0) {
		disconnect(fs);
		return false;
	}
	if (!is_direct)
		return deliver(fs, start, got) && got == sizeof(start);
	fs->reply.done += got;
	iov_skip(room, got);
	finish_if_whole(fs);
	return !fs->has_room;
}

static void fs_process(struct virtio_device *dev)
{
	struct fs *fs = to_fs(dev);
	int count = 0;

	while (fs->has_replies && count < BATCH_READS && receive(fs))
		count++;
	fs->has_replies = false;
	for (count = 0; fs->server.fd >= 0 && count < BATCH_REQUESTS && send_next(fs, &fs->chain);)
		count++;
	if (count == BATCH_REQUESTS)
		virtio_kick(dev);
}

/* Takes the replies that have arrived. A server may keep a request for any time. */
static void fs_drain(struct virtio_device *dev)
{
	struct fs *fs = to_fs(dev);

	while (fs->sent_count && receive(fs))
		continue;
	fs->has_room = false; /* so that its pages are marked as dirty once more */
}

static void on_server(struct watch *watch, uint32_t events)
{
	struct fs *fs = container_of(watch, struct fs, server);

	fs->has_replies = events & ~EPOLLOUT;
	virtio_process(&fs->dev);
	if (fs->has_replies) /* the driver is not ready, and so has asked for nothing */
		disconnect(fs);
}

/* The server's replies would otherwise reach buffers that the driver has taken back. */
static void fs_stop(struct virtio_device *dev)
{
	disconnect(to_fs(dev));
	to_fs(dev)->taken_count = 0;
}

static void fs_visit(struct visitor *v, struct virtio_device *dev)
{
	struct fs *fs = to_fs(dev);
	uint16_t count = fs->taken_count;

	visit_u16(v, &count);
	visit_require(v, count <= TAKEN_MAX, "virtio-fs has too many requests");
	for (size_t i = 0; i < count && !v->failed; i++) {
		visit_u16(v, &fs->taken[i]);
		visit_require(v, fs->taken[i] < TAKEN_MAX && find(fs, fs->taken[i], i) == i,
			      "virtio-fs has an impossible request");
	}
	if (!v->failed)
		fs->taken_count = count;
}

static void fs_destroy(struct virtio_device *dev)
{
	disconnect(to_fs(dev));
	free(to_fs(dev));
}

static const struct virtio_type fs_type = {
	.id = VIRTIO_ID_FS,
	.queue_count = QUEUE_COUNT,
	.process = fs_process,
	.destroy = fs_destroy,
	.stop = fs_stop,
	.drain = fs_drain,
	.visit = fs_visit,
};

struct virtio_device *fs_create(const struct fs_config *config)
{
	struct fs *fs = xzalloc(sizeof(*fs));

	virtio_init(&fs->dev, &fs_type, xstrdup("virtio-fs"), 0);
	memcpy(fs->config.tag, config->tag, strnlen(config->tag, sizeof(fs->config.tag)));
	fs->config.num_request_queues = 1;
	fs->dev.config = &fs->config;
	fs->dev.config_size = sizeof(fs->config);
	fs->server.fd = -1;
	return &fs->dev;
}

int fs_connect(struct virtio_device *dev, const char *ref, const struct passed_fds *passed,
	       struct err *e)
{
	scoped_fd fd = file_ref_duplicate(ref, passed, e);
	struct fs *fs = to_fs(dev);

	if (fd < 0)
		return -1;
	if (fd_set_nonblocking(fd) < 0)
		return fail_errno(e, "use %s", ref);
	virtio_drain(dev);
	disconnect(fs);
	fs->server = watch_make(dev->wiring.io_loop, fd_take(&fd), on_server);
	if (watch_set(&fs->server, EPOLLIN) < 0) {
		disconnect(fs);
		return fail_errno(e, "watch %s", ref);
	}
	virtio_kick(dev);
	return 0;
}
