/*
 * Fuzzes what a guest and a server send through the proxy, and queries to the agent's DNS server.
 */
#include <sys/socket.h>

#include "egress/tls_intercept.h"
#include "egress/tunnel.h"
#include "guest/agent/network/dns_message.h"
#include "proto/agent.h"
#include "tests/fuzz/rig/fuzz.h"

#define NAME "a.test"
#define SECRET "sk-0123456789"
#define PLACEHOLDER "wick-secret-KEY-placeholder"
#define BUFFERED_MAX (4 * HTTP_HEAD_MAX)

enum subject { HTTP_FILTER, TUNNEL, HELLO, QUERY, SUBJECTS };

static struct usage_counters usage;
static struct secrets secrets;
static int server_fd = -1;

static bool is_host_address(const struct address *address)
{
	return false;
}

static struct policy policy = { .usage = &usage, .is_host_address = is_host_address };

/* The dialer only makes a socket pair, and TLS is never intercepted. */
void dialer_start(struct dialer *dialer, struct loop *loop)
{
	int ends[2];

	require(strcmp(dialer->target->host.name, NAME) == 0);
	require_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	dialer->socket.fd = ends[0];
	dialer->step = DIALER_DONE;
	server_fd = ends[1];
}

void dialer_free(struct dialer *dialer)
{
	fd_drop(&dialer->socket.fd);
}

void dialer_time_out(struct dialer *dialer)
{
	require(false);
}

int dialer_recheck(const struct dialer *dialer, struct refusal *refusal)
{
	return 0;
}

SSL *tls_new_server(const struct host *host, struct err *e)
{
	(void)fail(e, "no TLS here");
	return NULL;
}

SSL *tls_new_client(const struct host *host, struct err *e)
{
	return tls_new_server(host, e);
}

/* Parses the forwarded requests again: each must name the allowed host, and fit the rule. */
static void check_requests(struct buffer *sent, uint64_t count)
{
	const struct host host = { .name = NAME };
	struct http_message request = { 0 };

	for (; count; count--) {
		size_t hosts = 0;

		http_message_begin(&request, HTTP_REQUEST);
		require_ok(http_message_feed(&request, sent, &last_error));
		require(request.has_head && (request.is_complete || count == 1));
		require(request.parser.method != HTTP_DELETE);
		for (struct http_header header = { 0 };
		     http_message_next_header(&request, &header);) {
			hosts += http_header_is(&header, "Host");
			require(!http_header_is(&header, "Host") ||
				host_is_authority(&host, header.value, strlen(header.value)));
		}
		require(hosts == 1);
	}
	http_message_free(&request);
}

/* Each part's first byte says who sends it. */
static void fuzz_http_filter(struct input *in)
{
	const struct target target = { .host = { .name = NAME }, .port = 443 };
	struct http_filter filter = { .policy = &policy,
				      .target = &target,
				      .secrets = &secrets,
				      .injected = 1,
				      .checks_host = true };
	scoped_buffer from_guest = { 0 }, from_server = { 0 }, to_guest = { 0 }, to_server = { 0 };
	struct refusal refusal = { .outcome = NOT_REFUSED };

	http_filter_init(&filter);
	while (in->len) {
		struct input part = take_part(in);
		struct buffer *from = take_u8(&part) & 1 ? &from_server : &from_guest;
		scoped_buffer sent = { 0 };

		buffer_append(from, part.at, part.len);
		if (http_filter_responses(&filter, &from_server, !in->len, &to_guest, &refusal) <
			    0 ||
		    http_filter_requests(&filter, &from_guest, &sent, &refusal) < 0)
			break;
		buffer_append(&to_server, sent.bytes, sent.len);
	}
	require(!to_guest.len || filter.is_websocket ||
		!memmem(to_guest.bytes, to_guest.len, SECRET, strlen(SECRET)));
	check_requests(&to_server, filter.request_count);
	require(!to_server.len || filter.is_websocket);
	if (refusal.outcome)
		(void)!http_filter_write_error(&filter, &refusal, &to_guest);
	http_filter_free(&filter);
}

static void poll_peer(struct tunnel *tunnel, struct peer *peer, int far_end)
{
	static uint8_t sink[PEER_CHUNK_SIZE];

	if (peer->relay.socket.fd < 0)
		return;
	relay_socket_flush(&peer->relay);
	if (!peer->relay.has_ended && tunnel_wants_input(tunnel, peer))
		require_ok(peer_receive(peer, PEER_CHUNK_SIZE, &last_error));
	tunnel_advance(tunnel);
	if (far_end >= 0)
		(void)recv(far_end, sink, sizeof(sink), 0);
	require(peer->input.len + peer->relay.unsent.len <= BUFFERED_MAX);
}

static void apply_step(struct tunnel *tunnel, struct input part, int *guest_fd)
{
	const uint8_t step = take_u8(&part);
	int *fd = step & 1 ? &server_fd : guest_fd;

	if (*fd < 0)
		return;
	switch (step / 2 % 8) {
	case 1:
		shutdown(*fd, SHUT_WR);
		break;
	case 2:
		fd_drop(fd);
		break;
	case 3:
		if (tunnel->deadline)
			tunnel_time_out(tunnel);
		break;
	case 4:
		tunnel_recheck(tunnel);
		break;
	default:
		(void)send(*fd, part.at, part.len, MSG_NOSIGNAL);
	}
}

static void fuzz_tunnel(struct input *in)
{
	struct tunnel tunnel = { .policy = &policy,
				 .secrets = &secrets,
				 .outside.relay.socket.fd = -1,
				 .dialer.socket.fd = -1 };
	const struct agent_outbound_header opening = { .version = AGENT_VERSION,
						       .purpose = AGENT_CONNECT,
						       .port = take_u8(in),
						       .host = NAME };
	int ends[2];

	require_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	tunnel.guest.relay.socket.fd = ends[0];
	tunnel_begin_outbound(&tunnel);
	if (opening.port)
		require_ok(write_all(ends[1], &opening, sizeof(opening)));
	while (in->len && tunnel.phase != TUNNEL_CLOSED) {
		apply_step(&tunnel, take_part(in), &ends[1]);
		poll_peer(&tunnel, &tunnel.guest, ends[1]);
		poll_peer(&tunnel, &tunnel.outside, server_fd);
	}

	/* The tunnel must end once both peers have gone. */
	fd_drop(&ends[1]);
	for (int polls = 0; tunnel.phase != TUNNEL_CLOSED; polls++) {
		require(polls < 1000);
		fd_drop(&server_fd);
		poll_peer(&tunnel, &tunnel.guest, -1);
		poll_peer(&tunnel, &tunnel.outside, -1);
	}
	fd_drop(&server_fd);
	tunnel_free(&tunnel);
}

/* More bytes must never change a verdict about TLS. */
static void fuzz_hello(struct input *in)
{
	const size_t cut = take_u8(in);
	char name[HOST_NAME_SIZE], early_name[HOST_NAME_SIZE];
	const enum protocol early = sniff(in->at, min_u64(cut, in->len), early_name);
	const enum protocol whole = sniff(in->at, in->len, name);

	require(early != PROTOCOL_TLS || (whole == early && strcmp(name, early_name) == 0));
	require(early != PROTOCOL_BROKEN_TLS || cut < 6 || whole == early);
}

static void fuzz_query(struct input *in)
{
	struct dns_query query = { .len = min_u64(in->len, DNS_MESSAGE_MAX) };

	take_into(in, query.message, query.len);
	if (!dns_parse(&query))
		return;
	require(strnlen(query.name, sizeof(query.name)) <= DNS_NAME_MAX);
	dns_answer(&query, DNS_FOUND, &(struct in_addr){ 0 });
	require(query.len <= DNS_MESSAGE_MAX && !dns_parse(&query));
}

void fuzz_one(struct input *in)
{
	static void (*const subjects[])(struct input *in) = { fuzz_http_filter, fuzz_tunnel,
							      fuzz_hello, fuzz_query };

	if (!secrets.count) {
		json_auto_t *network =
			json_pack("{s[ss] s[s]}", "allow", NAME ":1-99",
				  NAME ":100-999 method=GET,HEAD,POST,WEBSOCKET path=/a*,/",
				  "secrets", "KEY@" NAME ":50-999");

		setenv("KEY", SECRET, true);
		require_ok(policy_load(&policy, network, &last_error));
		require_ok(secrets_load(&secrets, network, &last_error));
	}
	subjects[take_u8(in) % SUBJECTS](in);
}

#define SEED_TEXT(text) seed(text, sizeof(text) - 1)
#define GUEST PART_SEPARATOR "0"
#define SERVER PART_SEPARATOR "1"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"
#define CONVERSATION                                                                              \
	GUEST "POST /a%2e HTTP/1.1\r\nHost: A.test:1\r\nK: " PLACEHOLDER "\r\n" CHUNKED           \
	      "1\r\nx\r\n0\r\n\r\n" SERVER "HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nK: " SECRET \
	      "\r\n" CHUNKED "6\r\nsk-012\r\n" SERVER "7\r\n3456789\r\n0\r\nT: 1\r\n\r\n" GUEST   \
	      "HEAD http://a.test HTTP/1.0\r\nAuthorization: Basic "                              \
	      "OndpY2stc2VjcmV0LUtFWS1wbGFjZWhvbGRlcg==\r\nContent-Length: 1\r\n\r\nx" SERVER     \
	      "HTTP/1.0 200\r\nContent-Length: 5\r\n\r\n" GUEST                                   \
	      "GET / HTTP/1.1\r\n" UPGRADE SERVER "HTTP/1.1 101 Go\r\n" UPGRADE                   \
	      "\x81\x0d" SECRET GUEST "x"
#define TLS_HELLO                                  \
	"\x16\3\1\0\2\1\0\x16\3\1\0\x3c\0\x3a\3\3" \
	"0123456789abcdef0123456789abcdef"         \
	"\0\0\2\x13\1\1\0\0\x0f\0\0\0\x0b\0\x09\0\0\6" NAME

void write_seeds(void)
{
	SEED_TEXT("\0" CONVERSATION);
	SEED_TEXT("\1\1" CONVERSATION);
	SEED_TEXT("\1\xc8" CONVERSATION);
	SEED_TEXT("\1\1" GUEST TLS_HELLO SERVER "hi" PART_SEPARATOR "2" PART_SEPARATOR "8");
	SEED_TEXT("\1\1" SERVER "220 hi\r\n" GUEST "EHLO" PART_SEPARATOR "6" GUEST " HTTP/");
	SEED_TEXT("\2\x20" TLS_HELLO);
	SEED_TEXT("\3id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1");
}
