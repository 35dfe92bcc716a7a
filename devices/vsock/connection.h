/* One vsock connection: the stream protocol on the guest's side, a Unix socket on the host's. */
#pragma once

#include <linux/virtio_vsock.h>

#include "base/list.h"
#include "base/loop.h"
#include "base/ring.h"

#define VSOCK_PACKET_MAX (64 * KiB)
#define VSOCK_HANDSHAKE_MAX 32

enum vsock_state {
	VSOCK_HANDSHAKE, /* a host client is sending "CONNECT <port>\n" */
	VSOCK_CALLING,	 /* the guest has yet to accept */
	VSOCK_DIALING,	 /* the guest called, and the host's socket is yet to be connected */
	VSOCK_OPEN,
	VSOCK_DRAINING, /* the guest has left, and the host has yet to take its last bytes */
	VSOCK_CLOSED,
};

struct vsock_conn {
	struct watch host;
	enum vsock_state state;
	uint32_t host_port, guest_port;
	uint64_t deadline; /* 0 unless we are waiting for the guest to answer */

	uint32_t pending_ops; /* a bit for each kind of packet that the guest is due */
	bool reset_pending;   /* sent by the multiplexer, as it may outlive the connection */
	uint32_t host_shutdown, guest_shutdown;
	bool host_readable, host_hung_up;

	/* Flow control, in byte counts that wrap. */
	uint32_t guest_buffer_size, guest_consumed, sent_to_guest;
	bool asked_for_credit;
	uint32_t forwarded, forwarded_reported;
	struct ring backlog; /* what the host's socket could not take yet; its size is the window */

	char handshake[VSOCK_HANDSHAKE_MAX];
	size_t handshake_len;

	/* The multiplexer's. */
	struct vsock_mux *mux;
	struct list in_all, in_bucket, in_queue;
};

void vsock_conn_host_ready(struct vsock_conn *conn, uint32_t events);
/* The events to wait for on the host's socket. */
uint32_t vsock_conn_host_events(const struct vsock_conn *conn);
/* Takes the socket for a guest's call, or -1 if nobody listens. */
void vsock_conn_dialed(struct vsock_conn *conn, int fd);
/* Ends the guest's side. Bytes that the guest has already sent still reach the host. */
void vsock_conn_disconnect(struct vsock_conn *conn);
/* Disconnects, and tells the guest with a reset. */
void vsock_conn_abort(struct vsock_conn *conn);

void vsock_conn_from_guest(struct vsock_conn *conn, const struct virtio_vsock_hdr *packet,
			   struct iov_cursor *payload);
bool vsock_conn_has_packet(const struct vsock_conn *conn);
/* Fills in @packet and @payload. Returns false if there was nothing to send after all. */
bool vsock_conn_to_guest(struct vsock_conn *conn, struct virtio_vsock_hdr *packet,
			 struct iov_cursor *payload);
