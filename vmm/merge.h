#pragma once

#include "base/err.h"

/* Writes the memory file of a chain's last snapshot. @paths alternate state and memory files. */
must_check int snapshot_merge(const char *output, char *const *paths, size_t count,
			      bool first_is_merged, struct err *e);
