#include "devices/vsock/connection.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/metrics.h"

#define ANSWER_TIMEOUT_NS (2 * NS_PER_S)
#define CREDIT_UPDATE_BYTES (4 * KiB)

#define SHUTDOWN_BOTH (VIRTIO_VSOCK_SHUTDOWN_RCV | VIRTIO_VSOCK_SHUTDOWN_SEND)

static void queue_op(struct vsock_conn *conn, enum virtio_vsock_op op)
{
	conn->pending_ops |= BIT(op);
}

static void await_answer(struct vsock_conn *conn)
{
	conn->deadline = monotonic_ns() + ANSWER_TIMEOUT_NS;
}

void vsock_conn_disconnect(struct vsock_conn *conn)
{
	conn->state = ring_used(&conn->backlog) ? VSOCK_DRAINING : VSOCK_CLOSED;
	conn->deadline = 0;
	/* A client that is blocked in a write would never come to read the rest. */
	if (conn->state == VSOCK_DRAINING)
		shutdown(conn->host.fd, SHUT_RD);
}

void vsock_conn_abort(struct vsock_conn *conn)
{
	conn->reset_pending = !(conn->pending_ops & BIT(VIRTIO_VSOCK_OP_REQUEST));
	vsock_conn_disconnect(conn);
}

static void announce_shutdown(struct vsock_conn *conn, uint32_t directions)
{
	if (!(directions & ~conn->host_shutdown))
		return;
	conn->host_shutdown |= directions;
	queue_op(conn, VIRTIO_VSOCK_OP_SHUTDOWN);
}

static bool parse_handshake(const char *line, size_t len, uint32_t *port)
{
	size_t at = strlen("CONNECT ");
	uint64_t value;

	if (len < at || strncasecmp(line, "CONNECT ", at) != 0)
		return false;
	while (at < len && line[at] == ' ')
		at++;
	while (at < len && (line[len - 1] == ' ' || line[len - 1] == '\r'))
		len--;
	if (!parse_u64(line + at, len - at, UINT32_MAX, &value))
		return false;
	*port = value;
	return true;
}

/* Peeks first, since what follows the newline is payload. Only an out-of-band byte gives EAGAIN. */
static void read_handshake(struct vsock_conn *conn)
{
	char *rest = conn->handshake + conn->handshake_len;
	ssize_t len = recv(conn->host.fd, rest, VSOCK_HANDSHAKE_MAX - conn->handshake_len,
			   MSG_PEEK);

	const char *newline = len > 0 ? memchr(rest, '\n', len) : NULL;
	if (newline)
		len = newline - rest + 1;
	if (len <= 0 || recv(conn->host.fd, rest, len, 0) != len) {
		conn->state = VSOCK_CLOSED;
		return;
	}
	conn->handshake_len += len;
	if (newline &&
	    parse_handshake(conn->handshake, conn->handshake_len - 1, &conn->guest_port)) {
		conn->state = VSOCK_CALLING;
		queue_op(conn, VIRTIO_VSOCK_OP_REQUEST);
	} else if (newline || conn->handshake_len == VSOCK_HANDSHAKE_MAX) {
		conn->state = VSOCK_CLOSED;
	}
}

static void count_forwarded(struct vsock_conn *conn, size_t len)
{
	conn->forwarded += len;
	if (conn->forwarded - conn->forwarded_reported >= CREDIT_UPDATE_BYTES)
		queue_op(conn, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
}

/* Writes what the host will take. Once it has stopped listening, the bytes are dropped. */
static size_t write_to_host(struct vsock_conn *conn, const struct iov_cursor *data)
{
	ssize_t sent = writev(conn->host.fd, data->iov, data->count);

	if (sent < 0 && errno == EAGAIN)
		return 0;
	if (sent < 0) {
		metric_count(&metrics.vsock.tx_write_fails);
		announce_shutdown(conn, VIRTIO_VSOCK_SHUTDOWN_RCV);
		sent = (ssize_t)data->len;
	}
	count_forwarded(conn, sent);
	return sent;
}

static void flush_backlog(struct vsock_conn *conn)
{
	struct iovec storage[2];
	struct iov_cursor waiting = ring_peek(&conn->backlog, conn->backlog.start, storage);

	if (waiting.len)
		conn->backlog.start += write_to_host(conn, &waiting);
	if (ring_used(&conn->backlog))
		return;
	if (conn->state == VSOCK_DRAINING)
		conn->state = VSOCK_CLOSED;
	else if (conn->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND)
		shutdown(conn->host.fd, SHUT_WR);
}

static bool guest_listens(const struct vsock_conn *conn)
{
	return conn->state == VSOCK_OPEN && !(conn->host_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND) &&
	       !(conn->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV);
}

void vsock_conn_host_ready(struct vsock_conn *conn, uint32_t events)
{
	bool hung_up = events & (EPOLLHUP | EPOLLERR);

	if (conn->state == VSOCK_HANDSHAKE) {
		read_handshake(conn);
		return;
	}
	conn->host_hung_up |= hung_up;
	conn->host_readable |= hung_up || (events & EPOLLIN);
	if (hung_up || (events & EPOLLOUT))
		flush_backlog(conn);
	if (hung_up && !guest_listens(conn))
		announce_shutdown(conn, SHUTDOWN_BOTH);
}

uint32_t vsock_conn_host_events(const struct vsock_conn *conn)
{
	if (conn->state == VSOCK_HANDSHAKE)
		return EPOLLIN;
	if (conn->host_hung_up || (conn->state != VSOCK_OPEN && conn->state != VSOCK_DRAINING))
		return 0;
	return EPOLLHUP | (guest_listens(conn) && !conn->host_readable ? EPOLLIN : 0) |
	       (ring_used(&conn->backlog) ? EPOLLOUT : 0);
}

void vsock_conn_dialed(struct vsock_conn *conn, int fd)
{
	if (fd < 0) {
		vsock_conn_abort(conn);
		return;
	}
	conn->host.fd = fd;
	conn->state = VSOCK_OPEN;
	queue_op(conn, VIRTIO_VSOCK_OP_RESPONSE);
}

static void take_response(struct vsock_conn *conn)
{
	char line[sizeof("OK 4294967295\n")];
	int len = snprintf(line, sizeof(line), "OK %u\n", conn->host_port);

	/* A client that has already gone may still have left bytes for the guest. */
	if (write(conn->host.fd, line, len) != len)
		announce_shutdown(conn, VIRTIO_VSOCK_SHUTDOWN_RCV);
	conn->state = VSOCK_OPEN;
	conn->deadline = 0;
}

static void take_data(struct vsock_conn *conn, struct iov_cursor *payload)
{
	if ((conn->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND) ||
	    payload->len > ring_room(&conn->backlog)) {
		vsock_conn_abort(conn); /* the guest sent more than its credit */
		return;
	}
	if (payload->len && ring_used(&conn->backlog) == 0)
		iov_skip(payload, write_to_host(conn, payload));
	for (int i = 0; i < payload->count; i++) {
		if (!ring_append(&conn->backlog, payload->iov[i].iov_base, payload->iov[i].iov_len))
			abort();
	}
}

static void take_shutdown(struct vsock_conn *conn, uint32_t directions)
{
	conn->guest_shutdown |= directions & SHUTDOWN_BOTH;
	if (conn->guest_shutdown == SHUTDOWN_BOTH) {
		vsock_conn_abort(conn); /* a reset is the answer that completes a close */
		return;
	}
	if (conn->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_RCV)
		shutdown(conn->host.fd, SHUT_RD);
	flush_backlog(conn);
}

void vsock_conn_from_guest(struct vsock_conn *conn, const struct virtio_vsock_hdr *packet,
			   struct iov_cursor *payload)
{
	const bool is_open = conn->state == VSOCK_OPEN;
	const bool was_called = conn->state == VSOCK_CALLING && conn->deadline;

	conn->guest_buffer_size = packet->buf_alloc;
	conn->guest_consumed = packet->fwd_cnt;

	if (packet->op == VIRTIO_VSOCK_OP_RST)
		vsock_conn_disconnect(conn);
	else if (packet->op == VIRTIO_VSOCK_OP_RESPONSE && was_called)
		take_response(conn);
	else if (packet->op == VIRTIO_VSOCK_OP_RW && is_open)
		take_data(conn, payload);
	else if (packet->op == VIRTIO_VSOCK_OP_SHUTDOWN && is_open)
		take_shutdown(conn, packet->flags);
	else if (packet->op == VIRTIO_VSOCK_OP_CREDIT_REQUEST && is_open)
		queue_op(conn, VIRTIO_VSOCK_OP_CREDIT_UPDATE);
	else if (packet->op != VIRTIO_VSOCK_OP_CREDIT_UPDATE)
		vsock_conn_abort(conn);
}

static uint32_t guest_credit(const struct vsock_conn *conn)
{
	uint32_t in_flight = conn->sent_to_guest - conn->guest_consumed;

	return in_flight < conn->guest_buffer_size ? conn->guest_buffer_size - in_flight : 0;
}

static bool has_data(const struct vsock_conn *conn)
{
	return guest_listens(conn) && conn->host_readable &&
	       (guest_credit(conn) || !conn->asked_for_credit);
}

bool vsock_conn_has_packet(const struct vsock_conn *conn)
{
	return (conn->state == VSOCK_CALLING || conn->state == VSOCK_OPEN) &&
	       (conn->pending_ops || has_data(conn));
}

static size_t read_from_host(struct vsock_conn *conn, struct iov_cursor *payload)
{
	if (guest_credit(conn) == 0) {
		conn->asked_for_credit = true;
		queue_op(conn, VIRTIO_VSOCK_OP_CREDIT_REQUEST);
		return 0;
	}
	iov_limit(payload, min_u64(guest_credit(conn), VSOCK_PACKET_MAX));

	ssize_t got = readv(conn->host.fd, payload->iov, payload->count);
	if (got < 0 && errno == EAGAIN) {
		conn->host_readable = false;
		return 0;
	}
	if (got <= 0) {
		metric_add(&metrics.vsock.rx_read_fails, got < 0);
		announce_shutdown(conn, got < 0 || conn->host_hung_up ? SHUTDOWN_BOTH :
									VIRTIO_VSOCK_SHUTDOWN_SEND);
		return 0;
	}
	/* After a short read the loop reports any more, unless a hang-up ended the watch. */
	conn->host_readable = (size_t)got == payload->len || conn->host_hung_up;
	conn->sent_to_guest += got;
	conn->asked_for_credit = false;
	return got;
}

bool vsock_conn_to_guest(struct vsock_conn *conn, struct virtio_vsock_hdr *packet,
			 struct iov_cursor *payload)
{
	/* Every packet carries our credit, so an update goes alone only as a last resort. */
	uint32_t urgent = conn->pending_ops & ~BIT(VIRTIO_VSOCK_OP_CREDIT_UPDATE);

	if (!urgent && has_data(conn))
		packet->len = read_from_host(conn, payload);
	if (!packet->len && !conn->pending_ops)
		return false;

	packet->op = packet->len ? VIRTIO_VSOCK_OP_RW : __builtin_ctz(conn->pending_ops);
	packet->src_port = conn->host_port;
	packet->dst_port = conn->guest_port;
	packet->buf_alloc = conn->backlog.capacity;
	packet->fwd_cnt = conn->forwarded_reported = conn->forwarded;
	conn->pending_ops &= ~(BIT(packet->op) | BIT(VIRTIO_VSOCK_OP_CREDIT_UPDATE));

	if (packet->op == VIRTIO_VSOCK_OP_SHUTDOWN)
		packet->flags = conn->host_shutdown;
	if (packet->op == VIRTIO_VSOCK_OP_REQUEST || packet->flags == SHUTDOWN_BOTH)
		await_answer(conn);
	return true;
}
