#include "api/server.h"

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
	bool was_told_to_continue;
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

/* Answers the first request if all of it has arrived. Returns whether there is now output. */
static bool answer_next(struct client *client)
{
	const char *input = (char *)client->input.bytes;
	struct http_head head;
	struct err e;
	int parsed = client->input.len ?
			     http_parse_head(input, client->input.len, API_BODY_MAX, &head, &e) :
			     0;

	if (parsed < 0)
		refuse_and_close(client, &e);
	if (parsed <= 0)
		return parsed < 0;
	if (client->input.len - head.len < head.body_len) {
		if (!head.expects_continue || client->was_told_to_continue)
			return false;
		format_reply(&client->output, (struct reply){ .status = 100 }, false);
		client->was_told_to_continue = true;
		return true;
	}

	const struct request request = { head.method, head.path, input + head.len, head.body_len,
					 &client->passed };
	format_reply(&client->output, client->server->answer(client->server->context, &request),
		     false);
	buffer_consume(&client->input, head.len + head.body_len);
	client->was_told_to_continue = false;
	/* Descriptors may have come in with the start of a later request. */
	if (client->input.len == 0)
		passed_fds_close(&client->passed);
	return true;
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

static bool receive_input(struct client *client)
{
	ssize_t got = unix_receive(client->watch.fd, buffer_reserve(&client->input, READ_SIZE),
				   READ_SIZE, &client->passed);

	if (got > 0)
		client->input.len += got;
	return got > 0 || (got < 0 && errno == EAGAIN);
}

/* Nothing is read while a reply waits, so a client that never reads costs one reply's memory. */
static bool serve(struct client *client)
{
	if (!(client->output.len ? send_output(client) : receive_input(client)))
		return false;
	while (!client->output.len && !client->is_done && answer_next(client)) {
		if (!send_output(client))
			return false;
	}
	return (client->output.len || !client->is_done) &&
	       watch_set(&client->watch, client->output.len ? EPOLLOUT : EPOLLIN) == 0;
}

static void drop(struct client *client)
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
		drop(client);
}

static void add_client(struct server *server, int fd)
{
	struct client *client = xzalloc(sizeof(*client));

	client->server = server;
	client->watch = watch_make(server->listener.loop, fd, on_client_ready);
	server->client_count++;
	if (watch_set(&client->watch, EPOLLIN) < 0)
		drop(client);
}

static void turn_away(int fd)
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

	/* With no descriptor left the listener would stay readable for ever; the spare one ends
	 * that. */
	if (fd < 0 && errno == EMFILE) {
		fd_drop(&server->spare_fd);
		fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		if (fd >= 0)
			turn_away(fd);
		server->spare_fd = event_create();
	} else if (fd >= 0 && server->client_count == CLIENTS_MAX) {
		turn_away(fd);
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
