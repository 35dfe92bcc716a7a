#include "service/http/tls_socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/fd.h"

static ssize_t of_socket(ssize_t result)
{
	return result > 0 ? result : result < 0 && errno == EAGAIN ? 0 : -1;
}

static ssize_t of_tls(const struct tls_socket *sock, int result)
{
	const int why = SSL_get_error(sock->tls, result);

	ERR_clear_error();
	if (result > 0)
		return result;
	return why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

ssize_t tls_socket_read(struct tls_socket *sock, void *to, size_t len)
{
	return sock->tls ? of_tls(sock, SSL_read(sock->tls, to, (int)len)) :
			   of_socket(read(sock->fd, to, len));
}

ssize_t tls_socket_write(struct tls_socket *sock, const void *bytes, size_t len)
{
	return sock->tls ? of_tls(sock, SSL_write(sock->tls, bytes, (int)len)) :
			   of_socket(send(sock->fd, bytes, len, MSG_NOSIGNAL));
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
