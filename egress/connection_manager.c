#include "egress/connection_manager.h"

#include "base/fd.h"
#include "base/list.h"
#include "base/net/unix_socket.h"
#include "base/timer.h"
#include "egress/audit_events.h"
#include "proto/agent.h"
#include "proto/egress.h"

#define IDLE_NS (60 * NS_PER_S)
#define TUNNELS_MAX 1024 /* including lookups, and tunnels whose target is not known yet */
#define READS_PER_S 16	 /* under a bandwidth limit */
/* Each call causes a report to the keeper, so calls are rate limited. */
#define CALL_BURST 4000
#define CALL_INTERVAL_NS (5 * NS_PER_MS)

struct connection {
	struct tunnel tunnel;
	struct list link;
	uint64_t started_at;
	uint64_t resumes_at; /* when the bandwidth limit allows the next read; or 0 */
	uint64_t id;	     /* 0 until the opening has been reported */
	bool is_counted;     /* toward --max-connections */
};

static const struct policy *policy;
static const struct secrets *secrets;
static struct list connections = { .next = &connections, .prev = &connections };
static size_t tunnel_count, counted_tunnels;
static struct watch calls;
static struct timer timer;
static uint64_t exit_at, bytes_paid_until, calls_paid_until;
static uint64_t last_id; /* starts from the clock, so that the next proxy's ids differ */

/* Runs before any data is read, so that none crosses a connection unknown to the keeper. */
static void report_if_opened(struct connection *conn)
{
	if (conn->id || conn->tunnel.outside.relay.socket.fd < 0)
		return;
	conn->id = ++last_id;
	audit_report_open(&conn->tunnel, conn->id);
}

static void start_idle_timer(void)
{
	exit_at = monotonic_ns() + IDLE_NS;
	timer_fire_by(&timer, exit_at);
}

static void connection_close(struct connection *conn)
{
	struct tunnel *tunnel = &conn->tunnel;
	json_t *event = audit_describe_end(tunnel, conn->id, conn->started_at);

	tunnel_free(tunnel);
	if (*tunnel->target.host.name || tunnel->refusal.outcome)
		audit_report_end(event, &tunnel->refusal);
	else
		json_decref(event);
	counted_tunnels -= conn->is_counted;
	list_remove(&conn->link);
	free(conn);
	if (--tunnel_count == 0)
		start_idle_timer();
}

static void watch_peer(struct connection *conn, struct peer *peer)
{
	if (!peer->input.len)
		buffer_free(&peer->input);
	relay_socket_watch(&peer->relay,
			   !conn->resumes_at && tunnel_wants_input(&conn->tunnel, peer));
}

/* Advances the tunnel, and updates the watches and the timer. May free @conn. */
static void connection_update(struct connection *conn)
{
	struct tunnel *tunnel = &conn->tunnel;

	tunnel->is_over_limit = counted_tunnels >= policy->connections_max;
	/* A host name can carry data too, so the bandwidth limit also delays an opening. */
	if (tunnel->phase != TUNNEL_OPENING || !conn->resumes_at)
		tunnel_advance(tunnel);
	if (tunnel->phase == TUNNEL_CLOSED) {
		connection_close(conn);
		return;
	}
	report_if_opened(conn);

	const bool counts = tunnel->phase != TUNNEL_OPENING && tunnel->phase != TUNNEL_CLOSING &&
			    !tunnel->is_lookup;
	counted_tunnels += counts - conn->is_counted;
	conn->is_counted = counts;
	watch_peer(conn, &tunnel->guest);
	watch_peer(conn, &tunnel->outside);
	timer_fire_by(&timer, tunnel->deadline);
	timer_fire_by(&timer, conn->resumes_at);
}

/* Each read is charged afterwards, behind all earlier reads, so tunnels share the bandwidth. */
static void charge_bandwidth(struct connection *conn, uint64_t bytes)
{
	policy->usage->traffic += bytes;
	if (!policy->bytes_per_s || !bytes)
		return;

	/* Some credit carries over, to make up for a timer that fires late. */
	const uint64_t now = monotonic_ns();
	bytes_paid_until = max_u64(bytes_paid_until, now - min_u64(now, NS_PER_S / READS_PER_S)) +
			   bytes * NS_PER_S / policy->bytes_per_s;
	conn->resumes_at = bytes_paid_until > now ? bytes_paid_until : 0;
}

static int receive(struct connection *conn, struct peer *peer)
{
	struct tunnel *tunnel = &conn->tunnel;
	const uint64_t before = peer->relay.received, traffic = policy->usage->traffic;
	size_t max = PEER_CHUNK_SIZE;
	struct err e;

	if (policy->bytes_per_s)
		max = min_u64(max, DIV_ROUND_UP(policy->bytes_per_s, READS_PER_S));
	if (policy->traffic_max)
		max = min_u64(max, policy->traffic_max - min_u64(traffic, policy->traffic_max));
	if (tunnel->phase == TUNNEL_OPENING)
		max = sizeof(struct agent_outbound_header) - peer->input.len;
	if (!max)
		return policy_check_traffic(policy, &tunnel->refusal);
	if (peer_receive(peer, max, &e) < 0) {
		if (tunnel->refusal.outcome)
			return -1;
		return fail_with(&tunnel->refusal, "tls", "%s", e.text);
	}
	charge_bandwidth(conn, peer->relay.received - before);
	return 0;
}

static void handle_events(struct connection *conn, struct peer *peer, uint32_t events)
{
	relay_socket_handle_events(&peer->relay, events);
	if ((events & ~EPOLLOUT) && (peer->relay.socket.events & EPOLLIN) &&
	    receive(conn, peer) < 0)
		tunnel_abort(&conn->tunnel);
	connection_update(conn);
}

static void on_guest(struct watch *watch, uint32_t events)
{
	struct connection *conn = container_of(watch, struct connection, tunnel.guest.relay.socket);

	handle_events(conn, &conn->tunnel.guest, events);
}

static void on_outside(struct watch *watch, uint32_t events)
{
	struct connection *conn = container_of(watch, struct connection,
					       tunnel.outside.relay.socket);

	handle_events(conn, &conn->tunnel.outside, events);
}

static void on_dialer_progress(struct dialer *dialer)
{
	connection_update(container_of(dialer, struct connection, tunnel.dialer));
}

static struct connection *connection_new(int guest, int outside)
{
	struct connection *conn = xzalloc(sizeof(*conn));
	struct tunnel *tunnel = &conn->tunnel;

	tunnel->policy = policy;
	tunnel->secrets = secrets;
	tunnel->guest.relay.socket = watch_make(calls.loop, guest, on_guest);
	tunnel->outside.relay.socket = watch_make(calls.loop, outside, on_outside);
	tunnel->dialer.socket.fd = -1;
	tunnel->dialer.on_progress = on_dialer_progress;
	tunnel->is_over_limit = counted_tunnels >= policy->connections_max;
	conn->started_at = monotonic_ns();
	list_append(&connections, &conn->link);
	tunnel_count++;
	return conn;
}

static void throttle_calls(void)
{
	const uint64_t credit = CALL_BURST * CALL_INTERVAL_NS;
	const bool must_wait = calls_paid_until > monotonic_ns() + credit;

	watch_set(&calls, must_wait ? 0 : EPOLLIN);
	if (must_wait)
		timer_fire_by(&timer, calls_paid_until - credit);
}

static void on_call(struct watch *watch, uint32_t events)
{
	scoped(passed_fds_close) struct passed_fds passed = { 0 };
	struct egress_call call = { 0 };
	const ssize_t got = unix_receive(watch->fd, &call, sizeof(call), &passed);
	const struct publication *publication = policy_find_publication(policy, call.host_port);
	const bool is_inbound = got == sizeof(call) && publication && passed.count == 2;

	if (got == 0 && (events & EPOLLHUP))
		connection_manager_close();
	calls_paid_until = max_u64(calls_paid_until, monotonic_ns()) + CALL_INTERVAL_NS;
	throttle_calls();
	if (tunnel_count == TUNNELS_MAX ||
	    (!is_inbound && (call.vsock_port != AGENT_OUTBOUND_PORT || passed.count != 1)))
		return;

	struct connection *conn = connection_new(fd_take(&passed.fds[0]),
						 is_inbound ? fd_take(&passed.fds[1]) : -1);
	if (is_inbound)
		tunnel_begin_inbound(&conn->tunnel, publication);
	else
		tunnel_begin_outbound(&conn->tunnel);
	connection_update(conn);
}

static void on_timer(struct watch *watch, uint32_t events)
{
	const uint64_t now = monotonic_ns();

	(void)timer_expired(watch);
	throttle_calls();
	list_for_each(struct connection, conn, &connections, link) {
		const bool is_late = conn->tunnel.deadline && conn->tunnel.deadline <= now;
		const bool resumes = conn->resumes_at && conn->resumes_at <= now;

		if (is_late)
			tunnel_time_out(&conn->tunnel);
		if (resumes)
			conn->resumes_at = 0;
		timer_fire_by(&timer, conn->tunnel.deadline);
		timer_fire_by(&timer, conn->resumes_at);
		if (is_late || resumes)
			connection_update(conn);
	}
	if (tunnel_count)
		return;
	if (now >= exit_at)
		connection_manager_close();
	timer_fire_by(&timer, exit_at);
}

int connection_manager_open(struct loop *loop, const struct policy *given_policy,
			    const struct secrets *given_secrets, struct err *e)
{
	policy = given_policy;
	secrets = given_secrets;
	calls = watch_make(loop, EGRESS_CALLS_FD, on_call);
	timer = TIMER_INIT;
	last_id = realtime_ns();
	if (watch_set(&calls, EPOLLIN) < 0 || timer_open(&timer, loop, on_timer) < 0)
		return fail_errno(e, "watch for calls");
	start_idle_timer();
	return 0;
}

void connection_manager_apply_policy(void)
{
	list_for_each(struct connection, conn, &connections, link) {
		tunnel_recheck(&conn->tunnel);
		connection_update(conn);
	}
	audit_send(json_object());
}

void connection_manager_close(void)
{
	list_for_each(struct connection, conn, &connections, link)
		connection_close(conn);
	_exit(EXIT_SUCCESS);
}
