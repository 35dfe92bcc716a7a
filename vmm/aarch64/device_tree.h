/* Describes the machine to its kernel. */
#pragma once

#include "vmm/aarch64/loader.h"
#include "vmm/machine.h"

/* The vCPUs must have been reset. */
must_check int device_tree_install(const struct machine *machine,
				   const struct loaded_kernel *kernel, const char *cmdline,
				   struct err *e);
