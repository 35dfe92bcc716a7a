/* What each architecture's folder provides. */
#pragma once

#include "vmm/boot.h"
#include "vmm/machine.h"

extern const uint32_t arch_elf_machine;

/* Sets the address and size of each region of @size bytes of RAM. */
void arch_lay_out_memory(struct guest_memory *memory, uint64_t size);

/* Slot N's registers follow slot 0's by N windows, and its interrupt by N lines. */
extern const uint64_t arch_virtio_address, arch_boot_timer_address;
extern const uint32_t arch_virtio_irq, arch_serial_irq;
/* Names a slot on the command line, for kernels that don't read the firmware tables. */
void arch_describe_virtio(unsigned slot, struct buffer *cmdline);

/* The parts of the platform that KVM wants before the vCPUs, and those that can wait. */
must_check int arch_create_early(struct machine *machine, const struct cpu_config *template,
				 struct err *e);
must_check int arch_create_late(struct machine *machine, struct err *e);
/* Settles whatever decides the shape of the second-stage page tables. */
must_check int arch_prepare_to_prefault(struct machine *machine, struct err *e);
void arch_destroy(struct machine *machine);

/* Loads the kernel and readies the vCPUs to enter it. */
must_check int arch_boot(struct machine *machine, const struct boot_files *files,
			 const struct boot_source *names, const char *cmdline, struct err *e);

/* Returns false for an exit that it does not know. */
bool arch_handle_exit(struct vcpu *vcpu);
must_check int arch_press_ctrl_alt_del(struct machine *machine, struct err *e);
void arch_paused(struct machine *machine);

/* The state of the vCPUs, the interrupt controllers and the clocks. */
void arch_visit(struct visitor *v, struct machine *machine);
/* Tells a restored guest that it is a new machine. */
must_check int arch_announce_clone(struct machine *machine, struct err *e);
