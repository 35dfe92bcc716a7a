#include "service/fleet/peer.h"

#include "base/list.h"
#include "service/fleet/peer_auth.h"

#define IDLE_LIFE_NS (20 * NS_PER_S) /* a node hangs up after 30 s */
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
static struct list idles = { .next = &idles, .prev = &idles }; /* oldest first */
static size_t idle_count;

static struct tls_socket take_out(struct idle *idle)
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
	list_for_each(struct idle, idle, &idles, in_all) {
		if (idle->since + IDLE_LIFE_NS < monotonic_ns()) {
			scoped_tls_socket stale = take_out(idle);
		} else if (strcmp(idle->address, address) == 0) {
			newest = idle;
		}
	}
	return newest ? take_out(newest) : (struct tls_socket)TLS_SOCKET_INIT;
}

static int connect_to(struct tls_socket *sock, const char *address, struct err *e)
{
	while ((*sock = take_idle(address)).fd >= 0) {
		if (tls_socket_read(sock, &(char){ 0 }, 1) == 0)
			return 0;
		tls_socket_close(sock);
	}
	return peer_auth_connect(sock, address, e);
}

int peer_begin(struct upstream *upstream, json_t *node, struct buffer *head, struct err *e)
{
	const char *address = text_at(node, "address"), *name = text_or_null_at(node, "name");
	scoped_heap char *title = name ? xasprintf("node '%s' at %s", name, address) :
					 xasprintf("the node at %s", address);

	upstream->title = "a node";
	upstream->fault_code = ERR_UNAVAILABLE;
	upstream->silence = xasprintf("%s has hung up, or is silent; try again", title);
	if (connect_to(&upstream->socket, address, e) < 0)
		return fail_as(e, ERR_UNAVAILABLE, "%s does not answer: %.300s; try again", title,
			       e->text);
	buffer_printf(head, TOKEN_HEADER ": %s\r\n\r\n", peer_auth_token());
	return upstream_send(upstream, head->bytes, head->len, e);
}

void peer_end(struct upstream *upstream, json_t *node)
{
	const struct http_message *response = &upstream->response;

	scoped_lock(&lock);
	if (upstream->socket.fd >= 0 && response->is_complete && !upstream->input.len &&
	    response->parser.status_code >= HTTP_STATUS_OK && !upstream->stops_sending &&
	    llhttp_should_keep_alive(&response->parser) && idle_count < IDLE_MAX) {
		struct idle *idle = xzalloc(sizeof(*idle));

		*idle = (struct idle){ .address = xstrdup(text_at(node, "address")),
				       .socket = tls_socket_take(&upstream->socket),
				       .since = monotonic_ns() };
		list_append(&idles, &idle->in_all);
		idle_count++;
	}
	upstream_free(upstream);
}

json_t *peer_take_json(struct upstream *upstream, struct err *e)
{
	const struct buffer *body = &upstream->response.body;
	const int status = upstream_await_head(upstream, false, e);
	int more = status;

	while (more > 0)
		more = body->len > ANSWER_MAX ? upstream_fail_silent(upstream, e) :
						upstream_await_body(upstream, e);

	json_auto_t *json = more < 0 ? NULL : json_parse(body->bytes, body->len, e);
	if (json && status >= 400)
		(void)fail_as(e, err_code_of_status(status), "%s", text_at(json, "message"));
	return status < 400 ? json_incref(json) : NULL;
}

json_t *peer_request(json_t *node, const char *method, const char *path, uint64_t timeout_ns,
		     struct err *e)
{
	struct upstream upstream = UPSTREAM_INIT;
	scoped_buffer head = { 0 };

	upstream.deadline = monotonic_ns() + timeout_ns;
	buffer_printf(&head, "%s %s HTTP/1.1\r\nHost: node\r\n" INTERNAL_HEADER ": 1\r\n", method,
		      path);

	json_t *answer = peer_begin(&upstream, node, &head, e) < 0 ? NULL :
								     peer_take_json(&upstream, e);
	peer_end(&upstream, node);
	return answer;
}

void peer_notify_moved(json_t *node, const char *id)
{
	scoped_heap char *path = xasprintf("/deeds/%s/check", id);
	struct err ignored;

	json_decref(peer_request(node, "POST", path, PROBE_TIMEOUT_NS, &ignored));
}

json_t *peer_probe(json_t *node, struct err *e)
{
	json_t *status = peer_request(node, "GET", "/status", PROBE_TIMEOUT_NS, e);

	json_object_set(status, "address", json_object_get(node, "address"));
	return status;
}
