#include "api/http_server.h"

#include <jansson.h>
#include <string.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "base/text.h"

#define CLIENTS_MAX 10
#define READ_SIZE (16 * KiB)

struct client {
	struct server *server;
	struct watch watch;
	struct buffer input, output;
	struct passed_fds passed;
	bool is_done; /* close once the output is sent */
};

static struct reply http_error(int status, const char *text)
{
	scoped_heap char *clean = xstrdup(text);

	text_sanitize(clean, strlen(clean));

	json_auto_t *body = json_pack("{ss}", "error", clean);
	return (struct reply){ .status = status, .body = json_dumps(body, JSON_COMPACT) };
}

static void format_reply(struct buffer *output, struct reply reply, bool closing)
{
	buffer_printf(output, "HTTP/1.1 %d \r\nServer: Firecracker API\r\nConnection: %s\r\n%s",
		      reply.status, closing ? "close" : "keep-alive",
		      reply.deprecated ? "Deprecation: true\r\n" : "");
	if (reply.body)
		buffer_printf(output, "Content-Type: application/json\r\nContent-Length: %zu\r\n",
			      strlen(reply.body));
	buffer_printf(output, "\r\n%s", reply.body ? reply.body : "");
	free(reply.body);
}

static void refuse_and_close(struct client *client, const struct err *e)
{
	scoped_heap char *text = xasprintf("parse the HTTP request: %s", e->text);

	format_reply(&client->output, http_error(400, text), true);
	client->is_done = true;
}

static void answer(struct client *client, const struct http_head *head)
{
	const struct request request = { .method = head->method,
					 .path = head->path,
					 .body = (char *)client->input.bytes + head->len,
					 .body_len = head->body_len,
					 .passed = &client->passed };

	format_reply(&client->output, client->server->answer(client->server->context, &request),
		     false);
	client->input.len = 0;
	passed_fds_close(&client->passed);
}

/* These return false once the client is gone. */
static bool send_output(struct client *client)
{
	ssize_t sent = unix_send(client->watch.fd, client->output.bytes, client->output.len, NULL,
				 0);

	if (sent > 0)
		buffer_consume(&client->output, sent);
	return sent >= 0 || errno == EAGAIN;
}

/*
 * Peeks first, and takes nothing past the end of the request in hand. Passed descriptors arrive
 * with the first byte that was sent with them, so each request gets its own and no others.
 */
static bool receive_input(struct client *client)
{
	struct buffer *input = &client->input;
	const size_t had = input->len;
	void *end = buffer_reserve(input, READ_SIZE);
	ssize_t len = recv(client->watch.fd, end, READ_SIZE, MSG_PEEK);
	struct http_head head;
	struct err e;

	/* Readable yet empty means an out-of-band byte, which would wake us for ever. */
	if (len <= 0)
		return false;

	const int parsed = http_parse_head((char *)input->bytes, had + len,
					   client->server->body_max, &head, &e);
	const size_t whole = parsed > 0 ? head.len + head.body_len : SIZE_MAX;

	len = unix_receive(client->watch.fd, end, min_u64(len, whole - had), &client->passed);
	if (len <= 0)
		return false;
	input->len += len;
	if (parsed < 0)
		refuse_and_close(client, &e);
	else if (input->len == whole)
		answer(client, &head);
	else if (parsed && head.expects_continue && had < head.len && input->len >= head.len)
		format_reply(&client->output, (struct reply){ .status = 100 }, false);
	return true;
}

/* Nothing is read while a reply waits, so a client that never reads costs one reply's memory. */
static bool serve(struct client *client)
{
	if ((!client->output.len && !receive_input(client)) ||
	    (client->output.len && !send_output(client)))
		return false;
	return (client->output.len || !client->is_done) &&
	       watch_set(&client->watch, client->output.len ? EPOLLOUT : EPOLLIN) == 0;
}

static void close_client(struct client *client)
{
	struct server *server = client->server;

	watch_close(&client->watch);
	passed_fds_close(&client->passed);
	buffer_free(&client->input);
	buffer_free(&client->output);
	free(client);
	server->client_count--;
	if (server->listener.fd < 0)
		server->is_orphaned = true;
}

static void on_client_ready(struct watch *watch, uint32_t events)
{
	struct client *client = container_of(watch, struct client, watch);

	if (!serve(client))
		close_client(client);
}

static void add_client(struct server *server, int fd)
{
	struct client *client = xzalloc(sizeof(*client));

	client->server = server;
	client->watch = watch_make(server->listener.loop, fd, on_client_ready);
	server->client_count++;
	if (watch_set(&client->watch, EPOLLIN) < 0)
		close_client(client);
}

static void refuse_connection(int fd)
{
	scoped_buffer output = { 0 };

	format_reply(&output, http_error(503, "the API has too many connections; close one"), true);
	unix_send(fd, output.bytes, output.len, NULL, 0);
	close(fd);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	struct server *server = container_of(watch, struct server, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	/* With no descriptor left the listener would stay readable for ever. */
	if (fd < 0 && errno == EMFILE) {
		fd_drop(&server->spare_fd);
		fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (fd >= 0)
			refuse_connection(fd);
		server->spare_fd = event_create();
	} else if (fd >= 0 && server->client_count == CLIENTS_MAX) {
		refuse_connection(fd);
	} else if (fd >= 0) {
		add_client(server, fd);
	}
}

int server_start(struct server *server, struct loop *loop, int fd, struct err *e)
{
	bool listening;

	if (!unix_is_stream(fd, &listening))
		return fail(e, "serve the API on descriptor %d: not a Unix stream socket; pass one",
			    fd);
	server->listener = watch_make(loop, listening ? fd : -1, on_connection);
	server->spare_fd = listening ? event_create() : -1;
	if (fd_set_nonblocking(fd) < 0 || (listening && watch_set(&server->listener, EPOLLIN) < 0))
		return fail_errno(e, "watch the API socket");
	if (!listening)
		add_client(server, fd);
	return 0;
}
