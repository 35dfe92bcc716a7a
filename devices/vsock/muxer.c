#include "devices/vsock/muxer.h"

#include <limits.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/net/unix_socket.h"

#define FIRST_HOST_PORT (UINT32_C(1) << 30)
#define FDS_RESERVED 128
#define ACCEPT_RETRY_NS (100 * NS_PER_MS)

/* The guest stalls at the first count. The second leaves space for a reset of each connection. */
#define RESETS_TO_STALL 256
#define RESETS_MAX (RESETS_TO_STALL + VSOCK_CONNECTIONS_MAX)

struct ports {
	uint32_t host, guest;
};

static struct list *bucket(struct vsock_mux *mux, struct ports ports)
{
	return &mux->buckets[(ports.host + ports.guest) % VSOCK_BUCKETS];
}

static struct vsock_conn *find(struct vsock_mux *mux, struct ports ports)
{
	list_for_each(struct vsock_conn, conn, bucket(mux, ports), in_bucket) {
		if (conn->host_port == ports.host && conn->guest_port == ports.guest)
			return conn;
	}
	return NULL;
}

static void assign_ports(struct vsock_conn *conn, struct ports ports)
{
	conn->host_port = ports.host;
	conn->guest_port = ports.guest;
	list_append(bucket(conn->mux, ports), &conn->in_bucket);
}

static struct ports unused_ports(struct vsock_mux *mux, uint32_t guest_port)
{
	struct ports ports = { .guest = guest_port };

	do {
		mux->last_host_port = FIRST_HOST_PORT + (mux->last_host_port + 1) % FIRST_HOST_PORT;
		ports.host = mux->last_host_port;
	} while (find(mux, ports));
	return ports;
}

static void queue_reset(struct vsock_mux *mux, struct ports ports)
{
	if (!ring_append(&mux->resets, &ports, sizeof(ports)))
		log_warn("vsock: dropped a reset, since the guest collects none");
}

static void destroy(struct vsock_conn *conn)
{
	metric_count(&metrics.vsock.conns_removed);
	conn->mux->count--;
	list_remove(&conn->in_all);
	list_remove(&conn->in_bucket);
	list_remove(&conn->in_queue);
	watch_close(&conn->host);
	ring_free(&conn->backlog);
	free(conn);
}

/* Brings the lists, the watch and the timer in line with a connection, which may be freed. */
static void update_connection(struct vsock_conn *conn)
{
	struct vsock_mux *mux = conn->mux;

	if (conn->state == VSOCK_CALLING && !list_linked(&conn->in_bucket))
		assign_ports(conn, unused_ports(mux, conn->guest_port));
	if (conn->state != VSOCK_CLOSED &&
	    watch_set(&conn->host, vsock_conn_host_events(conn)) < 0) {
		conn->reset_pending = list_linked(&conn->in_bucket);
		conn->state = VSOCK_CLOSED;
	}
	if (conn->reset_pending)
		queue_reset(mux,
			    (struct ports){ .host = conn->host_port, .guest = conn->guest_port });
	conn->reset_pending = false;

	if (conn->state == VSOCK_CLOSED) {
		destroy(conn);
		return;
	}
	if (conn->state == VSOCK_DRAINING)
		list_remove(&conn->in_bucket);
	if (conn->state != VSOCK_DIALING && !vsock_conn_has_packet(conn))
		list_remove(&conn->in_queue);
	else if (!list_linked(&conn->in_queue))
		list_append(conn->state == VSOCK_DIALING ? &mux->to_dial : &mux->to_serve,
			    &conn->in_queue);
	timer_fire_by(&mux->timer, conn->deadline);
}

static void on_host_ready(struct watch *watch, uint32_t events)
{
	struct vsock_conn *conn = container_of(watch, struct vsock_conn, host);
	struct vsock_mux *mux = conn->mux;

	vsock_conn_host_ready(conn, events);
	/* Hand the data over first: that usually leaves the watch as it is. */
	if (conn->state == VSOCK_OPEN && vsock_conn_has_packet(conn) &&
	    !list_linked(&conn->in_queue)) {
		list_append(&mux->to_serve, &conn->in_queue);
	} else {
		update_connection(conn);
	}
	mux->wake(mux);
}

static struct vsock_conn *create(struct vsock_mux *mux, enum vsock_state state, int fd)
{
	struct vsock_conn *conn = xzalloc(sizeof(*conn));

	conn->mux = mux;
	conn->state = state;
	conn->host = watch_make(mux->listener.loop, fd, on_host_ready);
	conn->backlog.capacity = mux->count < VSOCK_WIDE_MAX ? VSOCK_WIDE_WINDOW : VSOCK_WINDOW;
	list_init(&conn->in_bucket);
	list_init(&conn->in_queue);
	list_append(&mux->all, &conn->in_all);
	mux->count++;
	metric_count(&metrics.vsock.conns_added);
	return conn;
}

static void on_client(struct watch *watch, uint32_t events)
{
	struct vsock_mux *mux = container_of(watch, struct vsock_mux, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0 && errno != EAGAIN) {
		/* Out of descriptors, most likely. The listener stays readable, so look away. */
		watch_set(watch, 0);
		timer_fire_by(&mux->timer, monotonic_ns() + ACCEPT_RETRY_NS);
	} else if (fd >= 0 && (mux->count == VSOCK_CONNECTIONS_MAX || fd >= mux->fd_ceiling)) {
		close(fd);
	} else if (fd >= 0) {
		update_connection(create(mux, VSOCK_HANDSHAKE, fd));
	}
}

static void on_timer(struct watch *watch, uint32_t events)
{
	struct vsock_mux *mux = container_of(timer_expired(watch), struct vsock_mux, timer);
	const uint64_t now = monotonic_ns();

	list_for_each(struct vsock_conn, conn, &mux->all, in_all) {
		if (conn->deadline && conn->deadline <= now) {
			metric_count(&metrics.vsock.conns_killed);
			vsock_conn_abort(conn);
		}
		update_connection(conn);
	}
	vsock_mux_set_running(mux, mux->running);
	mux->wake(mux);
}

/* A jailed monitor can reach no path, so it makes both ends and gives one away. */
static int pass_call(struct vsock_mux *mux, uint32_t port)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	if (unix_send(mux->calls, &port, sizeof(port), &ends[1], 1) < 0)
		fd_drop(&ends[0]);
	close(ends[1]);
	return ends[0];
}

static int dial_path(struct vsock_mux *mux, uint32_t port)
{
	scoped_heap char *path = xasprintf("%s_%u", mux->path, port);
	struct err ignored;

	return unix_connect(path, &ignored);
}

/* Runs on the control thread. The timer then has the I/O thread pass the answers on. */
static void on_dial(struct watch *watch, uint32_t events)
{
	struct vsock_mux *mux = container_of(watch, struct vsock_mux, dialer);

	event_clear(watch->fd);
	loop_lock(mux->listener.loop);
	list_for_each(struct vsock_conn, conn, &mux->to_dial, in_queue) {
		int fd = (mux->calls >= 0 ? pass_call : dial_path)(mux, conn->host_port);

		if (fd >= mux->fd_ceiling)
			fd_drop(&fd);
		list_remove(&conn->in_queue);
		vsock_conn_dialed(conn, fd);
		update_connection(conn);
	}
	timer_fire_by(&mux->timer, 1);
	loop_unlock(mux->listener.loop);
}

static void accept_guest_request(struct vsock_mux *mux, struct ports ports,
				 const struct virtio_vsock_hdr *packet)
{
	struct vsock_conn *conn = create(mux, VSOCK_DIALING, -1);

	conn->guest_buffer_size = packet->buf_alloc;
	conn->guest_consumed = packet->fwd_cnt;
	assign_ports(conn, ports);
	update_connection(conn);
	event_signal(mux->dialer.fd);
}

bool vsock_mux_accepts_packets(const struct vsock_mux *mux)
{
	return ring_used(&mux->resets) < RESETS_TO_STALL * sizeof(struct ports);
}

void vsock_mux_from_guest(struct vsock_mux *mux, const struct virtio_vsock_hdr *packet,
			  struct iov_cursor *payload)
{
	const struct ports ports = { .host = packet->dst_port, .guest = packet->src_port };
	const bool is_stream = packet->type == VIRTIO_VSOCK_TYPE_STREAM;
	struct vsock_conn *conn = is_stream ? find(mux, ports) : NULL;

	if (conn) {
		vsock_conn_from_guest(conn, packet, payload);
		update_connection(conn);
	} else if (is_stream && packet->op == VIRTIO_VSOCK_OP_REQUEST &&
		   (mux->calls >= 0 || mux->path) && mux->count < VSOCK_CONNECTIONS_MAX) {
		accept_guest_request(mux, ports, packet);
	} else if (packet->op != VIRTIO_VSOCK_OP_RST) {
		queue_reset(mux, ports);
	}
}

bool vsock_mux_has_packet(const struct vsock_mux *mux)
{
	return ring_used(&mux->resets) || list_linked(&mux->to_serve);
}

bool vsock_mux_to_guest(struct vsock_mux *mux, struct virtio_vsock_hdr *packet,
			struct iov_cursor *payload)
{
	struct iovec storage[2];
	struct iov_cursor resets = ring_peek(&mux->resets, mux->resets.start, storage);
	struct ports ports;

	if (iov_read(&resets, &ports, sizeof(ports))) {
		mux->resets.start += sizeof(ports);
		packet->op = VIRTIO_VSOCK_OP_RST;
		packet->src_port = ports.host;
		packet->dst_port = ports.guest;
		return true;
	}

	struct vsock_conn *conn = container_of(mux->to_serve.next, struct vsock_conn, in_queue);
	bool filled = vsock_conn_to_guest(conn, packet, payload);

	list_remove(&conn->in_queue);
	update_connection(conn);
	return filled;
}

void vsock_mux_set_running(struct vsock_mux *mux, bool running)
{
	mux->running = running;
	if (watch_set(&mux->listener, running ? EPOLLIN : 0) < 0)
		timer_fire_by(&mux->timer, monotonic_ns() + ACCEPT_RETRY_NS);
}

void vsock_mux_drop_all(struct vsock_mux *mux)
{
	list_for_each(struct vsock_conn, conn, &mux->all, in_all) {
		vsock_conn_disconnect(conn);
		update_connection(conn);
	}
	ring_free(&mux->resets);
}

void vsock_mux_init(struct vsock_mux *mux, int listen_fd, const char *path,
		    void (*wake)(struct vsock_mux *mux))
{
	*mux = (struct vsock_mux){
		.calls = -1,
		.path = path ? xstrdup(path) : NULL,
		.last_host_port = FIRST_HOST_PORT - 1,
		.wake = wake,
		.listener.fd = listen_fd,
		.timer = TIMER_INIT,
		.dialer.fd = -1,
		.resets.capacity = RESETS_MAX * sizeof(struct ports),
	};
	list_init(&mux->all);
	list_init(&mux->to_dial);
	list_init(&mux->to_serve);
	for (size_t i = 0; i < VSOCK_BUCKETS; i++)
		list_init(&mux->buckets[i]);
}

int vsock_mux_attach(struct vsock_mux *mux, struct loop *io_loop, struct loop *control_loop,
		     struct err *e)
{
	struct rlimit files = { .rlim_cur = INT_MAX };

	getrlimit(RLIMIT_NOFILE, &files);
	mux->fd_ceiling =
		(int)(min_u64(files.rlim_cur, INT_MAX) - min_u64(files.rlim_cur / 2, FDS_RESERVED));

	/* A start that failed may have attached us before. */
	watch_close(&mux->dialer);

	mux->listener = watch_make(io_loop, mux->listener.fd, on_client);
	mux->dialer = watch_make(control_loop, event_create(), on_dial);
	if (mux->dialer.fd < 0 || watch_set(&mux->dialer, EPOLLIN) < 0 ||
	    timer_open(&mux->timer, io_loop, on_timer) < 0)
		return fail_errno(e, "set up the events of vsock");
	return 0;
}

void vsock_mux_destroy(struct vsock_mux *mux)
{
	list_for_each(struct vsock_conn, conn, &mux->all, in_all)
		destroy(conn);
	ring_free(&mux->resets);
	watch_close(&mux->listener);
	timer_close(&mux->timer);
	watch_close(&mux->dialer);
	fd_drop(&mux->calls);
	free(mux->path);
}
