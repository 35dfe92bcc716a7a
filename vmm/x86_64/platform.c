#include "vmm/x86_64/platform.h"

#include <asm/prctl.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "devices/virtio/mmio.h"
#include "vmm/x86_64/cpu_check.h"
#include "vmm/x86_64/layout.h"
#include "vmm/x86_64/msr.h"

#define XFEATURE_AMX_TILE_DATA 18
#define SLEEP_ENABLE 0x20

const uint64_t arch_virtio_address = VIRTIO_ADDRESS, arch_boot_timer_address = BOOT_TIMER_ADDRESS;
const uint64_t arch_vmgenid_address = VMGENID_ADDRESS, arch_vmclock_address = VMCLOCK_ADDRESS;
const uint32_t arch_virtio_irq = VIRTIO_IRQ, arch_serial_irq = SERIAL_IRQ;

_Static_assert(VIRTIO_IRQ + VIRTIO_DEVICES_MAX <= CLONE_IRQ, "each slot has an interrupt");

const struct address_range arch_ram_ranges[GUEST_REGIONS_MAX] = {
	{ 0, LOW_HOLE_START },
	{ LOW_HOLE_END, HIGH_HOLE_START },
	{ HIGH_HOLE_END, UINT64_MAX },
};

/* For kernels that don't read the firmware tables. */
void arch_describe_devices(const char *args, unsigned virtio_slots, struct buffer *cmdline)
{
	for (unsigned slot = 0; slot < virtio_slots; slot++)
		buffer_printf(cmdline, " virtio_mmio.device=4K@%#x:%u",
			      VIRTIO_ADDRESS + slot * VIRTIO_MMIO_WINDOW, VIRTIO_IRQ + slot);
}

static int choose_cpu(struct machine *machine, const struct cpu_config *template, struct err *e)
{
	struct cpu_model *cpu = &machine->arch->cpu;
	const int kvm_fd = machine->kvm_fd;

	cpu->cpuid.count = CPUID_ENTRIES_MAX;
	if (ioctl(kvm_fd, KVM_GET_SUPPORTED_CPUID, &cpu->cpuid) < 0)
		return fail_errno(e, "ask KVM for the CPU's features");
	if (arch_capabilities_matter(&cpu->cpuid) &&
	    msr_get(kvm_fd, MSR_ARCH_CAPABILITIES, &cpu->arch_capabilities, e) < 0)
		return -1;
	cpuid_add_l1_cache(&cpu->cpuid);
	return cpu_model_shape(cpu, &machine->config, template, kvm_fd, e);
}

/* AMD's KVM serves four performance counters whatever CPUID says. */
static int disable_counters(struct machine *machine, struct err *e)
{
	static const struct kvm_enable_cap disable = { KVM_CAP_PMU_CAPABILITY,
						       .args = { KVM_PMU_CAP_DISABLE } };
	const struct kvm_pmu_event_filter no_events = { .action = KVM_PMU_EVENT_ALLOW };

	if (cpuid_is_intel(&machine->arch->cpu.cpuid) ||
	    ioctl(machine->vm_fd, KVM_ENABLE_CAP, &disable) == 0)
		return 0;
	/* Both capabilities came with Linux 5.18, which refuses only if it has no counters to give.
	 */
	if (errno == EINVAL && kvm_has(machine, KVM_CAP_DISABLE_QUIRKS2))
		return 0;
	return kvm_call(machine->vm_fd, KVM_SET_PMU_EVENT_FILTER, &no_events, e);
}

int arch_create_early(struct machine *machine, const struct cpu_config *template, struct err *e)
{
	struct arch *arch = machine->arch = xzalloc(sizeof(*arch));

	arch->clone_irq_fd = -1;
	i8042_init(&arch->keyboard, -1);
	pit_init(&arch->pit);
	/* KVM offers AMX only to a process that has asked. Hosts without it refuse, harmlessly. */
	syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_GUEST_PERM, XFEATURE_AMX_TILE_DATA);
	if (choose_cpu(machine, template, e) < 0 || disable_counters(machine, e) < 0)
		return -1;

	int xsave_size = ioctl(machine->vm_fd, KVM_CHECK_EXTENSION, KVM_CAP_XSAVE2);
	arch->xsave_size = max_u64(xsave_size > 0 ? xsave_size : 0, sizeof(struct kvm_xsave));
	if (kvm_call(machine->vm_fd, KVM_SET_TSS_ADDR, (unsigned long)KVM_TSS_ADDRESS, e) < 0)
		return -1;
	return kvm_call(machine->vm_fd, KVM_CREATE_IRQCHIP, 0, e);
}

int arch_create_late(struct machine *machine, struct err *e)
{
	const int pit_fd = machine_irq_fd(machine, PIT_IRQ, e);

	if (pit_fd < 0 || pit_attach(&machine->arch->pit, &machine->host->io_loop, pit_fd, e) < 0)
		return -1;
	machine->arch->keyboard.irq_fd = machine_irq_fd(machine, KEYBOARD_IRQ, e);
	if (machine->arch->keyboard.irq_fd < 0)
		return -1;
	machine->arch->clone_irq_fd = machine_irq_fd(machine, CLONE_IRQ, e);
	return machine->arch->clone_irq_fd < 0 ? -1 : 0;
}

unsigned arch_address_bits(const struct machine *machine)
{
	return cpuid_address_bits(&machine->arch->cpu.cpuid);
}

int arch_prepare_to_prefault(struct machine *machine, struct err *e)
{
	cpuid_drop_empty(&machine->arch->cpu.cpuid);
	return kvm_call(machine->vcpus.all[0].fd, KVM_SET_CPUID2, &machine->arch->cpu.cpuid, e);
}

void arch_destroy(struct machine *machine)
{
	if (!machine->arch)
		return;
	pit_detach(&machine->arch->pit);
	fd_drop(&machine->arch->pit.irq_fd);
	fd_drop(&machine->arch->keyboard.irq_fd);
	fd_drop(&machine->arch->clone_irq_fd);
	free(machine->arch);
}

int arch_press_ctrl_alt_del(struct machine *machine, struct err *e)
{
	return i8042_press_ctrl_alt_del(&machine->arch->keyboard, e);
}

void arch_paused(struct machine *machine)
{
	/* Spares the guest a soft-lockup report. It fails if the guest has no kvmclock. */
	for (unsigned i = 0; i < machine->vcpus.count; i++) {
		if (ioctl(machine->vcpus.all[i].fd, KVM_KVMCLOCK_CTRL, 0) < 0)
			metric_count(&metrics.vcpu.kvmclock_ctrl_fails);
	}
}

void arch_resuming(struct machine *machine)
{
}

void arch_announce_clone(struct machine *machine)
{
	event_signal(machine->arch->clone_irq_fd);
}

void arch_mmio(struct machine *machine, uint64_t address, void *data, size_t len, bool is_write)
{
	memset(data, 0, len);
}

static bool is_serial(uint16_t port)
{
	return port >= SERIAL_PORT && port < SERIAL_PORT + SERIAL_REGISTERS;
}

static bool is_pit(uint16_t port)
{
	return port >= PIT_PORT && port < PIT_PORT + PIT_REGISTERS;
}

static uint8_t read_port(struct machine *machine, uint16_t port)
{
	if (is_serial(port))
		return serial_read(&machine->serial, port - SERIAL_PORT);
	if (is_pit(port))
		return pit_read(&machine->arch->pit, port - PIT_PORT);
	if (port == SPEAKER_PORT)
		return pit_read_speaker(&machine->arch->pit);
	if (port == KEYBOARD_DATA_PORT)
		return i8042_read_data(&machine->arch->keyboard);
	if (port == KEYBOARD_COMMAND_PORT)
		return i8042_read_status(&machine->arch->keyboard);
	return port == PANIC_PORT ? PANIC_EVENT : 0; /* the events that it takes */
}

static void write_port(struct machine *machine, uint16_t port, uint8_t value)
{
	if (is_serial(port))
		serial_write(&machine->serial, port - SERIAL_PORT, value);
	else if (is_pit(port))
		pit_write(&machine->arch->pit, port - PIT_PORT, value);
	else if (port == SPEAKER_PORT)
		pit_write_speaker(&machine->arch->pit, value);
	else if (port == KEYBOARD_DATA_PORT)
		i8042_write_data(&machine->arch->keyboard, value);
	else if (port == KEYBOARD_COMMAND_PORT &&
		 i8042_write_command(&machine->arch->keyboard, value))
		machine_end(machine, END_REBOOT, "the guest rebooted");
	else if (port == SLEEP_PORT && value == (SLEEP_TYPE_OFF << 2 | SLEEP_ENABLE))
		machine_end(machine, END_POWER_OFF, "the guest powered off");
	else if (port == PANIC_PORT && (value & PANIC_EVENT))
		machine_record_panic(machine);
}

/* Every port is a byte wide. A string instruction brings many accesses in one exit. */
static void access_ports(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;
	uint8_t *data = (uint8_t *)run + run->io.data_offset;
	const uint16_t port = run->io.port;
	const bool writes = run->io.direction == KVM_EXIT_IO_OUT;
	const uint64_t start = metric_clock();

	for (uint32_t i = 0; i < run->io.count; i++, data += run->io.size) {
		if (writes) {
			write_port(vcpu->machine, port, *data);
			continue;
		}
		memset(data, 0, run->io.size);
		*data = read_port(vcpu->machine, port);
	}
	metric_count(writes ? &metrics.vcpu.exit_io_out : &metrics.vcpu.exit_io_in);
	metric_add_duration(writes ? &metrics.vcpu.exit_io_out_agg : &metrics.vcpu.exit_io_in_agg,
			    start);
}

bool arch_handle_exit(struct vcpu *vcpu)
{
	if (vcpu->run->exit_reason == KVM_EXIT_IO)
		access_ports(vcpu);
	else if (vcpu->run->exit_reason == KVM_EXIT_SHUTDOWN)
		machine_end(vcpu->machine, END_TRIPLE_FAULT,
			    "vCPU %u had a triple fault; check the kernel", vcpu->index);
	else
		return false;
	return true;
}
