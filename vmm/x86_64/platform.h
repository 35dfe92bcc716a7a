/* The x86-64 part of a machine. */
#pragma once

#include "devices/platform/i8042.h"
#include "devices/platform/pit.h"
#include "vmm/arch.h"
#include "vmm/x86_64/cpu_template.h"

struct arch {
	struct cpu_model cpu;
	size_t xsave_size;
	int clone_irq_fd;
	struct i8042 keyboard;
	struct pit pit;
};
