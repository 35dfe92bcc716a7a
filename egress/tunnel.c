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
/* More than forwarding can queue. In TLS, a peer can provoke replies and never read them. */
#define UNSENT_MAX MiB

static void set_phase(struct tunnel *tunnel, enum tunnel_phase phase, uint64_t timeout_ns)
{
	tunnel->phase = phase;
	tunnel->deadline = timeout_ns ? monotonic_ns() + timeout_ns : 0;
}

/* Runs before the guest sees the refusal, so the notice is there when its command ends. */
static void record_denial(struct tunnel *tunnel)
{
	const struct refusal *refusal = &tunnel->refusal;
	char buffer[TARGET_TEXT_SIZE];

	if (!refusal->outcome || tunnel->is_recorded || tunnel->dialer.is_not_found)
		return;

	scoped_heap char *text = xasprintf(
		"%s %s: %s", refusal->outcome == DENIED ? "denied" : "could not reach",
		*tunnel->target.host.name ? target_format(&tunnel->target, buffer) : "a connection",
		refusal->e.text);
	usage_counters_add_denial(tunnel->policy->usage, text);
	tunnel->is_recorded = true;
}

void tunnel_abort(struct tunnel *tunnel)
{
	record_denial(tunnel);
	set_phase(tunnel, TUNNEL_CLOSED, 0);
}

static void close_with_response(struct tunnel *tunnel, struct buffer *response)
{
	record_denial(tunnel);
	peer_close(&tunnel->outside);
	peer_send(&tunnel->guest, response);
	peer_shut(&tunnel->guest, true);
	set_phase(tunnel, TUNNEL_CLOSING, TIMEOUT_NS);
}

/* Ends the tunnel after its last step. A lookup gets its answer, unless the resolver failed. */
static void finish(struct tunnel *tunnel)
{
	const struct refusal *refusal = &tunnel->refusal;
	const uint8_t answer = refusal->outcome ? AGENT_NO_SUCH_NAME : AGENT_NAME_EXISTS;

	tunnel_abort(tunnel);
	if (tunnel->is_lookup && (refusal->outcome != FAILED || tunnel->dialer.is_not_found))
		relay_socket_send(&tunnel->guest.relay, &answer, sizeof(answer));
}

static int read_opening(struct tunnel *tunnel)
{
	struct buffer *input = &tunnel->guest.input;
	struct agent_outbound_header opening;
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

static int check_limits(struct tunnel *tunnel)
{
	if (!tunnel->is_over_limit || tunnel->is_lookup)
		return policy_check_traffic(tunnel->policy, &tunnel->refusal);
	return deny(&tunnel->refusal, "max-connections",
		    "the sandbox has %" PRIu64 " connections open; raise --max-connections",
		    tunnel->policy->connections_max);
}

static int step_opening(struct tunnel *tunnel)
{
	if (tunnel->guest.input.len < sizeof(struct agent_outbound_header))
		return tunnel->guest.relay.has_ended ? -1 : 0;
	if (read_opening(tunnel) < 0)
		return -1;
	/* The host's loopback name always resolves. Its connections are checked, by port. */
	if ((tunnel->is_lookup && tunnel->target.host.is_address) ||
	    policy_grant(tunnel->policy, &tunnel->target, &tunnel->grant, &tunnel->refusal) < 0 ||
	    check_limits(tunnel) < 0)
		return -1;
	tunnel->dialer.policy = tunnel->policy;
	tunnel->dialer.target = &tunnel->target;
	tunnel->dialer.is_named = tunnel->grant.has_own_rule || tunnel->target.host.is_address;
	tunnel->dialer.refusal = &tunnel->refusal;
	dialer_start(&tunnel->dialer, tunnel->guest.relay.socket.loop);
	set_phase(tunnel, TUNNEL_DIALING, 0);
	return 0;
}

/* The monitor says "OK <port>\n" once the guest has accepted. */
static int step_accepting(struct tunnel *tunnel)
{
	struct buffer *input = &tunnel->guest.input;
	const uint8_t *newline = input->len ? memchr(input->bytes, '\n', input->len) : NULL;

	if (newline) {
		buffer_consume(input, newline + 1 - input->bytes);
		set_phase(tunnel, TUNNEL_COPYING, 0);
	} else if (input->len >= OK_LINE_MAX || tunnel->guest.relay.has_ended) {
		return fail_with(&tunnel->refusal, "agent", "the sandbox's agent did not take it");
	}
	return 0;
}

static uint64_t target_secrets(const struct tunnel *tunnel)
{
	return secrets_for(tunnel->secrets, &tunnel->target);
}

static bool must_be_http(const struct tunnel *tunnel)
{
	return tunnel->grant.has_limits || dialer_is_forwarded(&tunnel->dialer);
}

static int step_dialing(struct tunnel *tunnel)
{
	tunnel->deadline = tunnel->dialer.deadline;
	if (tunnel->dialer.step != DIALER_DONE)
		return 0;
	if (tunnel->refusal.outcome || tunnel->is_lookup)
		return -1;
	tunnel->outside.relay.socket.fd = fd_take(&tunnel->dialer.socket.fd);

	const bool is_checked = tunnel->grant.is_by_name || tunnel->grant.inspects ||
				must_be_http(tunnel) || target_secrets(tunnel);
	set_phase(tunnel, is_checked ? TUNNEL_SNIFFING : TUNNEL_COPYING, 0);
	return 0;
}

static void begin_http(struct tunnel *tunnel)
{
	const uint64_t secrets = target_secrets(tunnel);
	const struct dialer *dialer = &tunnel->dialer;
	const char *proxy_headers = dialer_is_forwarded(dialer) ? dialer->upstream.headers : NULL;
	const bool has_credentials = proxy_headers && *proxy_headers;

	tunnel->http = (struct http_filter){
		.policy = tunnel->policy,
		.target = &tunnel->target,
		.secrets = secrets || has_credentials ? tunnel->secrets : NULL,
		.injected = tunnel->outside.tls ? secrets : 0, /* only for a verified server */
		.checks_host = tunnel->grant.is_by_name || secrets,
		.proxy_headers = proxy_headers,
	};
	http_filter_init(&tunnel->http);
	set_phase(tunnel, TUNNEL_HTTP, 0);
}

static int on_client_hello(struct tunnel *tunnel, const char *server_name)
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
	if (!tunnel->grant.inspects && !target_secrets(tunnel)) {
		if (tunnel->grant.has_limits)
			return deny(refusal, "unseen",
				    "TLS hides the requests that its rule limits; add 'inspect' to "
				    "the rule");
		set_phase(tunnel, TUNNEL_COPYING, 0);
		return 0;
	}
	if (peer_start_tls(&tunnel->guest, tls_new_server(host, &e), &e) < 0 ||
	    peer_start_tls(&tunnel->outside, tls_new_client(host, &e), &e) < 0)
		return fail_with(refusal, "tls", "%s", e.text);
	set_phase(tunnel, TUNNEL_TLS_HANDSHAKE, TIMEOUT_NS);
	return 0;
}

static bool is_ssh(const struct buffer *input)
{
	return input->len >= strlen("SSH-") && memcmp(input->bytes, "SSH-", strlen("SSH-")) == 0;
}

static int on_protocol(struct tunnel *tunnel, enum protocol protocol, const char *server_name)
{
	const struct buffer *input = &tunnel->guest.input;

	if (protocol == PROTOCOL_HTTP) {
		begin_http(tunnel);
		return 0;
	}
	if (dialer_is_forwarded(&tunnel->dialer))
		return fail_with(&tunnel->refusal, "proxy",
				 "the host's proxy takes only HTTP for port 80");
	if (protocol == PROTOCOL_TLS)
		return on_client_hello(tunnel, server_name);
	if (protocol != PROTOCOL_OTHER)
		return deny(&tunnel->refusal, "server-name", "its TLS hello is malformed");
	if (tunnel->grant.has_limits)
		return deny(&tunnel->refusal, "unseen",
			    "its rule limits requests, and this is no HTTP");
	/* A TLS server might accept a hello that sniff() does not know, for any name. */
	if (tunnel->grant.is_by_name && tunnel->target.port == HTTPS_PORT && input->len &&
	    !is_ssh(input))
		return deny(
			&tunnel->refusal, "server-name",
			"this is neither TLS, HTTP nor SSH; allow the server's address instead");
	tunnel->scans_first_line = tunnel->grant.is_by_name;
	set_phase(tunnel, TUNNEL_COPYING, 0);
	return 0;
}

static void forward_eof(struct peer *from, struct peer *to)
{
	if (peer_has_ended(from) && !from->input.len)
		peer_shut(to, !from->tls || from->tls_has_ended);
}

static void copy(struct peer *from, struct peer *to)
{
	peer_send(to, &from->input);
	forward_eof(from, to);
}

static int step_sniffing(struct tunnel *tunnel)
{
	const struct peer *guest = &tunnel->guest;
	char server_name[HOST_NAME_SIZE];
	const enum protocol protocol = sniff(guest->input.bytes, guest->input.len, server_name);
	const bool is_undecided = protocol == PROTOCOL_UNDECIDED;

	if (!must_be_http(tunnel)) /* in some protocols the server speaks first */
		copy(&tunnel->outside, &tunnel->guest);
	if (!is_undecided && protocol != PROTOCOL_TLS_BEGUN)
		return on_protocol(tunnel, protocol, server_name);
	if (guest->relay.has_ended && !guest->input.len) {
		set_phase(tunnel, must_be_http(tunnel) ? TUNNEL_CLOSED : TUNNEL_COPYING, 0);
		return 0;
	}
	if (guest->relay.has_ended)
		return on_protocol(tunnel, is_undecided ? PROTOCOL_OTHER : protocol, "");
	if (guest->input.len && !tunnel->deadline)
		set_phase(tunnel, TUNNEL_SNIFFING,
			  is_undecided && !must_be_http(tunnel) ? UNDECIDED_NS : TIMEOUT_NS);
	return 0;
}

static int step_tls_handshake(struct tunnel *tunnel)
{
	if (peer_is_ready(&tunnel->guest) && peer_is_ready(&tunnel->outside))
		begin_http(tunnel);
	else if (!peer_is_ready(&tunnel->outside) && tunnel->outside.relay.has_ended)
		return fail_with(&tunnel->refusal, "tls", "it hung up during the TLS handshake");
	else if (!peer_is_ready(&tunnel->guest) && tunnel->guest.relay.has_ended)
		return fail_with(&tunnel->refusal, "tls",
				 "the sandbox's client left the TLS handshake; let it trust the "
				 "system's roots");
	return 0;
}

static int step_copying(struct tunnel *tunnel)
{
	const struct buffer *input = &tunnel->guest.input;

	if (tunnel->scans_first_line && first_line_is_http(&tunnel->line, input->bytes, input->len))
		return deny(&tunnel->refusal, "bad-request", "a request's first line is malformed");
	copy(&tunnel->guest, &tunnel->outside);
	copy(&tunnel->outside, &tunnel->guest);
	return 0;
}

/* The response goes first, since its end lets the next request through. */
static int step_http(struct tunnel *tunnel)
{
	struct peer *guest = &tunnel->guest, *server = &tunnel->outside;
	struct http_filter *http = &tunnel->http;
	struct refusal *refusal = &tunnel->refusal;
	const bool has_ended = peer_has_ended(server);
	scoped_buffer to_guest = { 0 }, to_server = { 0 };

	if (http_filter_responses(http, &server->input, has_ended, &to_guest, refusal) < 0 ||
	    http_filter_requests(http, &guest->input, &to_server, refusal) < 0) {
		if (!http_filter_write_error(http, refusal, &to_guest))
			return -1;
		close_with_response(tunnel, &to_guest);
		return 0;
	}
	peer_send(guest, &to_guest);
	peer_send(server, &to_server);
	if (peer_has_ended(server)) /* a queued request would wait for ever */
		buffer_free(&guest->input);
	forward_eof(server, guest);
	forward_eof(guest, server);
	return 0;
}

/* Closing at once would reset the guest's connection, perhaps before it has read the error. */
static int step_closing(struct tunnel *tunnel)
{
	const struct relay_socket *relay = &tunnel->guest.relay;

	buffer_free(&tunnel->guest.input);
	return relay->has_ended && !relay->unsent.len ? -1 : 0;
}

static bool is_flowing(const struct tunnel *tunnel)
{
	return tunnel->phase == TUNNEL_COPYING || tunnel->phase == TUNNEL_HTTP;
}

void tunnel_advance(struct tunnel *tunnel)
{
	/* A step returns -1 to end the tunnel, with or without a refusal. */
	static int (*const steps[])(struct tunnel *tunnel) = {
		[TUNNEL_OPENING] = step_opening,
		[TUNNEL_ACCEPTING] = step_accepting,
		[TUNNEL_DIALING] = step_dialing,
		[TUNNEL_SNIFFING] = step_sniffing,
		[TUNNEL_TLS_HANDSHAKE] = step_tls_handshake,
		[TUNNEL_COPYING] = step_copying,
		[TUNNEL_HTTP] = step_http,
		[TUNNEL_CLOSING] = step_closing,
	};
	const struct relay_socket *guest = &tunnel->guest.relay, *outside = &tunnel->outside.relay;

	for (enum tunnel_phase done = TUNNEL_CLOSED;
	     tunnel->phase != TUNNEL_CLOSED && tunnel->phase != done;) {
		done = tunnel->phase;
		if (steps[done](tunnel) < 0)
			finish(tunnel);
	}
	if (tunnel->phase != TUNNEL_CLOSING && relay_is_done(guest, outside))
		tunnel_abort(tunnel);
	else if (is_flowing(tunnel) &&
		 (guest->has_ended || outside->has_ended || guest->is_broken || outside->is_broken))
		set_phase(tunnel, tunnel->phase, HALF_CLOSED_NS);
}

bool tunnel_wants_input(const struct tunnel *tunnel, const struct peer *from)
{
	const bool is_guest = from == &tunnel->guest;
	const struct peer *to = is_guest ? &tunnel->outside : &tunnel->guest;

	if (from->input.len >= SNIFF_MAX || from->relay.unsent.len >= UNSENT_MAX)
		return false;
	switch (tunnel->phase) {
	case TUNNEL_OPENING:
	case TUNNEL_ACCEPTING:
	case TUNNEL_CLOSING:
		return is_guest;
	case TUNNEL_DIALING:
	case TUNNEL_CLOSED:
		return false;
	case TUNNEL_SNIFFING:
		return is_guest || (!must_be_http(tunnel) && relay_socket_has_room(&to->relay));
	default:
		return relay_socket_has_room(&to->relay);
	}
}

void tunnel_time_out(struct tunnel *tunnel)
{
	const struct buffer *input = &tunnel->guest.input;
	char name[HOST_NAME_SIZE];

	if (tunnel->phase == TUNNEL_DIALING) {
		dialer_time_out(&tunnel->dialer);
	} else if (tunnel->phase == TUNNEL_SNIFFING &&
		   sniff(input->bytes, input->len, name) == PROTOCOL_UNDECIDED) {
		if (on_protocol(tunnel, PROTOCOL_OTHER, "") < 0)
			tunnel_abort(tunnel);
	} else {
		if (!tunnel->refusal.outcome && !is_flowing(tunnel))
			(void)fail_with(&tunnel->refusal, "stalled",
					"it stalled before any data flowed");
		tunnel_abort(tunnel);
	}
}

static int recheck_outbound(struct tunnel *tunnel, struct refusal *refusal)
{
	const struct policy *policy = tunnel->policy;
	const struct target *target = &tunnel->target;
	const struct grant before = tunnel->grant, *grant = &tunnel->grant;
	struct http_filter *http = &tunnel->http;

	if (policy_grant(policy, target, &tunnel->grant, refusal) < 0)
		return -1;
	if (!target->host.is_address && dialer_recheck(&tunnel->dialer, refusal) < 0)
		return -1;
	if (tunnel->phase == TUNNEL_HTTP && http->line.method &&
	    policy_check_request(policy, target, &http->line, false, refusal) < 0)
		return -1;
	http->checks_host |= grant->is_by_name;
	if (tunnel->phase == TUNNEL_COPYING &&
	    (grant->has_limits || (grant->is_by_name && !before.is_by_name)))
		return deny(refusal, "unseen",
			    "the new rule needs checks that it did not get; connect again");
	return 0;
}

void tunnel_recheck(struct tunnel *tunnel)
{
	const struct publication *old = &tunnel->publication;
	const struct publication *new = policy_find_publication(tunnel->policy, old->outside.port);

	if (tunnel->phase == TUNNEL_OPENING || tunnel->phase >= TUNNEL_CLOSING)
		return;
	if (tunnel->is_inbound && (!new || new->guest_port != old->guest_port))
		tunnel_abort(tunnel);
	if (!tunnel->is_inbound && recheck_outbound(tunnel, &tunnel->refusal) < 0)
		tunnel_abort(tunnel);
}

void tunnel_begin_outbound(struct tunnel *tunnel)
{
	set_phase(tunnel, TUNNEL_OPENING, TIMEOUT_NS);
}

void tunnel_begin_inbound(struct tunnel *tunnel, const struct publication *publication)
{
	const struct agent_inbound_header header = { .port = publication->guest_port };
	struct host *client = &tunnel->target.host;
	union socket_address from = { 0 };
	scoped_buffer request = { 0 };

	getpeername(tunnel->outside.relay.socket.fd, &from.any, &(socklen_t){ sizeof(from) });
	client->address = address_of_socket(&from.any);
	address_format(&client->address, client->name);
	tunnel->is_inbound = true;
	tunnel->publication = *publication;
	if (check_limits(tunnel) < 0) {
		tunnel_abort(tunnel);
		return;
	}
	buffer_printf(&request, "CONNECT %d\n", AGENT_INBOUND_PORT);
	buffer_append(&request, &header, sizeof(header));
	peer_send(&tunnel->guest, &request);
	set_phase(tunnel, TUNNEL_ACCEPTING, TIMEOUT_NS);
}

void tunnel_free(struct tunnel *tunnel)
{
	dialer_free(&tunnel->dialer);
	http_filter_free(&tunnel->http);
	peer_close(&tunnel->guest);
	peer_close(&tunnel->outside);
}
