#include "egress/dialer.h"

#include <netinet/tcp.h>
#include <string.h>

#include "base/fd.h"

#define LAST_ADDRESS_NS (30 * NS_PER_S)
#define OTHER_ADDRESS_NS (4 * NS_PER_S)
#define SECOND_OPINION_NS (2 * NS_PER_S) /* where DNS for the outside may go unanswered */
#define PROXY_REPLY_MAX (8 * KiB)
#define KEEPALIVE_IDLE_S 60

static void end(struct dial *dial)
{
	dial->step = DIAL_OVER;
	dial->deadline = 0;
	watch_set(&dial->socket, 0);
	buffer_free(&dial->reply);
}

static bool proxy_resolves(const struct dial *dial)
{
	return dial->chain.headers && dial->is_named;
}

static int connect_to(struct dial *dial, const struct address *address)
{
	const struct target *next = dial->chain.headers ? &dial->chain.proxy : dial->target;
	union socket_address to;
	const socklen_t len = address_to_socket(address, next->port, &to);
	const int fd = dial->socket.fd = socket(to.any.sa_family,
						SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){ true }, sizeof(int));
	setsockopt(fd, SOL_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_IDLE_S }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ true }, sizeof(int));
	if (connect(fd, &to.any, len) < 0 && errno != EINPROGRESS)
		return -1;
	return watch_set(&dial->socket, EPOLLOUT);
}

static void try_next_address(struct dial *dial, int cause)
{
	const struct finding *finding = &dial->query.finding;

	dial->step = DIAL_CONNECTING;
	while (watch_close(&dial->socket), dial->tried < finding->count) {
		const struct address *address = &finding->addresses[dial->tried++];

		if (!dial->chain.headers)
			dial->address = *address;
		dial->deadline = monotonic_ns() + (dial->tried < finding->count ? OTHER_ADDRESS_NS :
										  LAST_ADDRESS_NS);
		if (connect_to(dial, address) == 0)
			return;
		cause = cause ?: errno; /* a host without IPv6 says less than the server did */
	}
	(void)give_up(dial->refusal, "connect", "%s%s",
		      dial->chain.headers ? "the host's proxy: " : "", strerror(cause));
	end(dial);
}

static void take_proxy_finding(struct dial *dial)
{
	if (dial->query.finding.count) {
		try_next_address(dial, 0);
		return;
	}
	(void)give_up(dial->refusal, "proxy", "the host's proxy, %s: %s",
		      dial->chain.proxy.host.name, dial->query.finding.why_none);
	end(dial);
}

/* Where a company's proxy chooses among the addresses, they must all pass. */
static int keep_permitted(struct dial *dial)
{
	struct finding *finding = &dial->query.finding;
	struct refusal first = { .outcome = NOT_REFUSED }, later;
	size_t kept = 0;

	for (size_t i = 0; i < finding->count; i++) {
		if (dial->target->host.is_address ||
		    policy_check_address(dial->policy, dial->target, &finding->addresses[i],
					 first.outcome ? &later : &first) == 0)
			finding->addresses[kept++] = finding->addresses[i];
	}
	finding->count = kept;
	dial->address = finding->addresses[0];
	dial->has_address = kept;
	if (!first.outcome || (kept && !proxy_resolves(dial)))
		return 0;
	*dial->refusal = first;
	return -1;
}

static void take_finding(struct dial *dial)
{
	const struct finding *finding = &dial->query.finding;

	dial->deadline = 0;
	/* Behind a company's proxy, it is often the only one that knows the outside's names. */
	if (!finding->count && !proxy_resolves(dial)) {
		dial->is_unknown = finding->is_unknown && !dial->chain.headers;
		(void)give_up(dial->refusal, "lookup", "%s%s", finding->why_none,
			      dial->chain.headers ?
				      "; if the host's proxy knows it, give it a rule by name" :
				      "");
		end(dial);
	} else if (!dial->target->port || keep_permitted(dial) < 0) {
		end(dial);
	} else if (!dial->chain.headers) {
		try_next_address(dial, 0);
	} else {
		dial->step = DIAL_FINDING_PROXY;
		resolver_ask(&dial->query, &dial->chain.proxy.host);
		if (!dial->query.pending)
			take_proxy_finding(dial);
	}
}

static void on_answer(struct query *query)
{
	struct dial *dial = container_of(query, struct dial, query);

	(dial->step == DIAL_FINDING ? take_finding : take_proxy_finding)(dial);
	dial->moved_on(dial);
}

static void take_connection(struct dial *dial)
{
	struct target asked = *dial->target;
	char buffer[TARGET_TEXT_SIZE];
	int cause = 0;

	getsockopt(dial->socket.fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof(cause) });
	if (cause) {
		try_next_address(dial, cause);
		return;
	}
	if (!dial->chain.headers || dial_is_forwarded(dial)) {
		end(dial);
		return;
	}
	if (!dial->is_named)
		address_format(&dial->address, asked.host.name);

	const char *authority = target_format(&asked, buffer);
	scoped_heap char *request = xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n",
					      authority, authority, dial->chain.headers);
	(void)send(dial->socket.fd, request, strlen(request), MSG_NOSIGNAL); /* the reply tells */
	dial->step = DIAL_ASKING_PROXY;
	dial->deadline = monotonic_ns() + LAST_ADDRESS_NS;
	watch_set(&dial->socket, EPOLLIN);
}

static bool ends_with(const struct buffer *text, const char *tail)
{
	const size_t len = strlen(tail);

	return text->len >= len && memcmp(text->bytes + text->len - len, tail, len) == 0;
}

/* By the byte, since what follows it is the server's. */
static void take_proxy_reply(struct dial *dial)
{
	struct buffer *reply = &dial->reply;
	bool is_whole = false;
	ssize_t got;

	while (!is_whole && reply->len < PROXY_REPLY_MAX &&
	       (got = recv(dial->socket.fd, buffer_reserve(reply, 1), 1, 0))) {
		if (got < 0 && errno == EAGAIN)
			return;
		if (got < 0)
			break;
		reply->len++;
		is_whole = ends_with(reply, "\n\r\n") || ends_with(reply, "\n\n");
	}
	buffer_append_u8(reply, '\0');

	const char *line = (char *)reply->bytes, *status = strchr(line, ' ');
	if (!is_whole || strncmp(line, "HTTP/1.", strlen("HTTP/1.")) != 0 || !status ||
	    status[1] != '2')
		(void)give_up(dial->refusal, "proxy", "the host's proxy answered '%.*s'",
			      (int)min_u64(strcspn(line, "\r\n"), 100), line);
	end(dial);
}

static void on_socket(struct watch *watch, uint32_t events)
{
	struct dial *dial = container_of(watch, struct dial, socket);

	(dial->step == DIAL_CONNECTING ? take_connection : take_proxy_reply)(dial);
	dial->moved_on(dial);
}

/* A lookup does not know the port, so either proxy may be the one that knows the name. */
static int find_chain(struct dial *dial, struct err *e)
{
	const struct target plain = { .host = dial->target->host, .port = CHAIN_PLAIN_PORT };

	if (chain_find(&dial->chain, dial->target, e) < 0)
		return -1;
	return dial->chain.headers || dial->target->port ? 0 : chain_find(&dial->chain, &plain, e);
}

void dial_begin(struct dial *dial, struct loop *loop)
{
	struct err e;

	dial->socket = watch_make(loop, -1, on_socket);
	dial->query.answered = on_answer;
	if (find_chain(dial, &e) < 0) {
		(void)give_up(dial->refusal, "proxy", "%s", e.text);
		end(dial);
	} else if (proxy_resolves(dial) && !dial->target->port) {
		end(dial);
	} else {
		dial->deadline = proxy_resolves(dial) ? monotonic_ns() + SECOND_OPINION_NS : 0;
		resolver_ask(&dial->query, &dial->target->host);
		if (!dial->query.pending)
			take_finding(dial);
	}
}

void dial_time_out(struct dial *dial)
{
	resolver_cancel(&dial->query);
	buffer_free(&dial->reply);
	if (dial->step == DIAL_FINDING)
		take_finding(dial);
	else
		try_next_address(dial, ETIMEDOUT);
}

void dial_free(struct dial *dial)
{
	resolver_cancel(&dial->query);
	watch_close(&dial->socket);
	buffer_free(&dial->reply);
	free(dial->chain.headers);
}

int dial_review(const struct dial *dial, struct refusal *refusal)
{
	const struct finding *finding = &dial->query.finding;
	const bool is_choosing = dial->step == DIAL_CONNECTING && !dial->chain.headers;

	for (size_t i = dial->tried; is_choosing && i < finding->count; i++) {
		if (policy_check_address(dial->policy, dial->target, &finding->addresses[i],
					 refusal) < 0)
			return -1;
	}
	return dial->has_address ?
		       policy_check_address(dial->policy, dial->target, &dial->address, refusal) :
		       0;
}
