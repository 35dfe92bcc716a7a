/* Unix stream sockets, with descriptor passing. All are non-blocking and close on exec. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

#define PASSED_FDS_MAX 64

struct passed_fds {
	int fds[PASSED_FDS_MAX];
	size_t count;
	bool overflowed;
};

void passed_fds_close(struct passed_fds *passed);

/* These return the socket. A path that exists is never replaced. */
int unix_listen(const char *path, struct err *e);
int unix_connect(const char *path, struct err *e);

/* Returns a type such as SOCK_STREAM, or -1 if @fd is no Unix socket. */
int unix_socket_type(int fd);
/* Whether @fd is a Unix stream socket, and if so whether it listens. */
bool unix_is_stream(int fd, bool *listening);

ssize_t unix_send(int fd, const void *bytes, size_t len, const int *fds, size_t fd_count);
/* Like read(), and adds any descriptors that came with the bytes to @passed. */
ssize_t unix_receive(int fd, void *buffer, size_t len, struct passed_fds *passed);
