#include "service/http/tls_socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

static ssize_t socket_result(ssize_t result)
{
	if (result > 0)
		return result;
	return result < 0 && errno == EAGAIN ? 0 : -1;
}

static ssize_t tls_result(const struct tls_socket *sock, int result)
{
	const int why = SSL_get_error(sock->tls, result);

	ERR_clear_error();
	if (result > 0)
		return result;
	return why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

bool tls_socket_read(struct tls_socket *sock, struct buffer *to)
{
	void *space = buffer_reserve(to, TLS_SOCKET_READ_SIZE);
	const ssize_t got =
		sock->tls ? tls_result(sock, SSL_read(sock->tls, space, TLS_SOCKET_READ_SIZE)) :
			    socket_result(read(sock->fd, space, TLS_SOCKET_READ_SIZE));

	to->len += got > 0 ? got : 0;
	return got >= 0;
}

ssize_t tls_socket_write(struct tls_socket *sock, const void *bytes, size_t len)
{
	return sock->tls ? tls_result(sock, SSL_write(sock->tls, bytes, (int)len)) :
			   socket_result(send(sock->fd, bytes, len, MSG_NOSIGNAL));
}

struct tls_socket tls_socket_take(struct tls_socket *sock)
{
	const struct tls_socket owned = *sock;

	*sock = (struct tls_socket)TLS_SOCKET_INIT;
	return owned;
}

void tls_socket_close(struct tls_socket *sock)
{
	SSL_free(sock->tls);
	sock->tls = NULL;
	fd_drop(&sock->fd);
}
