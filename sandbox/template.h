/* Builds a named template. */
#pragma once

#include "sandbox/image/snapshot.h"
#include "sandbox/network/config.h"

struct template_spec {
	const char *name;
	const char *image; /* NULL: the built-in one */
	struct vm_size size;
	struct command_spec defaults; /* its variables, user and folder */
	char *const *setup;	      /* shell commands; ends with NULL */
	const char *start, *ready;
	struct network_spec network; /* of the build alone */
	uint32_t timeout_s;	     /* of each command, or 0 */
};

/* Replaces any template of that name, once the new one is whole. */
must_check int template_build(const struct template_spec *spec, const struct progress *progress,
			      struct err *e);
