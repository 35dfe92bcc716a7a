/* Copies the programs that SSH needs into a guest's memory, unless they are there already. */
#pragma once

#include "sandbox/sandbox.h"

/* Returns the helper's path in the guest. @cancellation may be NULL. */
char *provide_helper(struct sandbox *sandbox, const struct cancellation *cancellation,
		     struct err *e);
/* Copies the host's rsync with its libraries. Returns the words that run it in the guest. */
char *provide_rsync(struct sandbox *sandbox, const struct cancellation *cancellation,
		    struct err *e);
