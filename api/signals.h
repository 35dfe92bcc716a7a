/* The monitor's signal handlers. */
#pragma once

#include "vmm/vmm.h"

/* Makes each fatal signal say what happened, and end the process with Firecracker's code for it. */
void signals_install(const struct vmm *vmm, bool ignores_termination);
