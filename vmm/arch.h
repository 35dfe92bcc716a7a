/* What each architecture's folder provides. */
#pragma once

#include <sys/ioctl.h>

#include "base/architecture.h"
#include "vmm/boot.h"
#include "vmm/machine.h"

/* RAM fills these in order. */
extern const struct address_range {
	uint64_t start, end;
} arch_ram_ranges[GUEST_REGIONS_MAX];

/* Slot N's registers follow slot 0's by N windows, and its interrupt by N lines. */
extern const uint64_t arch_virtio_address, arch_boot_timer_address;
extern const uint64_t arch_vmgenid_address, arch_vmclock_address;
extern const uint32_t arch_virtio_irq, arch_serial_irq;
/* Adds what Firecracker adds to a command line for which the user gave @args. */
void arch_describe_devices(const char *args, unsigned virtio_slots, struct buffer *cmdline);

/* The parts of the platform that KVM wants before the vCPUs, and those that it wants after. */
must_check int arch_create_early(struct machine *machine, const struct cpu_config *template,
				 struct err *e);
must_check int arch_create_late(struct machine *machine, struct err *e);
/* The width of the physical addresses that a guest which boots here can use. */
unsigned arch_address_bits(const struct machine *machine);
/* Sets whatever decides the shape of the second-stage page tables. */
must_check int arch_prepare_to_prefault(struct machine *machine, struct err *e);
void arch_destroy(struct machine *machine);

/* Loads the kernel and readies the vCPUs to enter it. */
must_check int arch_boot(struct machine *machine, const struct boot_images *files,
			 const struct vm_config *config, const char *cmdline, struct err *e);

/* Returns false for an exit that it does not know. */
bool arch_handle_exit(struct vcpu *vcpu);
/* An access to an address that is neither RAM nor a virtio slot's. */
void arch_mmio(struct machine *machine, uint64_t address, void *data, size_t len, bool is_write);
must_check int arch_press_ctrl_alt_del(struct machine *machine, struct err *e);
void arch_paused(struct machine *machine);
void arch_resuming(struct machine *machine);

/* The state of the vCPUs, the interrupt controllers and the clocks. */
void arch_visit(struct visitor *v, struct machine *machine);
/* Interrupts a restored guest, so that it looks at VMGenID and VMClock. */
void arch_announce_clone(struct machine *machine);

/* For the architectures' own use: an ioctl whose failure is reported by the request's name. */
#define kvm_call(fd, request, argument, e) \
	(ioctl(fd, request, argument) < 0 ? fail_errno(e, #request) : 0)

static inline bool kvm_has(const struct machine *machine, unsigned long capability)
{
	return ioctl(machine->vm_fd, KVM_CHECK_EXTENSION, capability) > 0;
}

/* Turns KVM's refusal of saved state into advice. */
static inline int kvm_refused_state(struct err *e)
{
	if (e->code != ERR_OTHER || (e->errnum != 0 && e->errnum != EINVAL))
		return -1;
	e->code = ERR_INCOMPATIBLE;
	return advise(e, "this host cannot take the saved state, so take a new snapshot here");
}
