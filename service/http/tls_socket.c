#include "service/http/tls_socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/fd.h"

static ssize_t of_socket(ssize_t result)
{
	return result > 0 ? result : result < 0 && errno == EAGAIN ? 0 : -1;
}

static ssize_t of_tls(const struct link *link, int result)
{
	const int why = SSL_get_error(link->tls, result);

	ERR_clear_error();
	if (result > 0)
		return result;
	return why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

ssize_t link_read(struct link *link, void *to, size_t len)
{
	return link->tls ? of_tls(link, SSL_read(link->tls, to, (int)len)) :
			   of_socket(read(link->fd, to, len));
}

ssize_t link_write(struct link *link, const void *bytes, size_t len)
{
	return link->tls ? of_tls(link, SSL_write(link->tls, bytes, (int)len)) :
			   of_socket(send(link->fd, bytes, len, MSG_NOSIGNAL));
}

struct link link_take(struct link *link)
{
	const struct link owned = *link;

	*link = (struct link)LINK_INIT;
	return owned;
}

void link_close(struct link *link)
{
	SSL_free(link->tls);
	link->tls = NULL;
	fd_drop(&link->fd);
}
