#include "service/http/server.h"

#include <microhttpd.h>
#include <netdb.h>

#include "service/http/connect_rpc.h"
#include "service/http/metrics.h"

#define CONNECTION_MEMORY (64 * KiB) /* which a request's head must fit in */
#define STACK_SIZE (512 * KiB)
#define SILENCE_MAX_S 600 /* longer than the SDKs keep an unused connection */
#define ANONYMOUS_SILENCE_MAX_S 30
#define PIECE (64 * KiB)
#define PEM_MAX MiB
#define ACCEPT_RETRY_US 10000

/* The time that a handler takes must not count as the client's silence. */
static void set_timeout(struct MHD_Connection *connection, unsigned seconds)
{
	MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, seconds);
}

#define INFO_OF(connection, name) MHD_get_connection_info(connection, MHD_CONNECTION_INFO_##name)

/* The library closes the socket only after this call. */
static void on_connection(void *server, struct MHD_Connection *connection, void **client,
			  enum MHD_ConnectionNotificationCode event)
{
	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		*client = connection_add(INFO_OF(connection, CONNECTION_FD)->connect_fd,
					 INFO_OF(connection, CLIENT_ADDRESS)->client_addr);
	} else {
		connection_remove(*client);
		sem_post(&((struct http_server *)server)->free_slots);
	}
}

static void *on_target(void *context, const char *target, struct MHD_Connection *connection)
{
	struct http_server *server = context;
	struct request *req = xzalloc(sizeof(*req));

	*req = (struct request){ .server = server,
				 .service = server->service,
				 .references = 1,
				 .connection = connection,
				 .client = INFO_OF(connection, SOCKET_CONTEXT)->socket_context,
				 .hangup = { INFO_OF(connection, CONNECTION_FD)->connect_fd,
					     POLLRDHUP },
				 .target = xstrdup(target ?: ""),
				 .began = monotonic_ns(),
				 .length = UNKNOWN_LENGTH };
	return req;
}

/* Leaves out the query and a guest's path, since they may hold tokens. */
static void log_request(const struct request *req)
{
	const uint64_t us = (monotonic_ns() - req->began) / 1000;
	const int answered = req->status ?: STATUS_CALLER_GONE;
	const int status = req->has_failed ? http_status_of(&req->failure) : answered;
	const char *route = req->route ? req->route->path : "unknown";

	metrics_count_request(route, status, us);
	if (req->route && req->route->is_quiet && !req->has_failed)
		return;

	json_t *entry = json_pack("{so ss si sI ss*}", "method", json_printable(req->method),
				  "route", route, "status", status, "duration_us", (json_int_t)us,
				  "tenant", req->tenant);
	if (req->server->add_to_log)
		req->server->add_to_log(req, entry);
	if (req->has_failed)
		json_object_set_new(entry, "error", json_printable(req->failure.text));
	log_event(status == 500 ? "error" : "info", "request", entry);
}

static void on_end(void *unused, struct MHD_Connection *connection, void **context,
		   enum MHD_RequestTerminationCode why)
{
	struct request *req = *context;

	if (!req)
		return;
	if (req->method) {
		log_request(req);
		req->server->open_requests--;
	}
	if (!req->upgrade)
		connection_release(req->client);
	request_unref(req);
	*context = NULL;
}

static void produce(struct request *req)
{
	set_timeout(req->connection, 0);

	const int result = req->produce(req, &req->failure);
	set_timeout(req->connection, SILENCE_MAX_S);
	if (result > 0)
		return;
	req->produce = NULL;
	req->has_failed = result < 0;
	if (req->route->dialect == DIALECT_RPC_STREAM)
		rpc_end_stream(req, req->has_failed ? &req->failure : NULL);
}

static ssize_t on_writable(void *context, uint64_t position, char *to, size_t room)
{
	struct request *req = context;

	connection_touch(req->client);
	while (!req->reply.len && req->produce)
		produce(req);
	if (!req->reply.len)
		return req->has_failed && req->route->dialect != DIALECT_RPC_STREAM ?
			       MHD_CONTENT_READER_END_WITH_ERROR :
			       MHD_CONTENT_READER_END_OF_STREAM;

	const size_t len = min_u64(req->reply.len - req->reply_sent, room);
	memcpy(to, req->reply.bytes + req->reply_sent, len);
	req->reply_sent += len;
	if (req->reply_sent == req->reply.len)
		req->reply_sent = req->reply.len = 0;
	return (ssize_t)len;
}

static struct MHD_Response *create_response(struct request *req)
{
	if (req->upgrade)
		return MHD_create_response_for_upgrade(req->upgrade, req);
	if (req->produce)
		return MHD_create_response_from_callback(req->length, PIECE, on_writable, req,
							 NULL);
	return MHD_create_response_from_buffer(req->reply.len, req->reply.bytes,
					       MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result respond(struct request *req)
{
	if (req->has_failed)
		reply_failure(req, &req->failure);
	if (req->has_failed && req->server->add_to_failure)
		req->server->add_to_failure(req);

	struct MHD_Response *response = create_response(req);
	if (!response)
		return MHD_NO;
	/* The library drops a header that has a line break or no value. */
	for (size_t at = 0; at < req->headers.len;) {
		const char *name = (char *)req->headers.bytes + at,
			   *value = name + strlen(name) + 1;

		MHD_add_response_header(response, name, value);
		at += strlen(name) + strlen(value) + 2;
	}

	const enum MHD_Result result = MHD_queue_response(req->connection, req->status, response);
	MHD_destroy_response(response);
	return result;
}

static uint64_t body_max(const struct request *req)
{
	if (req->route->receive)
		return UPLOAD_MAX;
	return req->budget.account ? JSON_BODY_MAX : 0;
}

static int fail_size(struct request *req)
{
	return fail_as(&req->failure, ERR_TOO_LARGE, "the body is over %" PRIu64 " MiB; send less",
		       body_max(req) / MiB);
}

static int admit(struct request *req, uint64_t length, struct err *e)
{
	if (allowed_hosts_check(req->server, request_header(req, "Host"), e) < 0 ||
	    req->server->admit(req, e) < 0)
		return -1;
	if (length > body_max(req))
		return fail_size(req);
	return req->route->begin ? req->route->begin(req, e) : 0;
}

static enum MHD_Result receive_head(struct request *req, const char *method)
{
	const char *text = request_header(req, "Content-Length") ?: "0";
	uint64_t length = UINT64_MAX;

	req->server->open_requests++;
	req->method = method;
	(void)!parse_u64(text, strlen(text), UINT64_MAX, &length);
	req->has_failed = admit(req, length, &req->failure) < 0;
	if (req->has_failed && (length > DISCARDED_MAX || request_header(req, "Expect")))
		return respond(req);
	return MHD_YES;
}

static enum MHD_Result receive_body(struct request *req, const char *bytes, size_t len)
{
	req->received += len;
	if (req->has_failed)
		return req->received > DISCARDED_MAX ? MHD_NO : MHD_YES;
	connection_touch(req->client);
	if (req->received > body_max(req))
		req->has_failed = fail_size(req) < 0;
	else if (req->route->receive)
		req->has_failed = req->route->receive(req, bytes, len, &req->failure) < 0;
	else if (budget_take_memory(&req->budget, 2 * req->received, &req->failure) < 0)
		req->has_failed = true;
	else
		buffer_append(&req->body, bytes, len);
	if (req->has_failed)
		req->received = 0;
	return MHD_YES;
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *bytes,
				  size_t *len, void **context)
{
	struct request *req = *context;
	enum MHD_Result result;

	set_timeout(connection, 0);
	if (!req->method) {
		result = receive_head(req, method);
	} else if (*len) {
		result = receive_body(req, bytes, *len);
		*len = 0;
	} else {
		req->has_failed = req->has_failed || req->server->handle(req, &req->failure) < 0;
		result = respond(req);
	}
	set_timeout(connection, req->tenant || req->instance || req->is_authorized_upstream ?
					SILENCE_MAX_S :
					ANONYMOUS_SILENCE_MAX_S);
	return result;
}

struct addrinfo *address_resolve(const char *address)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	const char *colon = strrchr(address, ':') ?: address;
	const bool has_brackets = *address == '[' && colon > address + 1;
	scoped_heap char *host = xasprintf("%.*s", (int)(colon - address) - 2 * has_brackets,
					   address + has_brackets);
	struct addrinfo *found;
	uint64_t port;

	if (!*host || !parse_u64(colon + 1, strlen(colon + 1), UINT16_MAX, &port) ||
	    getaddrinfo(host, colon + 1, &hints, &found))
		return NULL;
	return found;
}

void addresses_drop(struct addrinfo **addresses)
{
	if (*addresses)
		freeaddrinfo(*addresses);
}

int http_listen(struct http_server *server, struct err *e)
{
	const char *address = server->listen;
	scoped_addresses *found = address_resolve(address);
	struct sockaddr_in6 own = { 0 };

	if (!server->certificate != !server->private_key)
		return fail(e,
			    "TLS needs a certificate and its key; give --tls-cert and --tls-key");
	if (!found)
		return fail(e,
			    "--listen '%s' is invalid; give ADDRESS:PORT, such as 127.0.0.1:3000",
			    address);
	if (allowed_hosts_open(server, found->ai_addr, e) < 0)
		return -1;

	scoped_fd fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ true }, sizeof(int)) < 0 ||
	    bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }) < 0) {
		(void)fail_errno(e, "listen on %s", address);
		return advise(e, "choose another address or port with --listen");
	}
	server->address = xasprintf("%.*s:%u", (int)(strrchr(address, ':') - address), address,
				    ntohs(own.sin6_port));
	server->listener = fd_take(&fd);
	return 0;
}

static int read_pem(const char *path, struct buffer *text, struct err *e)
{
	if (file_read_at(AT_FDCWD, path, PEM_MAX, text) < 0)
		return fail_errno(e, "read %s", path);
	if (!strstr((char *)text->bytes, "-----BEGIN "))
		return fail(e, "read %s: it is not PEM; convert it with openssl", path);
	return 0;
}

/* Returns whether the server has taken a connection. */
static bool accept_connection(struct http_server *server)
{
	struct sockaddr_storage peer;
	socklen_t size = sizeof(peer);
	const int fd = accept4(server->listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);

	return fd >= 0 &&
	       MHD_add_connection(server->daemon, fd, (struct sockaddr *)&peer, size) == MHD_YES;
}

/*
 * A flood can arrive faster than the threads of the connections that it displaces can end. The
 * library would then drop new connections, a tenant's too. Here they wait in the listen queue.
 */
static void *accept_connections(void *context)
{
	struct http_server *server = context;

	for (;;) {
		TEMP_FAILURE_RETRY(sem_wait(&server->free_slots));
		while (!accept_connection(server))
			usleep(ACCEPT_RETRY_US); /* descriptors or memory are short */
	}
	return NULL;
}

int http_start(struct http_server *server, struct err *e)
{
	struct buffer certificate = { 0 }, key = { 0 }; /* the library keeps these */
	const bool is_secure = server->certificate || server->identity;

	if (connections_watch(server, e) < 0)
		return -1;
	if (server->certificate && (read_pem(server->certificate, &certificate, e) < 0 ||
				    read_pem(server->private_key, &key, e) < 0))
		return -1;
	if (server->certificate)
		allowed_hosts_add_certificate(server, (char *)certificate.bytes);

	/* The extra slots are for displaced connections whose threads have yet to end. */
	sem_init(&server->free_slots, false, connections_max() + connections_max() / 10);

	const struct MHD_OptionItem tls[] = {
		{ MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)server->identity ?: certificate.bytes },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)server->identity ?: key.bytes },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" },
		{ MHD_OPTION_END },
	};
	server->daemon = MHD_start_daemon(
		MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
			MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_UPGRADE | MHD_USE_ITC |
			(is_secure ? MHD_USE_TLS : 0),
		0, NULL, NULL, on_request, NULL, MHD_OPTION_URI_LOG_CALLBACK, on_target, server,
		MHD_OPTION_NOTIFY_COMPLETED, on_end, NULL, MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
		MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
		MHD_OPTION_CONNECTION_TIMEOUT, ANONYMOUS_SILENCE_MAX_S,
		MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_SIZE, MHD_OPTION_SIGPIPE_HANDLED_BY_APP,
		1, MHD_OPTION_ARRAY, is_secure ? tls : tls + ARRAY_SIZE(tls) - 1, MHD_OPTION_END);
	if (server->daemon)
		return start_thread(accept_connections, server, e);
	if (server->certificate)
		return fail(e,
			    "use %s and %s: they are no certificate and its unencrypted key; check "
			    "both",
			    server->certificate, server->private_key);
	return fail_errno(e, "start the server");
}
