/*
 * A request names a file by its path, or as "fd:N" for the Nth descriptor passed with it.
 * These functions return a descriptor that the caller owns.
 */
#pragma once

#include "base/net/unix_socket.h"

bool file_ref_is_passed(const char *ref);

/* Duplicates a passed descriptor of any kind. */
int file_ref_duplicate(const char *ref, const struct passed_fds *passed, struct err *e);

/*
 * Opens a regular file or block device for O_RDONLY, O_WRONLY or O_RDWR, and gives its size.
 * Anything else is refused without waiting, a FIFO included.
 */
int file_ref_open(const char *ref, const struct passed_fds *passed, int access, uint64_t *size,
		  struct err *e);

/* Opens or creates something to write lines to without blocking. A FIFO needs no reader. */
int file_ref_open_sink(const char *ref, const struct passed_fds *passed, struct err *e);

/* Binds a path, or takes a passed socket that already listens. */
int file_ref_listen(const char *ref, const struct passed_fds *passed, struct err *e);
