#include "devices/vsock/vsock.h"

#include <linux/virtio_ids.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/metrics.h"
#include "devices/vsock/muxer.h"

#define BATCH_PACKETS 64

enum { RX, TX, EVENT, QUEUE_COUNT };

/*
 * A snapshot holds no connections, so the guest is told to drop its own. Until it has, it gets no
 * packets: a connection made in between would be dropped with the rest.
 */
enum reset_step { RESET_NONE, RESET_TO_POST, RESET_POSTED };

struct vsock {
	struct virtio_device dev;
	struct virtio_vsock_config config;
	uint8_t reset_step;
	uint16_t event_index_at_reset;
	struct vsock_mux mux;
};

static struct vsock *to_vsock(struct virtio_device *dev)
{
	return container_of(dev, struct vsock, dev);
}

/* The guest shows that it has handled the event by putting the buffer back. */
static void advance_reset(struct vsock *vsock)
{
	const struct virtio_vsock_event event = { .id = VIRTIO_VSOCK_EVENT_TRANSPORT_RESET };
	struct virtq *q = &vsock->dev.queues[EVENT];
	struct virtq_chain chain;

	if (vsock->reset_step == RESET_POSTED) {
		if (virtq_await_refill(q) != vsock->event_index_at_reset)
			vsock->reset_step = RESET_NONE;
	} else if (virtq_pop(q, &chain)) {
		if (!iov_write(&chain.writable, &event, sizeof(event))) {
			q->fault = "a buffer is too small for an event";
			return;
		}
		vsock->event_index_at_reset = virtq_await_refill(q);
		vsock->reset_step = RESET_POSTED;
		virtq_push(q, chain.head, sizeof(event));
	}
}

/* Each of these moves one packet, and returns whether to go on. */
static bool transmit(struct vsock *vsock, struct virtq_chain *chain)
{
	struct virtq *q = &vsock->dev.queues[TX];
	struct virtio_vsock_hdr packet;

	if (!vsock_mux_accepts_packets(&vsock->mux) || !virtq_pop(q, chain))
		return false;
	if (iov_read(&chain->readable, &packet, sizeof(packet)) &&
	    packet.len <= chain->readable.len && packet.dst_cid == VSOCK_HOST_CID &&
	    packet.src_cid == vsock->config.guest_cid) {
		metric_count(&metrics.vsock.tx_packets_count);
		metric_add(&metrics.vsock.tx_bytes_count, packet.len);
		iov_limit(&chain->readable, packet.len);
		vsock_mux_from_guest(&vsock->mux, &packet, &chain->readable);
	}
	virtq_push(q, chain->head, 0);
	return true;
}

static bool receive(struct vsock *vsock, struct virtq_chain *chain)
{
	struct virtq *q = &vsock->dev.queues[RX];
	struct virtio_vsock_hdr packet = {
		.src_cid = VSOCK_HOST_CID,
		.dst_cid = vsock->config.guest_cid,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
	};
	struct iovec storage[sizeof(packet)];

	if (vsock->reset_step != RESET_NONE || !vsock_mux_has_packet(&vsock->mux) ||
	    !virtq_pop(q, chain))
		return false;
	if (chain->writable.len <= sizeof(packet)) {
		q->fault = "a buffer is too small for a packet";
		return false;
	}

	struct iov_cursor header = iov_split(&chain->writable, sizeof(packet), storage);
	if (!vsock_mux_to_guest(&vsock->mux, &packet, &chain->writable) ||
	    !iov_write(&header, &packet, sizeof(packet))) {
		virtq_unpop(q, 1);
		return true;
	}
	metric_count(&metrics.vsock.rx_packets_count);
	metric_add(&metrics.vsock.rx_bytes_count, packet.len);
	virtq_push(q, chain->head, sizeof(packet) + packet.len);
	return true;
}

static void vsock_process(struct virtio_device *dev)
{
	struct vsock *vsock = to_vsock(dev);
	struct virtq_chain chain;
	int sent = 0, received = 0;

	if (vsock->reset_step != RESET_NONE)
		advance_reset(vsock);
	while (sent < BATCH_PACKETS && transmit(vsock, &chain))
		sent++;

	bool was_stalled = !vsock_mux_accepts_packets(&vsock->mux);
	while (received < BATCH_PACKETS && receive(vsock, &chain))
		received++;
	if (sent == BATCH_PACKETS || received == BATCH_PACKETS || (was_stalled && received))
		virtio_kick(dev);
}

static void on_host_activity(struct vsock_mux *mux)
{
	virtio_process(&container_of(mux, struct vsock, mux)->dev);
}

static int vsock_attach(struct virtio_device *dev, struct err *e)
{
	return vsock_mux_attach(&to_vsock(dev)->mux, dev->wiring.io_loop, dev->wiring.control_loop,
				e);
}

static void vsock_start(struct virtio_device *dev)
{
	vsock_mux_set_running(&to_vsock(dev)->mux, true);
}

static void vsock_stop(struct virtio_device *dev)
{
	struct vsock *vsock = to_vsock(dev);

	vsock_mux_set_running(&vsock->mux, false);
	vsock_mux_drop_all(&vsock->mux);
	vsock->reset_step = RESET_NONE;
}

static void vsock_visit(struct visitor *v, struct virtio_device *dev)
{
	struct vsock *vsock = to_vsock(dev);

	visit_u32(v, &vsock->mux.last_host_port);
	visit_u8(v, &vsock->reset_step);
	visit_u16(v, &vsock->event_index_at_reset);
	visit_require(v, vsock->reset_step <= RESET_POSTED, "vsock is in an unknown state");
}

static void vsock_forked(struct virtio_device *dev)
{
	struct vsock *vsock = to_vsock(dev);

	vsock_mux_drop_all(&vsock->mux);
	/* While an earlier reset is under way, the guest has made no connection since. */
	if (dev->started && vsock->reset_step == RESET_NONE)
		vsock->reset_step = RESET_TO_POST;
}

static void vsock_destroy(struct virtio_device *dev)
{
	vsock_mux_destroy(&to_vsock(dev)->mux);
	free(to_vsock(dev));
}

static const struct virtio_type vsock_type = {
	.id = VIRTIO_ID_VSOCK,
	.queue_count = QUEUE_COUNT,
	.process = vsock_process,
	.destroy = vsock_destroy,
	.attach = vsock_attach,
	.start = vsock_start,
	.stop = vsock_stop,
	.visit = vsock_visit,
	.forked = vsock_forked,
};

/* The old socket goes only once the new one exists, so that a failure changes nothing. */
static int listen_instead(const char *ref, const struct passed_fds *passed, struct vsock_mux *old,
			  struct err *e)
{
	if (old && old->path && strcmp(old->path, ref) == 0 && access(ref, F_OK) == 0)
		return fd_take(&old->listener.fd);

	int fd = file_ref_listen(ref, passed, e);
	if (fd >= 0 && old && old->path && strcmp(old->path, ref) != 0)
		unlink(old->path);
	return fd;
}

static int open_calls_socket(const char *ref, const struct passed_fds *passed, struct err *e)
{
	scoped_fd fd = file_ref_duplicate(ref, passed, e);

	if (fd >= 0 && unix_socket_type(fd) != SOCK_SEQPACKET)
		return fail(e, "use %s: not a Unix SOCK_SEQPACKET socket; pass one", ref);
	if (fd >= 0 && fd_set_nonblocking(fd) < 0)
		return fail_errno(e, "use %s", ref);
	return fd_take(&fd);
}

struct virtio_device *vsock_create(const struct vsock_config *config,
				   const struct passed_fds *passed, struct virtio_device *replaced,
				   struct err *e)
{
	const char *ref = config->uds_path;
	scoped_fd calls = config->calls_to ? open_calls_socket(config->calls_to, passed, e) : -1;

	if (config->calls_to && calls < 0) {
		(void)wrap(e, "vsock: calls_to");
		return NULL;
	}

	int fd = listen_instead(ref, passed, replaced ? &to_vsock(replaced)->mux : NULL, e);
	if (fd < 0) {
		(void)wrap(e, "vsock");
		return NULL;
	}

	struct vsock *vsock = xzalloc(sizeof(*vsock));
	virtio_init(&vsock->dev, &vsock_type, xstrdup("vsock"), 0);
	vsock_mux_init(&vsock->mux, fd, file_ref_is_passed(ref) ? NULL : ref, on_host_activity);
	vsock->mux.calls = fd_take(&calls);
	vsock->config.guest_cid = config->guest_cid;
	vsock->dev.config = &vsock->config;
	vsock->dev.config_size = sizeof(vsock->config);
	vsock->dev.kicks = &metrics.vsock.tx_queue_event_count;
	return &vsock->dev;
}
