/* Brings images into the store, through wick-import. */
#pragma once

#include "sandbox/image/base.h"

#define IMAGE_SIZE_MAX_MIB (128 * 1024)
/* Begins the source, and the usual name, of one that is made from Debian's packages. */
#define IMAGE_BUILT_IN "builtin:"

/* Replaces any image of that name. Progress shows if standard error is a terminal. */
must_check int image_import(const char *source, const char *name, uint64_t size_max_mib,
			    struct err *e);

/* Opens an image, or pulls the name from a registry. NULL means the built-in one. */
must_check int image_obtain(struct base *image, const char *name, struct err *e);
