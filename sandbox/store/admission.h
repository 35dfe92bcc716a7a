/* Makes the runs of one store wait for each other, so that with its service they fit the host. */
#pragma once

#include "sandbox/sandbox.h"

/* Returns a descriptor that holds the run's slot. A run never waits if there is no other. */
int admission_await(struct vm_size size, const struct progress *progress, struct err *e);
