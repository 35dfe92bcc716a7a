#include "egress/connection_manager.h"

#include <inttypes.h>

#include "base/fd.h"
#include "base/list.h"
#include "base/timer.h"
#include "base/unix_socket.h"
#include "egress/report.h"
#include "egress/tunnel.h"
#include "proto/agent.h"

#define IDLE_NS (60 * NS_PER_S)
#define LINES_MAX 1024	/* with lookups, and calls that have not said what they want */
#define PIECES_PER_S 16 /* under a cap on the rate */
/* Each call is a report to the keeper, so a flood of them has to wait. */
#define CALLS_AT_ONCE 4000
#define CALL_STEP_NS (5 * NS_PER_MS)

struct line {
	struct tunnel tunnel;
	struct list in_all;
	uint64_t began;
	uint64_t resumes_at; /* when the rate's cap lets it read again; or 0 */
	uint64_t id;	     /* once its opening has been reported; or 0 */
	bool is_counted;
};

static const struct policy *policy;
static const struct secrets *secrets;
static struct list lines = { .next = &lines, .prev = &lines };
static size_t line_count, connection_count;
static struct watch calls;
static struct timer timer;
static uint64_t idle_since, paid_until, calls_rest_at;
static uint64_t last_id; /* begins at the time, so that the next proxy's differ */

static json_t *describe_exchange(const struct exchange *exchange)
{
	json_t *names = json_array();

	for (size_t i = 0; i < secrets->count; i++) {
		if (exchange->secrets_used & BIT(i))
			json_array_append_new(names, json_string(secrets->all[i].rule.name));
	}
	return json_pack("{sI so}", "requests", (json_int_t)exchange->request_count, "secrets",
			 names);
}

static const char *direction_of(const struct tunnel *tunnel)
{
	return tunnel->is_inbound ? "inbound" : "outbound";
}

static json_t *describe_connection(const struct line *line, const char *kind)
{
	const struct tunnel *tunnel = &line->tunnel;
	char address[INET6_ADDRSTRLEN];

	return json_pack("{ss ss si ss* so*}", "kind", kind, "host", tunnel->target.host.name,
			 "port", tunnel->publication.guest_port ?: tunnel->target.port, "address",
			 tunnel->dial.has_address ? address_format(&tunnel->dial.address, address) :
						    NULL,
			 "connection", line->id ? json_sprintf("%016" PRIx64, line->id) : NULL);
}

static json_t *describe_end(const struct line *line)
{
	const struct tunnel *tunnel = &line->tunnel;
	const struct relay_socket *outside = &tunnel->outside.wire;

	if (tunnel->is_lookup)
		return json_pack("{ss ss}", "kind", "lookup", "host", tunnel->target.host.name);

	json_t *event = describe_connection(line, direction_of(tunnel));
	json_object_update_new(
		event, json_pack("{sI sI sI}", "bytes_sent", (json_int_t)outside->sent,
				 "bytes_received", (json_int_t)outside->received, "duration_us",
				 (json_int_t)((monotonic_ns() - line->began) / 1000)));
	if (tunnel->exchange.policy)
		json_object_update_new(event, describe_exchange(&tunnel->exchange));
	return event;
}

/* Before either side's data is read, so nothing crosses a connection that the keeper can miss. */
static void report_if_opened(struct line *line)
{
	const struct tunnel *tunnel = &line->tunnel;

	if (line->id || tunnel->outside.wire.socket.fd < 0)
		return;
	line->id = ++last_id;

	json_t *event = describe_connection(line, "open");
	json_object_set_new(event, "direction", json_string(direction_of(tunnel)));
	report_opening(event);
}

static void hang_up(struct line *line)
{
	struct tunnel *tunnel = &line->tunnel;
	json_t *event = describe_end(line);

	tunnel_free(tunnel);
	if (*tunnel->target.host.name || tunnel->refusal.outcome)
		report_event(event, &tunnel->refusal);
	else
		json_decref(event);
	connection_count -= line->is_counted;
	list_remove(&line->in_all);
	free(line);
	if (--line_count == 0) {
		idle_since = monotonic_ns();
		timer_fire_by(&timer, idle_since + IDLE_NS);
	}
}

static void watch_peer(struct line *line, struct peer *peer)
{
	if (!peer->input.len)
		buffer_free(&peer->input);
	relay_socket_watch(&peer->wire,
			   !line->resumes_at && tunnel_wants_input(&line->tunnel, peer));
}

/* Brings the watches and the timer in line with the tunnel, which may be freed. */
static void settle(struct line *line)
{
	struct tunnel *tunnel = &line->tunnel;

	tunnel->is_surplus = connection_count >= policy->connections_max;
	if (tunnel->phase != TUNNEL_OPENING || !line->resumes_at) /* a name carries data too */
		tunnel_advance(tunnel);
	if (tunnel->phase == TUNNEL_OVER) {
		hang_up(line);
		return;
	}
	report_if_opened(line);

	const bool counts = tunnel->phase != TUNNEL_OPENING && tunnel->phase != TUNNEL_PARTING &&
			    !tunnel->is_lookup;
	connection_count += counts - line->is_counted;
	line->is_counted = counts;
	watch_peer(line, &tunnel->guest);
	watch_peer(line, &tunnel->outside);
	timer_fire_by(&timer, tunnel->deadline);
	timer_fire_by(&timer, line->resumes_at);
}

/* Each read is paid for afterwards, and behind the others, so all get their turn. */
static void charge(struct line *line, uint64_t bytes)
{
	policy->usage_counters->traffic += bytes;
	if (!policy->bytes_per_s || !bytes)
		return;

	/* A timer that fires late is made up for. */
	const uint64_t now = monotonic_ns();
	paid_until = max_u64(paid_until, now - min_u64(now, NS_PER_S / PIECES_PER_S)) +
		     bytes * NS_PER_S / policy->bytes_per_s;
	line->resumes_at = paid_until > now ? paid_until : 0;
}

static int receive(struct line *line, struct peer *peer)
{
	struct tunnel *tunnel = &line->tunnel;
	const uint64_t before = peer->wire.received, traffic = policy->usage_counters->traffic;
	size_t max = PEER_PIECE;
	struct err e;

	if (policy->bytes_per_s)
		max = min_u64(max, DIV_ROUND_UP(policy->bytes_per_s, PIECES_PER_S));
	if (policy->traffic_max)
		max = min_u64(max, policy->traffic_max - min_u64(traffic, policy->traffic_max));
	if (tunnel->phase == TUNNEL_OPENING)
		max = sizeof(struct agent_opening) - peer->input.len;
	if (!max)
		return policy_check_traffic(policy, &tunnel->refusal);
	if (peer_receive(peer, max, &e) < 0)
		return tunnel->refusal.outcome ? -1 :
						 give_up(&tunnel->refusal, "tls", "%s", e.text);
	charge(line, peer->wire.received - before);
	return 0;
}

static void serve(struct line *line, struct peer *peer, uint32_t events)
{
	relay_socket_attend(&peer->wire, events);
	if ((events & ~EPOLLOUT) && (peer->wire.socket.events & EPOLLIN) && receive(line, peer) < 0)
		tunnel_abort(&line->tunnel);
	settle(line);
}

static void on_guest(struct watch *watch, uint32_t events)
{
	struct line *line = container_of(watch, struct line, tunnel.guest.wire.socket);

	serve(line, &line->tunnel.guest, events);
}

static void on_outside(struct watch *watch, uint32_t events)
{
	struct line *line = container_of(watch, struct line, tunnel.outside.wire.socket);

	serve(line, &line->tunnel.outside, events);
}

static void on_dial(struct dial *dial)
{
	settle(container_of(dial, struct line, tunnel.dial));
}

static struct line *line_make(int guest, int outside)
{
	struct line *line = xzalloc(sizeof(*line));
	struct tunnel *tunnel = &line->tunnel;

	tunnel->policy = policy;
	tunnel->secrets = secrets;
	tunnel->guest.wire.socket = watch_make(calls.loop, guest, on_guest);
	tunnel->outside.wire.socket = watch_make(calls.loop, outside, on_outside);
	tunnel->dial.socket.fd = -1;
	tunnel->dial.moved_on = on_dial;
	tunnel->is_surplus = connection_count >= policy->connections_max;
	line->began = monotonic_ns();
	list_append(&lines, &line->in_all);
	line_count++;
	return line;
}

static void pace_calls(void)
{
	const uint64_t credit = CALLS_AT_ONCE * CALL_STEP_NS;
	const bool must_wait = calls_rest_at > monotonic_ns() + credit;

	watch_set(&calls, must_wait ? 0 : EPOLLIN);
	if (must_wait)
		timer_fire_by(&timer, calls_rest_at - credit);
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
	calls_rest_at = max_u64(calls_rest_at, monotonic_ns()) + CALL_STEP_NS;
	pace_calls();
	if (line_count == LINES_MAX ||
	    (!is_inbound && (call.vsock_port != AGENT_OUTBOUND_PORT || passed.count != 1)))
		return;

	struct line *line = line_make(fd_take(&passed.fds[0]),
				      is_inbound ? fd_take(&passed.fds[1]) : -1);
	if (is_inbound)
		tunnel_begin_inbound(&line->tunnel, publication);
	else
		tunnel_begin_outbound(&line->tunnel);
	settle(line);
}

static void on_timer(struct watch *watch, uint32_t events)
{
	const uint64_t now = monotonic_ns();

	(void)timer_expired(watch);
	pace_calls();
	list_for_each(struct line, line, &lines, in_all) {
		const bool is_late = line->tunnel.deadline && line->tunnel.deadline <= now;
		const bool resumes = line->resumes_at && line->resumes_at <= now;

		if (is_late)
			tunnel_time_out(&line->tunnel);
		if (resumes)
			line->resumes_at = 0;
		timer_fire_by(&timer, line->tunnel.deadline);
		timer_fire_by(&timer, line->resumes_at);
		if (is_late || resumes)
			settle(line);
	}
	if (!line_count && now >= idle_since + IDLE_NS)
		connection_manager_close();
	if (!line_count)
		timer_fire_by(&timer, idle_since + IDLE_NS);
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
	idle_since = monotonic_ns();
	timer_fire_by(&timer, idle_since + IDLE_NS);
	return 0;
}

void connection_manager_review(void)
{
	list_for_each(struct line, line, &lines, in_all) {
		tunnel_review(&line->tunnel);
		settle(line);
	}
}

void connection_manager_close(void)
{
	list_for_each(struct line, line, &lines, in_all)
		hang_up(line);
	_exit(EXIT_SUCCESS);
}
