/* Merges disk layers, for wick-vmm --merge-layers. */
#pragma once

#include "base/net/unix_socket.h"

/*
 * Writes one disk layer that stands in for several, given lowest first. It gets the id of the
 * highest, so that a layer which was made on that one still fits.
 */
must_check int disk_layers_merge(const char *output, char *const *refs, size_t count,
				 const struct passed_fds *passed, struct err *e);
