/* What a merge would bring, without doing it. */
#pragma once

#include "sandbox/merge.h"

struct preview {
	enum change change;
	const char *path;
	const struct item *theirs; /* NULL if the guest has deleted it */
};

/* Calls @show, which may be NULL, for each change. Returns how many are not withheld, or -1. */
must_check ssize_t preview_parcel(const struct merge_request *request,
				  int (*show)(void *context, const struct preview *preview,
					      struct err *e),
				  void *context, struct err *e);
