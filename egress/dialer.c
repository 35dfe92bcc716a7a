#include "egress/dialer.h"

#include <netinet/tcp.h>
#include <string.h>

#define LAST_TRY_NS (30 * NS_PER_S)
#define TRY_NS (4 * NS_PER_S)
/* Behind a proxy, DNS for outside names may never answer. */
#define OPTIONAL_LOOKUP_NS (2 * NS_PER_S)
#define PROXY_REPLY_MAX (8 * KiB)
#define KEEPALIVE_IDLE_S 60

/* A step of the dialer returns one of these, or -1 with a refusal. */
enum { IN_PROGRESS, SUCCEEDED };

static void finish_if_done(struct dialer *dialer, int status)
{
	if (status == IN_PROGRESS)
		return;
	dialer->step = DIALER_DONE;
	dialer->deadline = 0;
	watch_set(&dialer->socket, 0);
	buffer_free(&dialer->reply);
}

static bool proxy_resolves(const struct dialer *dialer)
{
	return dialer->upstream.headers && dialer->is_named;
}

static int connect_to(struct dialer *dialer, const struct address *address)
{
	const struct target *next = dialer->upstream.headers ? &dialer->upstream.target :
							       dialer->target;
	union socket_address to;
	const socklen_t len = address_to_socket(address, next->port, &to);
	const int fd = socket(to.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	dialer->socket.fd = fd;
	setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));
	setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_IDLE_S }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ true }, sizeof(int));
	if (connect(fd, &to.any, len) < 0 && errno != EINPROGRESS)
		return -1;
	return watch_set(&dialer->socket, EPOLLOUT);
}

static int try_next_address(struct dialer *dialer, int cause)
{
	const struct lookup_result *result = &dialer->query.result;

	dialer->step = DIALER_CONNECTING;
	while (watch_close(&dialer->socket), dialer->tried < result->count) {
		const struct address *address = &result->addresses[dialer->tried++];

		if (!dialer->upstream.headers)
			dialer->address = *address;
		dialer->deadline = monotonic_ns() +
				   (dialer->tried < result->count ? TRY_NS : LAST_TRY_NS);
		if (connect_to(dialer, address) == 0)
			return IN_PROGRESS;
		cause = cause ?: errno; /* "no IPv6" must not hide a server's refusal */
	}
	return fail_with(dialer->refusal, "connect", "%s%s",
			 dialer->upstream.headers ? "the host's proxy: " : "", strerror(cause));
}

static int on_proxy_resolved(struct dialer *dialer)
{
	if (dialer->query.result.count)
		return try_next_address(dialer, 0);
	return fail_with(dialer->refusal, "proxy", "the host's proxy, %s: %s",
			 dialer->upstream.target.host.name, dialer->query.result.error);
}

/* If the host's proxy will choose among the addresses, they must all pass. */
static int filter_addresses(struct dialer *dialer)
{
	struct lookup_result *result = &dialer->query.result;
	struct refusal first = { .outcome = NOT_REFUSED }, later;
	size_t kept = 0;

	for (size_t i = 0; i < result->count; i++) {
		if (dialer->target->host.is_address ||
		    policy_check_address(dialer->policy, dialer->target, &result->addresses[i],
					 first.outcome ? &later : &first) == 0)
			result->addresses[kept++] = result->addresses[i];
	}
	result->count = kept;
	dialer->address = result->addresses[0];
	dialer->has_address = kept;
	if (!first.outcome || (kept && !proxy_resolves(dialer)))
		return 0;
	*dialer->refusal = first;
	return -1;
}

static int on_target_resolved(struct dialer *dialer)
{
	const struct lookup_result *result = &dialer->query.result;
	const char *advice = "; if the host's proxy knows it, give it a rule by name";

	dialer->deadline = 0;
	/* Often only the host's proxy can resolve outside names. */
	if (!result->count && !proxy_resolves(dialer)) {
		dialer->is_not_found = result->is_not_found && !dialer->upstream.headers;
		return fail_with(dialer->refusal, "lookup", "%s%s", result->error,
				 dialer->upstream.headers ? advice : "");
	}
	if (!dialer->target->port)
		return SUCCEEDED;
	if (filter_addresses(dialer) < 0)
		return -1;
	if (!dialer->upstream.headers)
		return try_next_address(dialer, 0);
	dialer->step = DIALER_RESOLVING_PROXY;
	resolver_lookup(&dialer->query, &dialer->upstream.target.host);
	return dialer->query.pending ? IN_PROGRESS : on_proxy_resolved(dialer);
}

static void on_answer(struct query *query)
{
	struct dialer *dialer = container_of(query, struct dialer, query);

	if (dialer->step == DIALER_RESOLVING)
		finish_if_done(dialer, on_target_resolved(dialer));
	else
		finish_if_done(dialer, on_proxy_resolved(dialer));
	dialer->on_progress(dialer);
}

static int on_connected(struct dialer *dialer)
{
	struct target requested = *dialer->target;
	char buffer[TARGET_TEXT_SIZE];
	int cause = 0;

	getsockopt(dialer->socket.fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof(cause) });
	if (cause)
		return try_next_address(dialer, cause);
	if (!dialer->upstream.headers || dialer_is_forwarded(dialer))
		return SUCCEEDED;
	if (!dialer->is_named)
		address_format(&dialer->address, requested.host.name);

	const char *authority = target_format(&requested, buffer);
	scoped_heap char *request = xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n",
					      authority, authority, dialer->upstream.headers);
	/* A failure shows when the reply is read. */
	(void)send(dialer->socket.fd, request, strlen(request), MSG_NOSIGNAL);
	dialer->step = DIALER_AWAITING_PROXY;
	dialer->deadline = monotonic_ns() + LAST_TRY_NS;
	watch_set(&dialer->socket, EPOLLIN);
	return IN_PROGRESS;
}

static bool ends_with(const struct buffer *text, const char *tail)
{
	const size_t len = strlen(tail);

	return text->len >= len && memcmp(text->bytes + text->len - len, tail, len) == 0;
}

/* Reads a byte at a time, since whatever follows the reply comes from the server. */
static int read_proxy_reply(struct dialer *dialer)
{
	struct buffer *reply = &dialer->reply;
	bool is_whole = false;
	ssize_t got;

	while (!is_whole && reply->len < PROXY_REPLY_MAX &&
	       (got = recv(dialer->socket.fd, buffer_reserve(reply, 1), 1, 0))) {
		if (got < 0 && errno == EAGAIN)
			return IN_PROGRESS;
		if (got < 0)
			break;
		reply->len++;
		is_whole = ends_with(reply, "\n\r\n") || ends_with(reply, "\n\n");
	}
	buffer_append_u8(reply, '\0');

	const char *line = (char *)reply->bytes, *status = strchr(line, ' ');
	if (!is_whole || strncmp(line, "HTTP/1.", strlen("HTTP/1.")) != 0 || !status ||
	    status[1] != '2')
		return fail_with(dialer->refusal, "proxy", "the host's proxy answered '%.*s'",
				 (int)min_u64(strcspn(line, "\r\n"), 100), line);
	return SUCCEEDED;
}

static void on_socket(struct watch *watch, uint32_t events)
{
	struct dialer *dialer = container_of(watch, struct dialer, socket);

	if (dialer->step == DIALER_CONNECTING)
		finish_if_done(dialer, on_connected(dialer));
	else
		finish_if_done(dialer, read_proxy_reply(dialer));
	dialer->on_progress(dialer);
}

/* A lookup has no port, so either the HTTP or the HTTPS proxy may know the name. */
static int find_upstream_proxy(struct dialer *dialer, struct err *e)
{
	const struct target plain = { .host = dialer->target->host, .port = HTTP_PORT };

	if (upstream_proxy_find(&dialer->upstream, dialer->target, e) < 0)
		return -1;
	if (dialer->upstream.headers || dialer->target->port)
		return 0;
	return upstream_proxy_find(&dialer->upstream, &plain, e);
}

static int resolve_target(struct dialer *dialer)
{
	struct err e;

	if (find_upstream_proxy(dialer, &e) < 0)
		return fail_with(dialer->refusal, "proxy", "%s", e.text);
	if (proxy_resolves(dialer) && !dialer->target->port)
		return SUCCEEDED;
	dialer->deadline = proxy_resolves(dialer) ? monotonic_ns() + OPTIONAL_LOOKUP_NS : 0;
	resolver_lookup(&dialer->query, &dialer->target->host);
	return dialer->query.pending ? IN_PROGRESS : on_target_resolved(dialer);
}

void dialer_start(struct dialer *dialer, struct loop *loop)
{
	dialer->socket = watch_make(loop, -1, on_socket);
	dialer->query.on_done = on_answer;
	finish_if_done(dialer, resolve_target(dialer));
}

void dialer_time_out(struct dialer *dialer)
{
	resolver_cancel(&dialer->query);
	buffer_free(&dialer->reply);
	if (dialer->step == DIALER_RESOLVING)
		finish_if_done(dialer, on_target_resolved(dialer));
	else
		finish_if_done(dialer, try_next_address(dialer, ETIMEDOUT));
}

void dialer_free(struct dialer *dialer)
{
	resolver_cancel(&dialer->query);
	watch_close(&dialer->socket);
	buffer_free(&dialer->reply);
	free(dialer->upstream.headers);
}

int dialer_recheck(const struct dialer *dialer, struct refusal *refusal)
{
	const struct lookup_result *result = &dialer->query.result;
	const bool is_choosing = dialer->step == DIALER_CONNECTING && !dialer->upstream.headers;

	for (size_t i = dialer->tried; is_choosing && i < result->count; i++) {
		if (policy_check_address(dialer->policy, dialer->target, &result->addresses[i],
					 refusal) < 0)
			return -1;
	}
	if (!dialer->has_address)
		return 0;
	return policy_check_address(dialer->policy, dialer->target, &dialer->address, refusal);
}
