#include "vmm/aarch64/platform.h"

#include <string.h>

#include "base/fd.h"
#include "base/kvm/device.h"
#include "vmm/aarch64/layout.h"

const uint64_t arch_virtio_address = VIRTIO_ADDRESS, arch_boot_timer_address = BOOT_TIMER_ADDRESS;
const uint64_t arch_vmgenid_address = VMGENID_ADDRESS, arch_vmclock_address = VMCLOCK_ADDRESS;
const uint32_t arch_virtio_irq = VIRTIO_IRQ, arch_serial_irq = SERIAL_IRQ;

const struct address_range arch_ram_ranges[GUEST_REGIONS_MAX] = {
	{ RAM_START, HOLE_START },
	{ HOLE_END, UINT64_MAX },
};

bool wants_serial_port(const char *cmdline)
{
	return strstr(cmdline, "console=");
}

void arch_describe_devices(const char *args, unsigned virtio_slots, struct buffer *cmdline)
{
	if (wants_serial_port(args))
		buffer_printf(cmdline, " earlycon=uart,mmio,%#x", SERIAL_ADDRESS);
}

int arch_create_early(struct machine *machine, const struct cpu_config *template, struct err *e)
{
	struct arch *arch = machine->arch = xzalloc(sizeof(*arch));

	arch->gic.fd = arch->vmgenid_irq_fd = arch->vmclock_irq_fd = -1;
	if (kvm_call(machine->vm_fd, KVM_ENABLE_CAP,
		     &(struct kvm_enable_cap){ KVM_CAP_ARM_NISV_TO_USER }, e) < 0)
		return -1;
	return cpu_choose(&arch->cpu, machine, template, e);
}

int arch_create_late(struct machine *machine, struct err *e)
{
	struct arch *arch = machine->arch;

	if (gic_create(&arch->gic, machine, e) < 0)
		return -1;
	arch->vmgenid_irq_fd = machine_irq_fd(machine, VMGENID_IRQ, e);
	if (arch->vmgenid_irq_fd < 0)
		return -1;
	arch->vmclock_irq_fd = machine_irq_fd(machine, VMCLOCK_IRQ, e);
	return arch->vmclock_irq_fd < 0 ? -1 : 0;
}

unsigned arch_address_bits(const struct machine *machine)
{
	const int widest = ioctl(machine->kvm_fd, KVM_CHECK_EXTENSION, KVM_CAP_ARM_VM_IPA_SIZE);

	return widest > 0 ? widest : KVM_ADDRESS_BITS_USUAL;
}

int arch_prepare_to_prefault(struct machine *machine, struct err *e)
{
	return 0; /* the VM's type decides the page tables */
}

void arch_destroy(struct machine *machine)
{
	if (!machine->arch)
		return;
	fd_drop(&machine->arch->gic.fd);
	fd_drop(&machine->arch->vmgenid_irq_fd);
	fd_drop(&machine->arch->vmclock_irq_fd);
	free(machine->arch->cpu.changes);
	free(machine->arch);
}

int arch_press_ctrl_alt_del(struct machine *machine, struct err *e)
{
	return fail(e, "an aarch64 microVM has no keyboard; have the guest reboot itself");
}

void arch_paused(struct machine *machine)
{
	counter_stop(&machine->arch->counter, machine);
}

void arch_resuming(struct machine *machine)
{
	counter_start(&machine->arch->counter, machine);
}

void arch_announce_clone(struct machine *machine)
{
	event_signal(machine->arch->vmgenid_irq_fd);
	event_signal(machine->arch->vmclock_irq_fd);
}

static uint32_t read_register(struct machine *machine, uint64_t address)
{
	if (address - SERIAL_ADDRESS < SERIAL_REGISTERS)
		return serial_read(&machine->serial, address - SERIAL_ADDRESS);
	if (address - RTC_ADDRESS < DEVICE_WINDOW)
		return pl031_read(&machine->arch->rtc, address - RTC_ADDRESS);
	return address == PANIC_ADDRESS ? PANIC_EVENT : 0; /* the events that it takes */
}

static void write_register(struct machine *machine, uint64_t address, uint32_t value)
{
	if (address - SERIAL_ADDRESS < SERIAL_REGISTERS)
		serial_write(&machine->serial, address - SERIAL_ADDRESS, value);
	else if (address - RTC_ADDRESS < DEVICE_WINDOW)
		pl031_write(&machine->arch->rtc, address - RTC_ADDRESS, value);
	else if (address == PANIC_ADDRESS && (value & PANIC_EVENT))
		machine_record_panic(machine);
}

void arch_mmio(struct machine *machine, uint64_t address, void *data, size_t len, bool is_write)
{
	uint64_t value = is_write ? 0 : read_register(machine, address);

	len = min_u64(len, sizeof(value));
	if (!is_write) {
		memcpy(data, &value, len);
		return;
	}
	memcpy(&value, data, len);
	write_register(machine, address, value);
}

static bool is_event(const struct kvm_run *run, uint32_t type)
{
	return run->exit_reason == KVM_EXIT_SYSTEM_EVENT && run->system_event.type == type;
}

/* KVM answers PSCI itself, but for the calls that end the machine. */
bool arch_handle_exit(struct vcpu *vcpu)
{
	const struct kvm_run *run = vcpu->run;

	if (is_event(run, KVM_SYSTEM_EVENT_SHUTDOWN))
		machine_end(vcpu->machine, END_POWER_OFF, "the guest powered off");
	else if (is_event(run, KVM_SYSTEM_EVENT_RESET))
		machine_end(vcpu->machine, END_REBOOT, "the guest rebooted");
	else if (run->exit_reason == KVM_EXIT_ARM_NISV)
		machine_end(vcpu->machine, END_ERROR,
			    "the guest reached %#llx, which is read-only or no memory, with an "
			    "instruction that KVM cannot emulate",
			    run->arm_nisv.fault_ipa);
	else
		return false;
	return true;
}
