#include "egress/resolver.h"

#include <ares.h>
#include <fcntl.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/list.h"
#include "base/timer.h"

#define HOSTS_FILE_MAX (16 * MiB)
#define PENDING_MAX 1024
#define TRY_MS 2000
#define TRIES 3
/* Long enough for the connection that follows a lookup. */
#define CACHE_NS (5 * NS_PER_S)
#define CACHE_SIZE 64

/* c-ares cannot cancel a single query, so this struct outlives a cancelled query. */
struct pending {
	struct query *query;
	bool is_async; /* resolver_lookup() has returned */
	char name[HOST_NAME_SIZE];
};

struct server_socket {
	struct watch watch;
	struct list link;
};

static ares_channel channel;
static struct timer timer;
static struct list sockets = { .next = &sockets, .prev = &sockets };
static struct buffer hosts_file;
static size_t pending_count;
static struct cached {
	char name[HOST_NAME_SIZE];
	struct lookup_result result;
	uint64_t expiry;
} cache[CACHE_SIZE];

static void add_address(struct lookup_result *result, struct address address)
{
	size_t at = result->count;

	while (at && address_is_ipv4(&address) && !address_is_ipv4(&result->addresses[at - 1]))
		at--;
	if (at == ADDRESSES_MAX)
		return;
	result->count = min_u64(result->count + 1, ADDRESSES_MAX);
	memmove(result->addresses + at + 1, result->addresses + at,
		(result->count - at - 1) * sizeof(address));
	result->addresses[at] = address;
}

static void search_line(char *line, const char *name, struct lookup_result *result)
{
	const char *blanks = " \t\r", *first = strtok_r(line, blanks, &line);
	struct address address;

	for (const char *word; first && (word = strtok_r(NULL, blanks, &line));) {
		if (strcasecmp(word, name) == 0 && address_parse(&address, first))
			add_address(result, address);
	}
}

static void search_hosts_file(const char *name, struct lookup_result *result)
{
	const char *text = hosts_file.len ? (char *)hosts_file.bytes : "";

	text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; /* a byte order mark */
	for (const char *at = text; (at = strcasestr(at, name)); at = strchrnul(at, '\n')) {
		const char *before = memrchr(text, '\n', at - text),
			   *start = before ? before + 1 : text;
		scoped_heap char *line = xasprintf("%.*s", (int)strcspn(start, "#\n"), start);

		search_line(line, name, result);
	}
}

static struct cached *cache_slot(const char *name)
{
	return &cache[XXH32(name, strlen(name), 0) % CACHE_SIZE];
}

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *answer)
{
	scoped_heap struct pending *pending = context;
	struct cached *slot = cache_slot(pending->name);
	struct lookup_result result = {
		.is_not_found = status == ARES_ENOTFOUND || status == ARES_ENODATA || !status,
		.error = ares_strerror(status ?: ARES_ENODATA),
	};

	for (const struct ares_addrinfo_node *node = answer ? answer->nodes : NULL; node;
	     node = node->ai_next)
		add_address(&result, address_of_socket(node->ai_addr));
	if (answer)
		ares_freeaddrinfo(answer);
	if (result.count) {
		*slot = (struct cached){ .result = result, .expiry = monotonic_ns() + CACHE_NS };
		memcpy(slot->name, pending->name, sizeof(slot->name));
	}
	pending_count--;
	if (!pending->query)
		return;
	pending->query->result = result;
	pending->query->pending = NULL;
	if (pending->is_async)
		pending->query->on_done(pending->query);
}

static void set_timer(void)
{
	struct timeval left;

	if (ares_timeout(channel, NULL, &left))
		timer_fire_by(&timer,
			      monotonic_ns() + left.tv_sec * NS_PER_S + left.tv_usec * 1000);
}

void resolver_lookup(struct query *query, const struct host *host)
{
	const struct cached *slot = cache_slot(host->name);
	struct lookup_result *result = &query->result;

	*result = (struct lookup_result){ .error = "Too many lookups are under way" };
	if (host->is_address)
		add_address(result, host->address);
	else if (strcmp(slot->name, host->name) == 0 && monotonic_ns() < slot->expiry)
		*result = slot->result;
	else
		search_hosts_file(host->name, result);
	if (result->count || pending_count == PENDING_MAX)
		return;

	scoped_heap char *absolute = xasprintf("%s.", host->name);
	pending_count++;
	query->pending = xzalloc(sizeof(*query->pending));
	query->pending->query = query;
	memcpy(query->pending->name, host->name, sizeof(host->name));
	ares_getaddrinfo(channel, absolute, NULL,
			 &(struct ares_addrinfo_hints){ .ai_flags = ARES_AI_NOSORT }, on_answer,
			 query->pending);
	if (query->pending)
		query->pending->is_async = true;
	set_timer();
}

void resolver_cancel(struct query *query)
{
	if (query->pending)
		query->pending->query = NULL;
	query->pending = NULL;
}

static void on_ready(struct watch *watch, uint32_t events)
{
	ares_process_fd(channel, events & ~EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
			events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
	set_timer();
}

static void on_timer(struct watch *watch, uint32_t events)
{
	(void)timer_expired(watch);
	ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	set_timer();
}

static void on_socket_change(void *loop, ares_socket_t fd, int reads, int writes)
{
	struct server_socket *socket = NULL;

	list_for_each(struct server_socket, known, &sockets, link)
		socket = known->watch.fd == fd ? known : socket;
	if (!socket) {
		socket = xzalloc(sizeof(*socket));
		socket->watch = watch_make(loop, fd, on_ready);
		list_append(&sockets, &socket->link);
	}
	watch_set(&socket->watch, (reads ? EPOLLIN : 0) | (writes ? EPOLLOUT : 0));
	if (!reads && !writes) {
		list_remove(&socket->link);
		free(socket);
	}
}

int resolver_start(struct loop *loop, struct err *e)
{
	struct ares_options options = {
		.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
		.timeout = TRY_MS,
		.tries = TRIES,
		.lookups = "b",
		.sock_state_cb = on_socket_change,
		.sock_state_cb_data = loop,
	};
	const int status = ares_init_options(&channel, &options,
					     ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
						     ARES_OPT_DOMAINS | ARES_OPT_LOOKUPS |
						     ARES_OPT_SOCK_STATE_CB);

	if (status != ARES_SUCCESS)
		return fail(e, "read /etc/resolv.conf: %s", ares_strerror(status));
	if (file_read_at(AT_FDCWD, "/etc/hosts", HOSTS_FILE_MAX, &hosts_file) < 0 &&
	    errno != ENOENT)
		return fail_errno(e, "read /etc/hosts");
	timer = TIMER_INIT;
	return timer_open(&timer, loop, on_timer) < 0 ? fail_errno(e, "create a timer") : 0;
}
