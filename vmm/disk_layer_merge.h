#pragma once

#include "base/unix_socket.h"

/* Writes the memory file of a chain's last snapshot. @paths alternate state and memory files. */
must_check int snapshot_merge(const char *output, char *const *paths, size_t count,
			      bool first_is_merged, struct err *e);

/*
 * Writes one disk layer that stands in for several, given lowest first. It gets the id of the
 * highest, so that a layer which was made on that one still fits.
 */
must_check int layers_merge(const char *output, char *const *refs, size_t count,
			    const struct passed_fds *passed, struct err *e);
