/* HTTP over a Unix socket. Requests are answered one at a time, on the control thread. */
#pragma once

#include "base/loop.h"
#include "base/net/http.h"
#include "base/net/unix_socket.h"

struct request {
	enum http_method method;
	const char *path;
	const char *body;
	size_t body_len;
	const struct passed_fds *passed;
};

struct reply {
	int status;
	char *body; /* JSON that the server frees, or NULL */
	bool deprecated;
};

struct server {
	struct watch listener;
	size_t body_max;
	int spare_fd;
	size_t client_count;
	bool is_orphaned; /* the one client that it was started for has left */

	struct reply (*answer)(void *context, const struct request *request);
	void *context;
};

/* Takes @fd: a listening socket, or one that is connected to the only client there will be. */
must_check int server_start(struct server *server, struct loop *loop, int fd, struct err *e);
