/* A non-blocking stream socket, with or without TLS. */
#pragma once

#include "service/util.h"

/* A read takes a whole TLS record, so that poll() knows of all that is left. */
#define TLS_SOCKET_READ_SIZE (64 * KiB)

struct tls_socket {
	int fd;
	struct ssl_st *tls; /* or NULL */
};

#define TLS_SOCKET_INIT { .fd = -1 }

/* Appends what has arrived, possibly nothing. Returns false at the stream's end. */
bool tls_socket_read(struct tls_socket *sock, struct buffer *to);
/* Returns how many bytes it has sent, possibly none; or -1 at the stream's end. */
ssize_t tls_socket_write(struct tls_socket *sock, const void *bytes, size_t len);

struct tls_socket tls_socket_take(struct tls_socket *sock);
void tls_socket_close(struct tls_socket *sock);
#define scoped_tls_socket scoped(tls_socket_close) struct tls_socket
