/* Makes the runs of one store wait for each other, so that together they fit the host. */
#pragma once

#include "sandbox/sandbox.h"

/* Returns a descriptor that holds the place. One that could never fit gets the host to itself. */
int admission_await(struct vm_size size, const struct progress *progress, struct err *e);
