#include "service/fleet/peer.h"

#include "base/list.h"
#include "service/fleet/peer_auth.h"

#define IDLE_TTL_NS (20 * NS_PER_S) /* a node hangs up after 30 s */
#define IDLE_MAX 2048
#define PROBE_TIMEOUT_NS (10 * NS_PER_S)
#define ANSWER_MAX (64 * MiB)

struct idle {
	struct list in_all;
	char *address;
	struct tls_socket socket;
	uint64_t since;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list idle_connections = { .next = &idle_connections,
					.prev = &idle_connections }; /* oldest first */
static size_t idle_count;

static struct tls_socket remove_idle(struct idle *idle)
{
	const struct tls_socket sock = idle->socket;

	list_remove(&idle->in_all);
	idle_count--;
	free(idle->address);
	free(idle);
	return sock;
}

static struct tls_socket take_idle(const char *address)
{
	struct idle *newest = NULL;

	scoped_lock(&lock);
	list_for_each(struct idle, idle, &idle_connections, in_all) {
		if (idle->since + IDLE_TTL_NS < monotonic_ns()) {
			scoped_tls_socket stale = remove_idle(idle);
		} else if (strcmp(idle->address, address) == 0) {
			newest = idle;
		}
	}
	return newest ? remove_idle(newest) : (struct tls_socket)TLS_SOCKET_INIT;
}

static int connect_to(struct upstream *upstream, const char *address, struct err *e)
{
	while ((upstream->socket = take_idle(address)).fd >= 0) {
		/* The node may have closed the connection meanwhile. */
		if (tls_socket_read(&upstream->socket, &upstream->input) && !upstream->input.len)
			return 0;
		upstream->input.len = 0;
		tls_socket_close(&upstream->socket);
	}
	return peer_auth_connect(&upstream->socket, address, e);
}

int peer_begin(struct upstream *upstream, json_t *peer, struct buffer *head, struct err *e)
{
	const char *address = text_at(peer, "address"), *name = text_or_null_at(peer, "name");
	scoped_heap char *title = name ? xasprintf("node '%s' at %s", name, address) :
					 xasprintf("the node at %s", address);

	upstream->title = "a node";
	upstream->fault_code = ERR_UNAVAILABLE;
	upstream->hangup_message = xasprintf("%s has hung up, or is silent; try again", title);
	if (connect_to(upstream, address, e) < 0)
		return fail_as(e, ERR_UNAVAILABLE, "%s does not answer: %.300s; try again", title,
			       e->text);
	buffer_printf(head, TOKEN_HEADER ": %s\r\n\r\n", peer_auth_token());
	return upstream_send(upstream, head->bytes, head->len, e);
}

void peer_end(struct upstream *upstream, json_t *peer)
{
	const struct http_message *response = &upstream->response;

	scoped_lock(&lock);
	if (upstream->socket.fd >= 0 && response->is_complete && !upstream->input.len &&
	    response->parser.status_code >= HTTP_STATUS_OK && !upstream->stops_sending &&
	    llhttp_should_keep_alive(&response->parser) && idle_count < IDLE_MAX) {
		struct idle *idle = xzalloc(sizeof(*idle));

		*idle = (struct idle){ .address = xstrdup(text_at(peer, "address")),
				       .socket = tls_socket_take(&upstream->socket),
				       .since = monotonic_ns() };
		list_append(&idle_connections, &idle->in_all);
		idle_count++;
	}
	upstream_free(upstream);
}

json_t *peer_fetch_json(struct upstream *upstream, json_t *peer, struct buffer *head, struct err *e)
{
	const struct buffer *body = &upstream->response.body;

	if (peer_begin(upstream, peer, head, e) < 0)
		return NULL;

	const int status = upstream_await_head(upstream, false, e);
	int more = status;
	while (more > 0)
		more = body->len > ANSWER_MAX ? upstream_fail_silent(upstream, e) :
						upstream_await_body(upstream, e);
	if (more < 0)
		return NULL;

	json_auto_t *json = json_parse(body->bytes, body->len, e);
	if (json && status >= HTTP_STATUS_BAD_REQUEST)
		return fail_null(e, err_code_of_status(status), "%s", text_at(json, "message"));
	return json_incref(json);
}

json_t *peer_request(json_t *peer, const char *method, const char *path, uint64_t timeout_ns,
		     struct err *e)
{
	struct upstream upstream = UPSTREAM_INIT;
	scoped_buffer head = { 0 };

	upstream.deadline = monotonic_ns() + timeout_ns;
	buffer_printf(&head, "%s %s HTTP/1.1\r\nHost: node\r\n" INTERNAL_HEADER ": 1\r\n", method,
		      path);

	json_t *answer = peer_fetch_json(&upstream, peer, &head, e);
	peer_end(&upstream, peer);
	return answer;
}

void peer_notify_moved(json_t *peer, const char *id)
{
	scoped_heap char *path = xasprintf(CHECK_PATH("%s"), id);
	struct err ignored;

	json_decref(peer_request(peer, "POST", path, PROBE_TIMEOUT_NS, &ignored));
}

json_t *peer_probe(json_t *peer, struct err *e)
{
	json_t *status = peer_request(peer, "GET", "/status", PROBE_TIMEOUT_NS, e);

	json_object_set(status, "address", json_object_get(peer, "address"));
	return status;
}
