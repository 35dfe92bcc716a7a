#include "devices/net/net.h"

#include <linux/virtio_ids.h>
#include <linux/virtio_net.h>
#include <string.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/log.h"
#include "devices/net/mmds_netstack.h"
#include "devices/net/tap.h"
#include "devices/rate_limiter.h"

#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)
#define FRAME_MAX 65566 /* the header, Ethernet's with a VLAN tag, and the largest IP packet */
#define BATCH_FRAMES 64

#define FEATURES                                                                              \
	(BIT(VIRTIO_NET_F_CSUM) | BIT(VIRTIO_NET_F_HOST_TSO4) | BIT(VIRTIO_NET_F_HOST_TSO6) | \
	 BIT(VIRTIO_NET_F_HOST_UFO) | BIT(VIRTIO_NET_F_GUEST_CSUM) |                          \
	 BIT(VIRTIO_NET_F_GUEST_TSO4) | BIT(VIRTIO_NET_F_GUEST_TSO6) |                        \
	 BIT(VIRTIO_NET_F_GUEST_UFO) | BIT(VIRTIO_NET_F_MRG_RXBUF))

enum { RX, TX, QUEUE_COUNT };

struct net {
	struct virtio_device dev;
	struct virtio_net_config config;
	char *tap_name;
	struct watch tap;
	bool tap_is_readable, tap_is_gone;
	struct limiter limiters[QUEUE_COUNT];
	unsigned frames_sent; /* in this batch */
	struct net_metrics metrics;
	struct mmds_netstack *mmds; /* NULL unless this card reaches the metadata service */

	/* A frame that waits for the guest's buffers. A snapshot drops it, as a wire might. */
	size_t frame_len;
	uint8_t *frame;
};

static struct net *to_net(struct virtio_device *dev)
{
	return container_of(dev, struct net, dev);
}

/* Where a frame goes is decided on a copy of its head, and that copy is what is sent. */
static void send_frame(struct net *net, struct iov_cursor *frame)
{
	const size_t len = frame->len;
	uint8_t head[HEADER_SIZE + MMDS_HEAD_SIZE] = { 0 };
	struct iovec iov[1 + VIRTQ_SIZE_MAX];

	iov[0] = (struct iovec){ head, min_u64(len, sizeof(head)) };
	if (!iov_read(frame, head, iov[0].iov_len))
		return;
	if (net->mmds && mmds_netstack_from_guest(net->mmds, head + HEADER_SIZE, frame)) {
		net->frames_sent = BATCH_FRAMES; /* an answer can cost as much as the whole store */
		return;
	}
	if ((net->dev.offered_features & BIT(VIRTIO_NET_F_MAC)) &&
	    memcmp(head + HEADER_SIZE + ETH_ALEN, net->config.mac, ETH_ALEN) != 0)
		metric_count(&net->metrics.tx_spoofed_mac_count);
	memcpy(iov + 1, frame->iov, frame->count * sizeof(*iov));
	limiter_charge(&net->limiters[TX], len);

	const uint64_t start = metric_clock();
	if (writev(net->tap.fd, iov, 1 + frame->count) < 0) {
		log_warn("%s: send on %s: %s", net->dev.name, net->tap_name,
			 errno == EIO ? "the device is down; bring it up" : strerrordesc_np(errno));
		metric_count(&net->metrics.tap_write_fails);
		return;
	}
	metric_add_duration(&net->metrics.tap_write_agg, start);
	metric_count(&net->metrics.tx_count);
	metric_count(&net->metrics.tx_packets_count);
	metric_add(&net->metrics.tx_bytes_count, len);
}

/* Each of these moves one frame, and returns whether to go on. */
static bool transmit(struct net *net, struct virtq_chain *chain)
{
	struct virtq *q = &net->dev.queues[TX];
	struct iov_cursor *frame = &chain->readable;

	if (!limiter_is_open(&net->limiters[TX]) || !virtq_pop(q, chain))
		return false;
	if (frame->len >= HEADER_SIZE && frame->len <= FRAME_MAX) {
		send_frame(net, frame);
	} else {
		log_warn("%s: dropped a frame of %zu bytes", net->dev.name, frame->len);
		metric_count(&net->metrics.tx_malformed_frames);
	}
	virtq_push(q, chain->head, 0);
	return true;
}

static bool fetch_metadata_frame(struct net *net)
{
	const size_t len = net->mmds ? mmds_netstack_to_guest(net->mmds, net->frame + HEADER_SIZE) :
				       0;

	if (!len)
		return false;
	memset(net->frame, 0, HEADER_SIZE);
	net->frame_len = HEADER_SIZE + len;
	return true;
}

static bool read_frame(struct net *net)
{
	if (!net->tap_is_readable || !limiter_is_open(&net->limiters[RX]))
		return false;

	ssize_t len = read(net->tap.fd, net->frame, FRAME_MAX);
	if (len >= (ssize_t)HEADER_SIZE) {
		net->frame_len = min_u64(len, FRAME_MAX);
		limiter_charge(&net->limiters[RX], net->frame_len);
		return true;
	}
	if (len < 0 && errno != EAGAIN)
		metric_count(&net->metrics.tap_read_fails);
	if (len < 0 && errno == EBADFD) {
		log_warn("%s: %s has been deleted", net->dev.name, net->tap_name);
		net->tap_is_gone = true;
	}
	net->tap_is_readable = false;
	return false;
}

/* Spreads the frame over as many chains as it takes. The guest gets all of them or none. */
static bool deliver_frame(struct net *net, struct virtq_chain *chain)
{
	struct virtq *q = &net->dev.queues[RX];
	const size_t chains_max = net->dev.features & BIT(VIRTIO_NET_F_MRG_RXBUF) ? q->size : 1;
	struct virtio_net_hdr_v1 header;
	struct iovec storage[HEADER_SIZE];
	struct iov_cursor header_space = { 0 };
	uint16_t count = 0;
	size_t done = 0;

	for (; done < net->frame_len && count < chains_max && virtq_pop(q, chain); count++) {
		const size_t len = min_u64(chain->writable.len, net->frame_len - done);
		const size_t skipped = count == 0 ? HEADER_SIZE : 0;

		if (len < skipped) {
			q->fault = "a buffer is too small for a header";
			return false;
		}
		if (skipped)
			header_space = iov_split(&chain->writable, skipped, storage);
		if (iov_write(&chain->writable, net->frame + done + skipped, len - skipped))
			virtq_stage(q, count, chain->head, len);
		done += len;
	}

	memcpy(&header, net->frame, sizeof(header));
	header.num_buffers = count;
	if (done == net->frame_len && iov_write(&header_space, &header, sizeof(header))) {
		virtq_publish(q, count);
		metric_count(&net->metrics.rx_count);
		metric_count(&net->metrics.rx_packets_count);
		metric_add(&net->metrics.rx_bytes_count, done);
	} else {
		virtq_unpop(q, count);
		metric_count(count < chains_max ? &net->metrics.no_rx_avail_buffer :
						  &net->metrics.rx_fails);
		if (count < chains_max)
			return false;
		log_warn("%s: dropped a frame of %zu bytes, which the guest's buffers cannot hold",
			 net->dev.name, net->frame_len);
	}
	net->frame_len = 0;
	return true;
}

static bool receive(struct net *net, struct virtq_chain *chain)
{
	return (net->frame_len || fetch_metadata_frame(net) || read_frame(net)) &&
	       deliver_frame(net, chain);
}

static void net_process(struct virtio_device *dev)
{
	struct net *net = to_net(dev);
	struct virtq_chain chain;
	int received = 0;

	net->frames_sent = 0;
	while (net->frames_sent < BATCH_FRAMES && transmit(net, &chain))
		net->frames_sent++;
	while (received < BATCH_FRAMES && receive(net, &chain))
		received++;
	if (net->frames_sent >= BATCH_FRAMES || received == BATCH_FRAMES)
		virtio_kick(dev);
	/* Frames that wait are let through by a kick: new buffers, or the limiter's timer. */
	watch_set(&net->tap, net->tap_is_readable || net->tap_is_gone ? 0 : EPOLLIN);
}

static void on_tap(struct watch *watch, uint32_t events)
{
	struct net *net = container_of(watch, struct net, tap);

	metric_count(&net->metrics.rx_tap_event_count);
	net->tap_is_readable = true;
	virtio_process(&net->dev);
}

static int net_attach(struct virtio_device *dev, struct err *e)
{
	struct net *net = to_net(dev);

	net->tap = watch_make(dev->wiring.io_loop, net->tap.fd, on_tap);
	if (limiter_attach(&net->limiters[RX], dev->wiring.io_loop, dev->wiring.kick_fd, e) < 0)
		return -1;
	return limiter_attach(&net->limiters[TX], dev->wiring.io_loop, dev->wiring.kick_fd, e);
}

static void net_start(struct virtio_device *dev)
{
	struct net *net = to_net(dev);

	if (tap_set_offloads(net->tap.fd, dev->features) < 0)
		log_warn("%s: set the offloads of %s: %s", dev->name, net->tap_name,
			 strerrordesc_np(errno));
}

static void net_stop(struct virtio_device *dev)
{
	struct net *net = to_net(dev);

	watch_set(&net->tap, 0);
	net->frame_len = 0;
	if (net->mmds)
		mmds_netstack_reset(net->mmds);
}

static void net_visit(struct visitor *v, struct virtio_device *dev)
{
	for (int i = 0; i < QUEUE_COUNT; i++)
		limiter_visit(v, &to_net(dev)->limiters[i]);
}

static void net_destroy(struct virtio_device *dev)
{
	struct net *net = to_net(dev);

	for (int i = 0; i < QUEUE_COUNT; i++)
		limiter_destroy(&net->limiters[i]);
	mmds_netstack_destroy(net->mmds);
	watch_close(&net->tap);
	free(net->tap_name);
	free(net->frame);
	free(net);
}

static const struct virtio_type net_type = {
	.id = VIRTIO_ID_NET,
	.queue_count = QUEUE_COUNT,
	.process = net_process,
	.destroy = net_destroy,
	.attach = net_attach,
	.start = net_start,
	.stop = net_stop,
	.visit = net_visit,
};

static int open_tap(const char *ref, const struct passed_fds *passed, struct net *old,
		    struct err *e)
{
	if (old && !file_ref_is_passed(ref) && strcmp(old->tap_name, ref) == 0)
		return fd_take(&old->tap.fd);
	return tap_open(ref, passed, e);
}

struct virtio_device *net_create(const struct net_config *config, const struct passed_fds *passed,
				 struct virtio_device *replaced, struct err *e)
{
	int fd = open_tap(config->host_dev_name, passed, replaced ? to_net(replaced) : NULL, e);

	if (fd < 0) {
		(void)wrap(e, "interface '%s'", config->iface_id);
		return NULL;
	}

	struct net *net = xzalloc(sizeof(*net));
	const bool has_mac = config->guest_mac && parse_mac(config->guest_mac, net->config.mac);

	virtio_init(&net->dev, &net_type, xasprintf("interface '%s'", config->iface_id),
		    FEATURES | (has_mac ? BIT(VIRTIO_NET_F_MAC) : 0) |
			    (config->mtu ? BIT(VIRTIO_NET_F_MTU) : 0));
	limiter_init(&net->limiters[RX], config->rx_rate_limiter);
	limiter_init(&net->limiters[TX], config->tx_rate_limiter);
	net->limiters[RX].throttled = &net->metrics.rx_rate_limiter_throttled;
	net->limiters[RX].released = &net->metrics.rx_event_rate_limiter_count;
	net->limiters[TX].throttled = &net->metrics.tx_rate_limiter_throttled;
	net->limiters[TX].released = &net->metrics.tx_rate_limiter_event_count;
	net->dev.metrics = (struct metric *)&net->metrics;
	net->dev.kicks = &net->metrics.tx_queue_event_count;
	net->tap.fd = fd;
	net->tap_name = xstrdup(config->host_dev_name);
	net->frame = xrealloc(NULL, FRAME_MAX);
	net->config.mtu = config->mtu;
	net->dev.config = &net->config;
	net->dev.config_size = sizeof(net->config);
	return &net->dev;
}

int net_serve_metadata(struct virtio_device *dev, const struct mmds *mmds, uint32_t address,
		       struct err *e)
{
	struct net *net = to_net(dev);

	mmds_netstack_destroy(net->mmds);
	net->mmds = NULL;
	if (!mmds)
		return 0;
	net->mmds = mmds_netstack_create(mmds, address, dev->wiring.io_loop, dev->wiring.kick_fd,
					 e);
	return net->mmds ? 0 : -1;
}

int net_update(struct virtio_device *dev, const struct net_patch *patch, struct err *e)
{
	struct limiter *limiters = to_net(dev)->limiters;

	if (limiter_prepare_update(&limiters[RX], e) < 0 ||
	    limiter_prepare_update(&limiters[TX], e) < 0)
		return -1;
	limiter_update(&limiters[RX], patch->rx_rate_limiter);
	limiter_update(&limiters[TX], patch->tx_rate_limiter);
	virtio_kick(dev);
	return 0;
}
