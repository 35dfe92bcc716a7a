/* The templates that come with Wick, and are built from Debian's packages on first use. */
#pragma once

#include "sandbox/template.h"

#define TEMPLATE_BASE "base"
#define TEMPLATE_INTERPRETER "code-interpreter-v1"
#define INTERPRETER_SOCKET "/dev/shm/.wick-interpreter"

bool template_is_built_in(const char *name);

/*
 * Calls @build if the store lacks the template, or has one from another release or of another
 * @size. That may be NULL for any. One that the user has built under that name is left alone.
 */
must_check int template_provide_built_in(const char *name, const struct vm_size *size,
					 int (*build)(const struct template_spec *spec,
						      struct err *e),
					 struct err *e);
