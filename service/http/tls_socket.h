/* A non-blocking stream socket, with or without TLS. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Read at least this much at a time, so that poll() knows of all that is left. */
#define LINK_PIECE (64 * KiB)

struct link {
	int fd;
	struct ssl_st *tls; /* or NULL */
};

#define LINK_INIT { .fd = -1 }

/* These return how many bytes have moved, which may be none; or -1 once no more can. */
ssize_t link_read(struct link *link, void *to, size_t len);
ssize_t link_write(struct link *link, const void *bytes, size_t len);

struct link link_take(struct link *link);
void link_close(struct link *link);
#define scoped_link scoped(link_close) struct link
