#include "egress/tunnel.h"

#include <inttypes.h>

#include "base/fd.h"
#include "egress/tls_intercept.h"
#include "proto/agent.h"

#define TIMEOUT_NS (120 * NS_PER_S) /* for each step before the data flows */
#define HALF_CLOSED_NS (900 * NS_PER_S)
#define UNDECIDED_NS NS_PER_S
#define HTTPS_PORT 443
#define OK_LINE_MAX 32
/* Above what the other peer can cause. TLS lets a peer ask for answers and not read them. */
#define UNSENT_MAX MiB

static void enter(struct tunnel *tunnel, enum tunnel_phase phase, uint64_t timeout_ns)
{
	tunnel->phase = phase;
	tunnel->deadline = timeout_ns ? monotonic_ns() + timeout_ns : 0;
}

/* Before the guest can learn of it, so that the notice is there when its command ends. */
static void tell_user(struct tunnel *tunnel)
{
	const struct refusal *refusal = &tunnel->refusal;
	char buffer[TARGET_TEXT_SIZE];

	if (!refusal->outcome || tunnel->is_told || tunnel->dial.is_unknown)
		return;

	scoped_heap char *text = xasprintf(
		"%s %s: %s", refusal->outcome == DENIED ? "denied" : "could not reach",
		*tunnel->target.host.name ? target_format(&tunnel->target, buffer) : "a connection",
		refusal->e.text);
	usage_counters_add_denial(tunnel->policy->usage_counters, text);
	tunnel->is_told = true;
}

void tunnel_abort(struct tunnel *tunnel)
{
	tell_user(tunnel);
	enter(tunnel, TUNNEL_OVER, 0);
}

static void part(struct tunnel *tunnel, struct buffer *last_word)
{
	tell_user(tunnel);
	peer_close(&tunnel->outside);
	peer_send(&tunnel->guest, last_word);
	peer_shut(&tunnel->guest, true);
	enter(tunnel, TUNNEL_PARTING, TIMEOUT_NS);
}

static void answer_lookup(struct tunnel *tunnel)
{
	const struct refusal *refusal = &tunnel->refusal;
	const uint8_t finding = refusal->outcome ? AGENT_NO_SUCH_NAME : AGENT_NAME_EXISTS;

	tunnel_abort(tunnel);
	if (refusal->outcome != FAILED || tunnel->dial.is_unknown)
		relay_socket_send(&tunnel->guest.wire, &finding, sizeof(finding));
}

static int read_opening(struct tunnel *tunnel)
{
	struct buffer *input = &tunnel->guest.input;
	struct agent_opening opening;
	struct host host;
	struct err e;

	memcpy(&opening, input->bytes, sizeof(opening));
	buffer_consume(input, sizeof(opening));
	tunnel->is_lookup = opening.purpose == AGENT_LOOK_UP;
	if (opening.version != AGENT_VERSION || opening.purpose > AGENT_CONNECT ||
	    tunnel->is_lookup == (opening.port != 0))
		return deny(&tunnel->refusal, "bad-call", "the sandbox's agent broke the protocol");
	if (host_parse(&host, opening.host, strnlen(opening.host, sizeof(opening.host)), &e) < 0)
		return deny(&tunnel->refusal, "bad-call", "%s", e.text);
	tunnel->target = (struct target){ .host = host, .port = opening.port };
	return 0;
}

static int check_room(struct tunnel *tunnel)
{
	if (!tunnel->is_surplus || tunnel->is_lookup)
		return policy_check_traffic(tunnel->policy, &tunnel->refusal);
	return deny(&tunnel->refusal, "max-connections",
		    "the sandbox has %" PRIu64 " connections open; raise --max-connections",
		    tunnel->policy->connections_max);
}

static int take_opening(struct tunnel *tunnel)
{
	if (tunnel->guest.input.len < sizeof(struct agent_opening))
		return tunnel->guest.wire.has_ended ? -1 : 0;
	if (read_opening(tunnel) < 0)
		return -1;
	/* The host's loopback is better judged, and explained, once its port is known. */
	if ((tunnel->is_lookup && tunnel->target.host.is_address) ||
	    policy_grant(tunnel->policy, &tunnel->target, &tunnel->grant, &tunnel->refusal) < 0 ||
	    check_room(tunnel) < 0)
		return -1;
	tunnel->dial.policy = tunnel->policy;
	tunnel->dial.target = &tunnel->target;
	tunnel->dial.is_named = tunnel->grant.has_own_rule || tunnel->target.host.is_address;
	tunnel->dial.refusal = &tunnel->refusal;
	dial_begin(&tunnel->dial, tunnel->guest.wire.socket.loop);
	enter(tunnel, TUNNEL_DIALING, 0);
	return 0;
}

/* The monitor says "OK <port>\n" once the guest has accepted. */
static int take_greeting(struct tunnel *tunnel)
{
	struct buffer *input = &tunnel->guest.input;
	const uint8_t *newline = input->len ? memchr(input->bytes, '\n', input->len) : NULL;

	if (!newline && (input->len >= OK_LINE_MAX || tunnel->guest.wire.has_ended))
		return give_up(&tunnel->refusal, "agent", "the sandbox's agent did not take it");
	if (newline) {
		buffer_consume(input, newline + 1 - input->bytes);
		enter(tunnel, TUNNEL_COPYING, 0);
	}
	return 0;
}

static uint64_t own_secrets(const struct tunnel *tunnel)
{
	return secrets_for(tunnel->secrets, &tunnel->target);
}

static bool must_be_http(const struct tunnel *tunnel)
{
	return tunnel->grant.has_limits || dial_is_forwarded(&tunnel->dial);
}

static int take_connection(struct tunnel *tunnel)
{
	tunnel->deadline = tunnel->dial.deadline;
	if (tunnel->dial.step != DIAL_OVER)
		return 0;
	if (tunnel->refusal.outcome || tunnel->is_lookup)
		return -1;
	tunnel->outside.wire.socket.fd = fd_take(&tunnel->dial.socket.fd);

	const bool is_checked = tunnel->grant.is_by_name || tunnel->grant.inspects ||
				must_be_http(tunnel) || own_secrets(tunnel);
	enter(tunnel, is_checked ? TUNNEL_SNIFFING : TUNNEL_COPYING, 0);
	return 0;
}

static void begin_exchange(struct tunnel *tunnel)
{
	const uint64_t secrets = own_secrets(tunnel);
	const char *proxy_headers = dial_is_forwarded(&tunnel->dial) ? tunnel->dial.chain.headers :
								       NULL;
	const bool has_credentials = proxy_headers && *proxy_headers;

	tunnel->exchange = (struct exchange){
		.policy = tunnel->policy,
		.target = &tunnel->target,
		.secrets = secrets || has_credentials ? tunnel->secrets : NULL,
		.filled_in = tunnel->outside.tls ? secrets : 0, /* only for a verified server */
		.checks_host = tunnel->grant.is_by_name || secrets,
		.proxy_headers = proxy_headers,
	};
	exchange_begin(&tunnel->exchange);
	enter(tunnel, TUNNEL_EXCHANGING, 0);
}

static int take_hello(struct tunnel *tunnel, const char *server_name)
{
	const struct host *host = &tunnel->target.host;
	struct refusal *refusal = &tunnel->refusal;
	struct host named;
	struct err e;

	if (tunnel->grant.is_by_name &&
	    (host_parse(&named, server_name, strlen(server_name), &e) < 0 ||
	     strcmp(named.name, host->name) != 0))
		return deny(refusal, "server-name",
			    "TLS asks for the server '%s'; connect to that one", server_name);
	if (!tunnel->grant.inspects && !own_secrets(tunnel)) {
		if (tunnel->grant.has_limits)
			return deny(refusal, "unseen",
				    "TLS hides the requests that its rule limits; add 'inspect' to "
				    "the rule");
		enter(tunnel, TUNNEL_COPYING, 0);
		return 0;
	}
	if (peer_start_tls(&tunnel->guest, tls_pose_as(host, &e), &e) < 0 ||
	    peer_start_tls(&tunnel->outside, tls_reach(host, &e), &e) < 0)
		return give_up(refusal, "tls", "%s", e.text);
	enter(tunnel, TUNNEL_SHAKING_HANDS, TIMEOUT_NS);
	return 0;
}

static bool is_ssh(const struct buffer *input)
{
	return input->len >= strlen("SSH-") && memcmp(input->bytes, "SSH-", strlen("SSH-")) == 0;
}

static int take_protocol(struct tunnel *tunnel, enum protocol protocol, const char *server_name)
{
	const struct buffer *input = &tunnel->guest.input;

	if (protocol == PROTOCOL_HTTP) {
		begin_exchange(tunnel);
		return 0;
	}
	if (dial_is_forwarded(&tunnel->dial))
		return give_up(&tunnel->refusal, "proxy",
			       "the host's proxy takes only HTTP for port 80");
	if (protocol == PROTOCOL_TLS)
		return take_hello(tunnel, server_name);
	if (protocol != PROTOCOL_OTHER)
		return deny(&tunnel->refusal, "server-name", "its TLS hello is malformed");
	if (tunnel->grant.has_limits)
		return deny(&tunnel->refusal, "unseen",
			    "its rule limits requests, and this is no HTTP");
	/* Whatever else a TLS server might take there, it does not get unchecked. */
	if (tunnel->grant.is_by_name && tunnel->target.port == HTTPS_PORT && input->len &&
	    !is_ssh(input))
		return deny(
			&tunnel->refusal, "server-name",
			"this is neither TLS, HTTP nor SSH; allow the server's address instead");
	tunnel->watches_line = tunnel->grant.is_by_name;
	enter(tunnel, TUNNEL_COPYING, 0);
	return 0;
}

static void pass_on_end(struct peer *from, struct peer *to)
{
	if (peer_has_ended(from) && !from->input.len)
		peer_shut(to, !from->tls || from->tls_has_ended);
}

static void copy(struct peer *from, struct peer *to)
{
	peer_send(to, &from->input);
	pass_on_end(from, to);
}

static int take_first_bytes(struct tunnel *tunnel)
{
	const struct peer *guest = &tunnel->guest;
	char server_name[HOST_NAME_SIZE];
	const enum protocol protocol = sniff(guest->input.bytes, guest->input.len, server_name);

	if (!must_be_http(tunnel)) /* in some protocols the server speaks first */
		copy(&tunnel->outside, &tunnel->guest);
	if (protocol != PROTOCOL_UNDECIDED && protocol != PROTOCOL_TLS_BEGUN)
		return take_protocol(tunnel, protocol, server_name);
	if (guest->wire.has_ended && !guest->input.len) {
		enter(tunnel, must_be_http(tunnel) ? TUNNEL_OVER : TUNNEL_COPYING, 0);
		return 0;
	}
	if (guest->wire.has_ended)
		return take_protocol(tunnel,
				     protocol == PROTOCOL_UNDECIDED ? PROTOCOL_OTHER : protocol,
				     "");
	if (guest->input.len && !tunnel->deadline)
		enter(tunnel, TUNNEL_SNIFFING,
		      protocol == PROTOCOL_UNDECIDED && !must_be_http(tunnel) ? UNDECIDED_NS :
										TIMEOUT_NS);
	return 0;
}

static int shake_hands(struct tunnel *tunnel)
{
	if (peer_is_ready(&tunnel->guest) && peer_is_ready(&tunnel->outside))
		begin_exchange(tunnel);
	else if (!peer_is_ready(&tunnel->outside) && tunnel->outside.wire.has_ended)
		return give_up(&tunnel->refusal, "tls", "it hung up during the TLS handshake");
	else if (!peer_is_ready(&tunnel->guest) && tunnel->guest.wire.has_ended)
		return give_up(&tunnel->refusal, "tls",
			       "the sandbox's client left the TLS handshake; let it trust the "
			       "system's roots");
	return 0;
}

static int copy_both_ways(struct tunnel *tunnel)
{
	const struct buffer *input = &tunnel->guest.input;

	if (tunnel->watches_line && first_line_is_http(&tunnel->line, input->bytes, input->len))
		return deny(&tunnel->refusal, "bad-request", "a request's first line is malformed");
	copy(&tunnel->guest, &tunnel->outside);
	copy(&tunnel->outside, &tunnel->guest);
	return 0;
}

/* The answer goes first, since its end lets the next request through. */
static int exchange_both_ways(struct tunnel *tunnel)
{
	struct peer *guest = &tunnel->guest, *server = &tunnel->outside;
	scoped_buffer to_guest = { 0 };
	scoped_buffer to_server = { 0 };

	if (exchange_from_server(&tunnel->exchange, &server->input, peer_has_ended(server),
				 &to_guest, &tunnel->refusal) < 0 ||
	    exchange_from_guest(&tunnel->exchange, &guest->input, &to_server, &tunnel->refusal) <
		    0) {
		if (!exchange_explain(&tunnel->exchange, &tunnel->refusal, &to_guest))
			return -1;
		part(tunnel, &to_guest);
		return 0;
	}
	peer_send(guest, &to_guest);
	peer_send(server, &to_server);
	if (peer_has_ended(server)) /* what waits for an answer's end would wait for ever */
		buffer_free(&guest->input);
	pass_on_end(server, guest);
	pass_on_end(guest, server);
	return 0;
}

/* Closing at once would reset the guest's connection, perhaps before it has read why. */
static int await_parting(struct tunnel *tunnel)
{
	const struct relay_socket *wire = &tunnel->guest.wire;

	buffer_free(&tunnel->guest.input);
	return wire->has_ended && !wire->unsent.len ? -1 : 0;
}

static bool is_flowing(const struct tunnel *tunnel)
{
	return tunnel->phase == TUNNEL_COPYING || tunnel->phase == TUNNEL_EXCHANGING;
}

void tunnel_advance(struct tunnel *tunnel)
{
	static int (*const steps[])(struct tunnel *tunnel) = {
		[TUNNEL_OPENING] = take_opening,	  [TUNNEL_GREETING] = take_greeting,
		[TUNNEL_DIALING] = take_connection,	  [TUNNEL_SNIFFING] = take_first_bytes,
		[TUNNEL_SHAKING_HANDS] = shake_hands,	  [TUNNEL_COPYING] = copy_both_ways,
		[TUNNEL_EXCHANGING] = exchange_both_ways, [TUNNEL_PARTING] = await_parting,
	};
	const struct relay_socket *guest = &tunnel->guest.wire, *outside = &tunnel->outside.wire;

	for (enum tunnel_phase done = TUNNEL_OVER;
	     tunnel->phase != TUNNEL_OVER && tunnel->phase != done;) {
		done = tunnel->phase;
		if (steps[done](tunnel) < 0)
			(tunnel->is_lookup ? answer_lookup : tunnel_abort)(tunnel);
	}
	if (tunnel->phase != TUNNEL_PARTING && wires_are_done(guest, outside))
		tunnel_abort(tunnel);
	else if (is_flowing(tunnel) &&
		 (guest->has_ended || outside->has_ended || guest->is_broken || outside->is_broken))
		enter(tunnel, tunnel->phase, HALF_CLOSED_NS);
}

bool tunnel_wants_input(const struct tunnel *tunnel, const struct peer *from)
{
	const bool is_guest = from == &tunnel->guest;
	const struct peer *to = is_guest ? &tunnel->outside : &tunnel->guest;

	if (from->input.len >= SNIFF_MAX || from->wire.unsent.len >= UNSENT_MAX)
		return false;
	switch (tunnel->phase) {
	case TUNNEL_OPENING:
	case TUNNEL_GREETING:
	case TUNNEL_PARTING:
		return is_guest;
	case TUNNEL_DIALING:
	case TUNNEL_OVER:
		return false;
	case TUNNEL_SNIFFING:
		return is_guest || (!must_be_http(tunnel) && relay_socket_has_room(&to->wire));
	default:
		return relay_socket_has_room(&to->wire);
	}
}

void tunnel_time_out(struct tunnel *tunnel)
{
	const struct buffer *input = &tunnel->guest.input;
	char name[HOST_NAME_SIZE];

	if (tunnel->phase == TUNNEL_DIALING) {
		dial_time_out(&tunnel->dial);
	} else if (tunnel->phase == TUNNEL_SNIFFING &&
		   sniff(input->bytes, input->len, name) == PROTOCOL_UNDECIDED) {
		if (take_protocol(tunnel, PROTOCOL_OTHER, "") < 0)
			tunnel_abort(tunnel);
	} else {
		if (!tunnel->refusal.outcome && !is_flowing(tunnel))
			(void)give_up(&tunnel->refusal, "stalled",
				      "it stalled before any data flowed");
		tunnel_abort(tunnel);
	}
}

static int review_outbound(struct tunnel *tunnel, struct refusal *refusal)
{
	const struct policy *policy = tunnel->policy;
	const struct target *target = &tunnel->target;
	const struct grant before = tunnel->grant, *grant = &tunnel->grant;
	struct exchange *exchange = &tunnel->exchange;

	if (policy_grant(policy, target, &tunnel->grant, refusal) < 0)
		return -1;
	if (!target->host.is_address && dial_review(&tunnel->dial, refusal) < 0)
		return -1;
	if (tunnel->phase == TUNNEL_EXCHANGING && exchange->line.method &&
	    policy_check_request(policy, target, &exchange->line, false, refusal) < 0)
		return -1;
	exchange->checks_host |= grant->is_by_name;
	if (tunnel->phase == TUNNEL_COPYING &&
	    (grant->has_limits || (grant->is_by_name && !before.is_by_name)))
		return deny(refusal, "unseen",
			    "the new rule needs checks that it did not get; connect again");
	return 0;
}

void tunnel_review(struct tunnel *tunnel)
{
	const struct publication *own = &tunnel->publication;
	const struct publication *now = policy_find_publication(tunnel->policy, own->outside.port);

	if (tunnel->phase == TUNNEL_OPENING || tunnel->phase >= TUNNEL_PARTING)
		return;
	if (tunnel->is_inbound ? !now || now->guest_port != own->guest_port :
				 review_outbound(tunnel, &tunnel->refusal) < 0)
		tunnel_abort(tunnel);
}

void tunnel_begin_outbound(struct tunnel *tunnel)
{
	enter(tunnel, TUNNEL_OPENING, TIMEOUT_NS);
}

void tunnel_begin_inbound(struct tunnel *tunnel, const struct publication *publication)
{
	const struct agent_arrival arrival = { .port = publication->guest_port };
	struct host *client = &tunnel->target.host;
	union socket_address from = { 0 };
	scoped_buffer greeting = { 0 };

	getpeername(tunnel->outside.wire.socket.fd, &from.any, &(socklen_t){ sizeof(from) });
	client->address = address_of_socket(&from.any);
	address_format(&client->address, client->name);
	tunnel->is_inbound = true;
	tunnel->publication = *publication;
	if (check_room(tunnel) < 0) {
		tunnel_abort(tunnel);
		return;
	}
	buffer_printf(&greeting, "CONNECT %d\n", AGENT_INBOUND_PORT);
	buffer_append(&greeting, &arrival, sizeof(arrival));
	peer_send(&tunnel->guest, &greeting);
	enter(tunnel, TUNNEL_GREETING, TIMEOUT_NS);
}

void tunnel_free(struct tunnel *tunnel)
{
	dial_free(&tunnel->dial);
	exchange_free(&tunnel->exchange);
	peer_close(&tunnel->guest);
	peer_close(&tunnel->outside);
}
