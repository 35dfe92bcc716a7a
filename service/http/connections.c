#include "service/http/connections.h"

#include <netinet/in.h>
#include <sodium.h>
#include <sys/resource.h>

#include "base/list.h"
#include "service/http/server.h"

#define CONNECTIONS_MAX 10240
#define FILES_PER_CONNECTION 2 /* the client's, and one to a guest or a node */
#define SOURCES 1024
#define IPV6_PREFIX_SIZE 8 /* one client has at least a /64 */
#define PUBLIC_MAX 750	   /* of a guest's 1,023 connections; the rest are for its tenant */
#define WATCH_PERIOD_US 250000

/* The clients whose addresses have the same hash. */
struct source {
	struct list unprotected; /* least recently used first */
	size_t count;
};

struct connection {
	struct list in_list; /* its source's or the protected list; none once it is closing */
	struct source *source;
	int socket;
	bool is_protected;
	char *credential;
	char *public_sandbox;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct source sources[SOURCES];
static uint8_t hash_key[crypto_shorthash_KEYBYTES];
static struct list protected = { .next = &protected, .prev = &protected };
static size_t open_count, open_max, slow_count;
static json_t *public_counts; /* by sandbox */

static void set_up(void)
{
	struct rlimit files = { .rlim_cur = RLIM_INFINITY };

	getrlimit(RLIMIT_NOFILE, &files);
	open_max = min_u64(CONNECTIONS_MAX, files.rlim_cur / FILES_PER_CONNECTION);
	crypto_shorthash_keygen(hash_key);
	public_counts = json_object();
	for (size_t i = 0; i < SOURCES; i++)
		list_init(&sources[i].unprotected);
}

size_t connections_max(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, set_up);
	return open_max;
}

static struct source *source_of(const struct sockaddr *peer)
{
	const void *address = &((const struct sockaddr_in *)peer)->sin_addr;
	size_t size = sizeof(struct in_addr);
	uint64_t hash;

	if (peer->sa_family == AF_INET6) {
		const struct in6_addr *ip = &((const struct sockaddr_in6 *)peer)->sin6_addr;

		address = ip;
		size = IN6_IS_ADDR_V4MAPPED(ip) ? sizeof(*ip) : IPV6_PREFIX_SIZE;
	}
	crypto_shorthash((uint8_t *)&hash, address, size, hash_key);
	return &sources[hash % SOURCES];
}

static void link_connection(struct connection *connection, bool is_protected)
{
	list_append(is_protected ? &protected : &connection->source->unprotected,
		    &connection->in_list);
	connection->is_protected = is_protected;
	connection->source->count += !is_protected;
	open_count++;
}

/* Returns false if the connection is closing already. */
static bool unlink_connection(struct connection *connection)
{
	if (!list_linked(&connection->in_list))
		return false;
	list_remove(&connection->in_list);
	connection->source->count -= !connection->is_protected;
	open_count--;
	return true;
}

/* The connection's thread sees a hang-up, whatever it is waiting for. */
static void shut_down(struct connection *connection)
{
	unlink_connection(connection);
	shutdown(connection->socket, SHUT_RDWR);
}

/* Picks from the largest source, so a flood from a few addresses displaces only itself. */
static void displace_one(void)
{
	struct source *largest = sources;

	for (size_t i = 1; i < SOURCES; i++) {
		if (sources[i].count > largest->count)
			largest = &sources[i];
	}
	if (largest->count)
		shut_down(container_of(largest->unprotected.next, struct connection, in_list));
}

struct connection *connection_add(int socket, const struct sockaddr *peer)
{
	const size_t max = connections_max();
	struct connection *connection = xzalloc(sizeof(*connection));

	*connection = (struct connection){ .source = source_of(peer), .socket = socket };

	scoped_lock(&lock);
	if (open_count >= max)
		displace_one();
	link_connection(connection, false);
	return connection;
}

static void clear_request(struct connection *connection)
{
	if (connection->public_sandbox &&
	    !counter_add(public_counts, connection->public_sandbox, -1))
		json_object_del(public_counts, connection->public_sandbox);
	free(connection->public_sandbox);
	free(connection->credential);
	connection->public_sandbox = connection->credential = NULL;
}

void connection_remove(struct connection *connection)
{
	scoped_lock(&lock);
	unlink_connection(connection);
	clear_request(connection);
	free(connection);
}

void connection_protect(struct connection *connection, const char *credential)
{
	scoped_lock(&lock);
	clear_request(connection);
	connection->credential = credential ? xstrdup(credential) : NULL;
	if (unlink_connection(connection))
		link_connection(connection, true);
}

int connection_count_public(struct connection *connection, const char *sandbox, struct err *e)
{
	scoped_lock(&lock);
	if (number_at(public_counts, sandbox) >= PUBLIC_MAX)
		return fail_as(e, ERR_OVER_QUOTA,
			       "the sandbox's public ports have %d connections; try again",
			       PUBLIC_MAX);
	connection->public_sandbox = xstrdup(sandbox);
	counter_add(public_counts, sandbox, 1);
	return 0;
}

void connection_release(struct connection *connection)
{
	scoped_lock(&lock);
	clear_request(connection);
	if (unlink_connection(connection))
		link_connection(connection, false);
}

void connection_touch(struct connection *connection)
{
	/* Only the caller changes this, so a tenant's stream needs no lock. */
	if (connection->is_protected)
		return;

	scoped_lock(&lock);
	if (unlink_connection(connection))
		link_connection(connection, false);
}

int slow_work_begin(struct slow_work *work, const struct connection *connection, struct err *e)
{
	if (connection->is_protected)
		return 0;

	scoped_lock(&lock);
	if (slow_count >= open_max / 20) /* half of the slots for closing connections */
		return fail_as(
			e, ERR_UNAVAILABLE,
			"too many unknown keys, ids and signatures are being looked up; try again");
	slow_count++;
	work->is_counted = true;
	return 0;
}

void slow_work_end(struct slow_work *work)
{
	if (!work->is_counted)
		return;

	scoped_lock(&lock);
	slow_count--;
}

/* Returns an object whose keys are the credentials in use. */
static json_t *list_credentials(void)
{
	json_t *credentials = json_object();

	scoped_lock(&lock);
	list_for_each(struct connection, connection, &protected, in_list) {
		if (connection->credential)
			json_object_set(credentials, connection->credential, json_null());
	}
	return credentials;
}

/* Returns how many connections it has closed. */
static int close_users_of(const char *credential)
{
	int count = 0;

	scoped_lock(&lock);
	list_for_each(struct connection, connection, &protected, in_list) {
		if (connection->credential && strcmp(connection->credential, credential) == 0) {
			shut_down(connection);
			count++;
		}
	}
	return count;
}

/* Polls, since keys are revoked by another process, and in a fleet on another machine. */
static void *watch(void *context)
{
	const struct http_server *server = context;

	for (;; usleep(WATCH_PERIOD_US)) {
		json_auto_t *credentials = list_credentials();
		const char *credential;
		json_t *unused;

		json_object_foreach(credentials, credential, unused) {
			if (!server->is_revoked(server->service, credential))
				continue;

			const int count = close_users_of(credential);
			log_event("info", "revoke", json_pack("{si}", "connections", count));
		}
	}
	return NULL;
}

int connections_watch(struct http_server *server, struct err *e)
{
	return start_thread(watch, server, e);
}
