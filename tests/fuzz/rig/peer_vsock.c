/* Both ends of a few vsock connections. Each byte tells its connection and its position. */
#include "tests/fuzz/rig/peer_vsock.h"

#include <stdio.h>
#include <sys/socket.h>

#include "devices/vsock/muxer.h"
#include "devices/vsock/vsock.h"
#include "tests/fuzz/rig/device_session.h"
#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/peer.h"

#define CONNECTIONS 4
#define SERVICE_PORT 52
#define HEADER_SIZE sizeof(struct virtio_vsock_hdr)

enum { RX, TX, EVENT };

static struct rig {
	char *path, *service_path;
	int service;
	uint32_t guest_cid, last_port;
	size_t rx_buffer_size; /* 0: the guest offers none */
	bool streams_are_known;

	struct connection {
		int fd;
		uint32_t guest_port, host_port; /* the former is never used twice */
		bool awaits_ok;			/* the host has yet to read the "OK" line */
		uint32_t window, consumed;
		uint32_t guest_sent, guest_got, host_sent, host_got;
	} connections[CONNECTIONS];
} rig;

static struct {
	struct virtio_vsock_hdr header;
	uint8_t payload[DRIVER_BUFFER_MAX];
} packet;

static void fill(const struct connection *c, uint8_t *bytes, size_t len, uint32_t position)
{
	for (size_t i = 0; i < len; i++)
		bytes[i] = (position + i) % 251 + c->guest_port;
}

static void check(const struct connection *c, const uint8_t *bytes, size_t len, uint32_t *position)
{
	rig.streams_are_known &= driver.is_honest && !faults_have_struck();
	for (size_t i = 0; rig.streams_are_known && i < len; i++)
		require(bytes[i] == (uint8_t)((*position + i) % 251 + c->guest_port));
	*position += len;
}

static void open_service(const void *config)
{
	rig = (struct rig){ .path = xasprintf("%s/v", scratch_dir()),
			    .guest_cid = ((const struct vsock_config *)config)->guest_cid,
			    .rx_buffer_size = HEADER_SIZE + 4 * KiB,
			    .streams_are_known = true };
	rig.service_path = xasprintf("%s_%u", rig.path, SERVICE_PORT);
	require_ok(rig.service = unix_listen(rig.service_path, &last_error));
	for (size_t i = 0; i < CONNECTIONS; i++)
		rig.connections[i].fd = -1;
}

static struct virtio_device *create(struct virtio_device *replaced)
{
	return vsock_create(&(struct vsock_config){ .guest_cid = rig.guest_cid,
						    .uds_path = rig.path },
			    NULL, replaced, &last_error);
}

static void renew(struct connection *c, struct input *in)
{
	fd_drop(&c->fd);
	*c = (struct connection){ .fd = -1,
				  .guest_port = ++rig.last_port,
				  .window = take_number(in) };
}

static void address_packet(const struct connection *c, uint16_t op, uint32_t len)
{
	packet.header = (struct virtio_vsock_hdr){
		.src_cid = rig.guest_cid,
		.dst_cid = VSOCK_HOST_CID,
		.src_port = c->guest_port,
		.dst_port = c->host_port,
		.len = len,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = op,
		.buf_alloc = c->window,
		.fwd_cnt = c->consumed,
	};
}

static void refill(void)
{
	if (rig.rx_buffer_size && !driver.queues[RX].pending)
		driver_offer(RX, NULL, 0, rig.rx_buffer_size);
}

/* A call that is taken at once, with no other waiting, is known to be this one. */
static void call_host(struct connection *c, struct input *in)
{
	const bool is_served = take_u8(in) % 8 != 7;

	renew(c, in);
	c->host_port = is_served ? SERVICE_PORT : SERVICE_PORT + 1;
	session_settle();
	for (int fd; (fd = accept4(rig.service, NULL, NULL, 0)) >= 0;)
		close(fd);
	address_packet(c, VIRTIO_VSOCK_OP_REQUEST, 0);
	driver_offer(TX, &packet, HEADER_SIZE, 0);
	session_settle();
	if (driver.queues[TX].pending == 1)
		c->fd = accept4(rig.service, NULL, NULL, SOCK_NONBLOCK);
}

static void send_to_host(struct connection *c, struct input *in)
{
	const uint32_t len = take_number(in) % sizeof(packet.payload);

	address_packet(c, VIRTIO_VSOCK_OP_RW, len);
	fill(c, packet.payload, len, c->guest_sent);
	if (c->host_port && driver_offer(TX, &packet, HEADER_SIZE + len, 0))
		c->guest_sent += len;
}

static void send_control(struct connection *c, struct input *in)
{
	const uint8_t choice = take_u8(in), op = choice % 16;

	if (op == VIRTIO_VSOCK_OP_CREDIT_UPDATE)
		c->consumed = c->guest_got;
	rig.streams_are_known &= op != VIRTIO_VSOCK_OP_REQUEST; /* it may reuse the ports */
	address_packet(c, op, 0);
	packet.header.flags = choice / 16;
	driver_offer(TX, &packet, HEADER_SIZE, 0);
}

static void set_buffers(struct connection *c, struct input *in)
{
	rig.rx_buffer_size = take_number(in);
	driver_offer(EVENT, NULL, 0, take_u8(in) % 8);
}

/* Spoils one word of a good header, and may cut it short. */
static void forge(struct connection *c, struct input *in)
{
	address_packet(c, take_u8(in) % 8, 0);

	const size_t at = take_u8(in) % (HEADER_SIZE / 4) * 4;
	const uint32_t word = take_number(in);
	memcpy((uint8_t *)&packet.header + at, &word, sizeof(word));
	rig.streams_are_known = false;
	driver_offer(TX, &packet, (uint8_t)(HEADER_SIZE + take_u8(in)), 0);
}

static void request(struct input *in)
{
	static void (*const steps[GUEST_STEPS])(struct connection *c, struct input *in) = {
		[GUEST_CALL] = call_host,	[GUEST_SEND] = send_to_host,
		[GUEST_CONTROL] = send_control, [GUEST_SET_BUFFERS] = set_buffers,
		[GUEST_FORGE] = forge,
	};
	const uint8_t step = take_u8(in) % GUEST_STEPS;

	steps[step](&take_one_of(in, rig.connections), in);
	refill();
}

static void take_packet(const struct virtio_vsock_hdr *got, const uint8_t *payload)
{
	for (struct connection *c = rig.connections; c < rig.connections + CONNECTIONS; c++) {
		if (got->dst_port != c->guest_port || !c->guest_port)
			continue;
		if (got->op == VIRTIO_VSOCK_OP_REQUEST)
			c->host_port = got->src_port;
		check(c, payload, got->len, &c->guest_got);
		if (rig.streams_are_known)
			require(c->guest_got <= c->host_sent && got->fwd_cnt <= c->guest_sent &&
				c->guest_got - c->consumed <= c->window);
	}
}

static void answered(unsigned queue, const struct answer *answer)
{
	struct virtio_vsock_hdr got;

	if (queue != RX) {
		require(answer->written == (queue == TX ? 0 : sizeof(struct virtio_vsock_event)));
		return;
	}
	memcpy(&got, answer->bytes, sizeof(got));
	require(answer->written == HEADER_SIZE + got.len && got.len <= VSOCK_PACKET_MAX);
	require(got.src_cid == VSOCK_HOST_CID && got.dst_cid == rig.guest_cid);
	require(got.op >= VIRTIO_VSOCK_OP_REQUEST && got.op <= VIRTIO_VSOCK_OP_CREDIT_REQUEST);
	require((got.op == VIRTIO_VSOCK_OP_RW) == (got.len != 0));
	take_packet(&got, answer->bytes + HEADER_SIZE);
	refill();
}

static void connect_to_device(struct connection *c, struct input *in)
{
	renew(c, in);
	c->fd = unix_connect(rig.path, &last_error);
	c->awaits_ok = true;
}

static void call_guest(struct connection *c, struct input *in)
{
	connect_to_device(c, in);

	scoped_heap char *line = xasprintf("CONNECT %u\n", c->guest_port);
	send(c->fd, line, strlen(line), 0);
}

static void send_handshake(struct connection *c, struct input *in)
{
	if (c->fd < 0)
		connect_to_device(c, in);

	const struct input text = take_bytes(in, take_u8(in) % 64);
	rig.streams_are_known = false;
	send(c->fd, text.at, text.len, 0);
}

static void send_to_guest(struct connection *c, struct input *in)
{
	const size_t len = take_number(in) % sizeof(packet.payload);

	fill(c, packet.payload, len, c->host_sent);

	const ssize_t sent = send(c->fd, packet.payload, len, 0);
	c->host_sent += sent > 0 ? sent : 0;
}

static void receive_from_guest(struct connection *c, struct input *in)
{
	ssize_t got;

	while (c->awaits_ok && recv(c->fd, packet.payload, 1, 0) == 1)
		c->awaits_ok = packet.payload[0] != '\n';
	while (!c->awaits_ok && (got = recv(c->fd, packet.payload, sizeof(packet.payload), 0)) > 0)
		check(c, packet.payload, got, &c->host_got);
}

static void shut_down(struct connection *c, struct input *in)
{
	shutdown(c->fd, take_u8(in) % 3);
}

static void hang_up(struct connection *c, struct input *in)
{
	fd_drop(&c->fd);
}

static void act_as_host(struct input *in)
{
	static void (*const steps[HOST_STEPS])(struct connection *c, struct input *in) = {
		[HOST_CALL] = call_guest,
		[HOST_SEND] = send_to_guest,
		[HOST_RECEIVE] = receive_from_guest,
		[HOST_SHUT_DOWN] = shut_down,
		[HOST_CLOSE] = hang_up,
		[HOST_HANDSHAKE] = send_handshake,
	};
	const uint8_t step = take_u8(in) % HOST_STEPS;

	steps[step](&take_one_of(in, rig.connections), in);
	refill();
}

static void destroyed(void)
{
	require_ok(unlink(rig.path));
}

static void close_service(void)
{
	for (size_t i = 0; i < CONNECTIONS; i++) {
		receive_from_guest(&rig.connections[i], NULL);
		fd_drop(&rig.connections[i].fd);
	}
	fd_drop(&rig.service);
	require_ok(unlink(rig.service_path));
	free(rig.path);
	free(rig.service_path);
}

const struct peer vsock_peer = {
	.open = open_service,
	.create = create,
	.request = request,
	.answered = answered,
	.act_as_host = act_as_host,
	.destroyed = destroyed,
	.close = close_service,
};
