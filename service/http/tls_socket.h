/* A non-blocking stream socket, with or without TLS. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Read at least this much at a time, so that poll() knows of all that is left. */
#define TLS_SOCKET_READ_SIZE (64 * KiB)

struct tls_socket {
	int fd;
	struct ssl_st *tls; /* or NULL */
};

#define TLS_SOCKET_INIT { .fd = -1 }

/* These return how many bytes have moved, which may be none; or -1 once no more can. */
ssize_t tls_socket_read(struct tls_socket *sock, void *to, size_t len);
ssize_t tls_socket_write(struct tls_socket *sock, const void *bytes, size_t len);

struct tls_socket tls_socket_take(struct tls_socket *sock);
void tls_socket_close(struct tls_socket *sock);
#define scoped_tls_socket scoped(tls_socket_close) struct tls_socket
