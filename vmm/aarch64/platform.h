/* The aarch64 part of a machine. */
#pragma once

#include "devices/platform/pl031.h"
#include "vmm/aarch64/cpu.h"
#include "vmm/aarch64/gic.h"
#include "vmm/aarch64/virtual_counter.h"
#include "vmm/arch.h"

struct arch {
	struct cpu_model cpu; /* what this host offers a guest, as a template has changed it */
	struct counter counter;
	struct gic gic;
	struct pl031 rtc;
	int vmgenid_irq_fd, vmclock_irq_fd;
};

/* As in Firecracker, the guest is told of its serial port only if it asks for a console. */
bool wants_serial_port(const char *cmdline);
