/* A network card on a socket pair. Each frame's bytes follow from its length. */
#include <arpa/inet.h>
#include <linux/virtio_net.h>
#include <sys/socket.h>

#include "devices/net/net.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)
#define FRAME_MAX 65566
#define COUNT_AT offsetof(struct virtio_net_hdr_v1, num_buffers)

enum { RX, TX };

static struct net_config card;
static struct mmds mmds;
static int tap, wire;
static bool frames_are_known;
static uint8_t frame[DRIVER_BUFFER_MAX];

static struct {
	uint8_t bytes[FRAME_MAX];
	size_t len;
	uint16_t buffers_left;
} arriving;

static size_t make_frame(struct input *in)
{
	const size_t len = take_number(in) % sizeof(frame);

	for (size_t i = 0; i < len; i++)
		frame[i] = len + i;
	return len;
}

static void check_frame(const uint8_t *bytes, size_t len)
{
	require(len >= HEADER_SIZE && len <= FRAME_MAX);
	for (size_t i = HEADER_SIZE; frames_are_known && i < len; i++)
		require(bytes[i] == (uint8_t)(len + i));
}

static void open_relay_socket(const void *config)
{
	int pair[2];

	require_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
	card = *(const struct net_config *)config;
	card.host_dev_name = "fd:0";
	tap = pair[0];
	wire = pair[1];
	frames_are_known = true;
	arriving.buffers_left = 0;
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return net_create(&card, &(struct passed_fds){ .fds = { tap }, .count = 1 }, replaced,
			  &last_error);
}

static void attached(void)
{
	require_ok(net_serve_metadata(driver.dev, &mmds, inet_addr(MMDS_DEFAULT_ADDRESS),
				      &last_error));
}

static void request(struct input *in)
{
	const uint8_t choice = take_u8(in) % 3;

	if (choice == 0) {
		driver_offer(RX, NULL, 0, take_number(in));
	} else if (choice == 1) {
		driver_offer(TX, frame, make_frame(in), 0);
	} else { /* any frame, which may be for the metadata service */
		const size_t len = take_u8(in);

		take_into(in, frame + HEADER_SIZE, len);
		frames_are_known = false;
		driver_offer(TX, frame, HEADER_SIZE + len, 0);
	}
}

static void answered(unsigned queue, const struct answer *answer)
{
	if (queue == TX) {
		require(answer->written == 0);
		return;
	}
	if (!arriving.buffers_left) {
		require(answer->written >= HEADER_SIZE);
		memcpy(&arriving.buffers_left, answer->bytes + COUNT_AT, sizeof(uint16_t));
		require(arriving.buffers_left == 1 ||
			(arriving.buffers_left && (driver.features & BIT(VIRTIO_NET_F_MRG_RXBUF))));
		arriving.len = 0;
	}
	require(range_fits(arriving.len, answer->written, FRAME_MAX));
	memcpy(arriving.bytes + arriving.len, answer->bytes, answer->written);
	arriving.len += answer->written;
	if (--arriving.buffers_left == 0)
		check_frame(arriving.bytes, arriving.len);
}

static void drain_relay_socket(void)
{
	frames_are_known &= driver.is_honest;
	for (ssize_t len; (len = recv(wire, frame, sizeof(frame), 0)) >= 0;)
		check_frame(frame, len);
}

static void act_as_host(struct input *in)
{
	static struct limits rx, tx;
	const uint8_t choice = take_u8(in) % 3;

	if (choice == 0) {
		const size_t len = make_frame(in);

		frames_are_known &= len <= FRAME_MAX; /* or it is cut short */
		send(wire, frame, len, 0);
	} else if (choice == 1) {
		drain_relay_socket();
	} else {
		struct net_patch patch = { 0 };

		patch.rx_rate_limiter = take_limits(in, &rx, &card.rx_rate_limiter);
		patch.tx_rate_limiter = take_limits(in, &tx, &card.tx_rate_limiter);
		require_ok(net_update(driver.dev, &patch, &last_error));
	}
}

static void close_relay_socket(void)
{
	drain_relay_socket();
	fd_drop(&tap);
	fd_drop(&wire);
}

const struct peer net_peer = {
	.open = open_relay_socket,
	.create = create,
	.request = request,
	.answered_queues = BIT(TX),
	.attached = attached,
	.answered = answered,
	.act_as_host = act_as_host,
	.close = close_relay_socket,
};
