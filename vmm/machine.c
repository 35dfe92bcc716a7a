#include "vmm/machine.h"

#include <inttypes.h>
#include <linux/virtio_mmio.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/kvm/device.h"
#include "base/log.h"
#include "devices/virtio/mmio.h"
#include "vmm/arch.h"
#include "vmm/restore_timing.h"

#define BOOT_SIGNAL 123
#define WINDOWS_START (512 * GiB)
#define WINDOW_ALIGNMENT (2 * MiB)

static int ensure_vm(struct empty_vm *vm, unsigned address_bits, struct err *e)
{
	if (vm->vm_fd >= 0 && vm->address_bits == address_bits)
		return 0;
	fd_drop(&vm->vm_fd);
	fd_drop(&vm->kvm_fd);
	vm->address_bits = address_bits;
	vm->kvm_fd = kvm_device_open(e);
	if (vm->kvm_fd >= 0 && kvm_device_check(vm->kvm_fd, e) == 0)
		vm->vm_fd = kvm_create_vm(vm->kvm_fd, address_bits, e);
	return vm->vm_fd < 0 ? -1 : 0;
}

void machine_precreate(struct machine_host *host)
{
	struct err ignored; /* machine_create() meets the same error again, and reports it */

	if (ensure_vm(&host->next_vm, KVM_ADDRESS_BITS_USUAL, &ignored) == 0)
		(void)!vcpu_threads_resize(host, 1, &ignored);
}

static int create_vm(struct machine *machine, struct err *e)
{
	struct empty_vm *vm = &machine->host->next_vm;
	const bool is_large = machine->config.mem_size_mib * MiB > WINDOWS_START;

	if (ensure_vm(vm, is_large ? KVM_ADDRESS_BITS_MAX : KVM_ADDRESS_BITS_USUAL, e) < 0)
		return -1;
	machine->kvm_fd = fd_take(&vm->kvm_fd);
	machine->vm_fd = fd_take(&vm->vm_fd);
	return 0;
}

static int set_memory_slot(struct machine *machine, uint32_t index,
			   const struct guest_region *region, uint32_t flags)
{
	const struct kvm_userspace_memory_region slot = {
		.slot = index,
		.flags = flags,
		.guest_phys_addr = region->address,
		.memory_size = region->size,
		.userspace_addr = (uintptr_t)region->host,
	};

	return ioctl(machine->vm_fd, KVM_SET_USER_MEMORY_REGION, &slot);
}

static int add_memory_slot(struct machine *machine, const struct guest_region *region,
			   bool read_only)
{
	machine->memory_end = region->address + region->size;
	return set_memory_slot(machine, machine->memory_slot_count++, region,
			       read_only ? KVM_MEM_READONLY : 0);
}

int machine_set_huge_pages(struct machine *machine, enum huge_pages kind, struct err *e)
{
	struct guest_memory *memory = &machine->memory;

	if (kind == HUGE_PAGES_TRANSPARENT &&
	    madvise(memory->host, memory->size, MADV_HUGEPAGE) < 0)
		log_warn("This host has no transparent huge pages, so the guest gets small ones");
	return kind == HUGE_PAGES_2M ? guest_memory_use_huge_pages(memory, e) : 0;
}

int machine_track_dirty_pages(struct machine *machine, struct err *e)
{
	struct guest_memory *memory = &machine->memory;

	memory->dirty = xzalloc(page_bitmap_words(memory->size) * sizeof(uint64_t));
	for (size_t i = 0; i < memory->region_count; i++) {
		if (set_memory_slot(machine, i, &memory->regions[i], KVM_MEM_LOG_DIRTY_PAGES) < 0)
			return fail_errno(e, "have KVM log dirty pages");
	}
	return 0;
}

size_t page_bitmap_words(uint64_t size)
{
	return DIV_ROUND_UP(size / getpagesize(), 64);
}

/* A device marks a buffer dirty before it fills it, so none may work while the bits are taken. */
static void take_device_dirty_bits(struct machine *machine, uint64_t *pages)
{
	uint64_t *dirty = machine->memory.dirty;

	loop_lock(&machine->host->io_loop);
	loop_lock(&machine->host->disk_loop);
	for (unsigned i = 0; i < machine->slot_count; i++)
		virtio_drain(machine->slots[i].device);
	for (size_t i = 0, words = page_bitmap_words(machine->memory.size); i < words; i++) {
		if (__atomic_load_n(&dirty[i], __ATOMIC_RELAXED))
			pages[i] |= __atomic_exchange_n(&dirty[i], 0, __ATOMIC_RELAXED);
	}
	loop_unlock(&machine->host->disk_loop);
	loop_unlock(&machine->host->io_loop);
}

int machine_take_dirty_pages(struct machine *machine, uint64_t *pages, struct err *e)
{
	const struct guest_memory *memory = &machine->memory;
	size_t done = 0;

	for (size_t i = 0; i < memory->region_count;
	     done += page_bitmap_words(memory->regions[i++].size)) {
		if (ioctl(machine->vm_fd, KVM_GET_DIRTY_LOG,
			  &(struct kvm_dirty_log){ .slot = i, .dirty_bitmap = pages + done }) < 0) {
			(void)fail_errno(e, "read KVM's log of dirty pages");
			machine_return_dirty_pages(machine, pages);
			return -1;
		}
	}
	take_device_dirty_bits(machine, pages);
	return 0;
}

void machine_return_dirty_pages(struct machine *machine, const uint64_t *pages)
{
	for (size_t i = 0, words = page_bitmap_words(machine->memory.size); i < words; i++)
		__atomic_or_fetch(&machine->memory.dirty[i], pages[i], __ATOMIC_RELAXED);
}

static void lay_out_memory(struct guest_memory *memory, uint64_t size)
{
	for (const struct address_range *range = arch_ram_ranges; size; range++) {
		const uint64_t part = min_u64(size, range->end - range->start);

		memory->regions[memory->region_count++] =
			(struct guest_region){ .address = range->start, .size = part };
		size -= part;
	}
}

static int create_memory(struct machine *machine, struct err *e)
{
	struct guest_memory *memory = &machine->memory;

	lay_out_memory(memory, machine->config.mem_size_mib * MiB);
	if (guest_memory_map(memory, e) < 0)
		return -1;
	for (size_t i = 0; i < memory->region_count; i++) {
		if (add_memory_slot(machine, &memory->regions[i], false) < 0)
			return fail_errno(e, "give KVM %u MiB of RAM",
					  machine->config.mem_size_mib);
	}
	return 0;
}

/*
 * Windows lie above RAM, from 512 GiB or from the middle of a narrower address space. The address
 * follows from that, the sizes and the order alone, so a restore finds the same one.
 */
static int map_window(struct machine *machine, struct virtio_device *dev,
		      unsigned narrow_address_bits, struct err *e)
{
	const uint64_t start = narrow_address_bits ? BIT(narrow_address_bits) / 2 : WINDOWS_START;

	if (!dev->window.size)
		return 0;
	dev->window.address = ALIGN_UP(max_u64(machine->memory_end, start), WINDOW_ALIGNMENT);
	if (add_memory_slot(machine, &dev->window, dev->window_is_read_only) == 0)
		return 0;
	(void)fail_errno(e, "give KVM the memory of %s", dev->name);
	if (e->errnum != EFAULT && e->errnum != EINVAL)
		return -1;
	e->code = ERR_INCOMPATIBLE;
	return advise(e, "this CPU has too few address bits to reach it; use a drive, or take a "
			 "new snapshot here");
}

int machine_irq_fd(struct machine *machine, uint32_t irq, struct err *e)
{
	scoped_fd fd = event_create();
	const struct kvm_irqfd route = { .fd = fd, .gsi = irq };

	if (fd < 0 || ioctl(machine->vm_fd, KVM_IRQFD, &route) < 0)
		return fail_errno(e, "connect interrupt %u", irq);
	return fd_take(&fd);
}

static int add_slot(struct machine *machine, struct err *e)
{
	const uint64_t index = machine->slot_count;
	scoped_fd kick_fd = event_create();
	/* With no length to match, KVM need not decode the guest's instruction. */
	const struct kvm_ioeventfd kick = {
		.addr = arch_virtio_address + index * VIRTIO_MMIO_WINDOW + VIRTIO_MMIO_QUEUE_NOTIFY,
		.fd = kick_fd,
	};

	if (kick_fd < 0 || ioctl(machine->vm_fd, KVM_IOEVENTFD, &kick) < 0)
		return fail_errno(e, "connect the queues of a virtio device");

	int irq_fd = machine_irq_fd(machine, arch_virtio_irq + index, e);
	if (irq_fd < 0)
		return -1;
	machine->slots[machine->slot_count++] = (struct virtio_slot){ .kick_fd = fd_take(&kick_fd),
								      .irq_fd = irq_fd };
	return 0;
}

/*
 * Adding a device to one of KVM's buses can start a grace period that the next change of memory
 * slots must sit out. So RAM comes first, then the vCPUs, which may add a slot, and then the rest.
 */
static int build(struct machine *machine, const struct vm_config *config, struct err *e)
{
	if (create_vm(machine, e) < 0 || create_memory(machine, e) < 0)
		return -1;
	restore_phase_end(PHASE_VM);
	if (arch_create_early(machine, config->cpu, e) < 0)
		return -1;
	restore_phase_end(PHASE_IRQCHIP);
	if (vcpus_create(machine, e) < 0)
		return -1;
	restore_phase_end(PHASE_VCPUS);
	if (arch_create_late(machine, e) < 0)
		return -1;
	machine->serial.irq_fd = machine_irq_fd(machine, arch_serial_irq, e);
	if (machine->serial.irq_fd < 0)
		return -1;
	while (machine->slot_count < config_device_count(config)) {
		if (add_slot(machine, e) < 0)
			return -1;
	}
	restore_phase_end(PHASE_EVENTFDS);
	if (vcpu_threads_resize(machine->host, machine->vcpus.count, e) < 0)
		return -1;
	restore_phase_end(PHASE_THREADS);
	return 0;
}

struct machine *machine_create(struct machine_host *host, const struct vm_config *config,
			       struct err *e)
{
	struct machine *machine = xzalloc(sizeof(*machine));

	machine->host = host;
	machine->config = *config->machine;
	machine->kvm_fd = machine->vm_fd = -1;
	serial_init(&machine->serial, -1, -1);
	if (build(machine, config, e) < 0) {
		machine_destroy(machine);
		return NULL;
	}
	return machine;
}

void machine_destroy(struct machine *machine)
{
	vcpus_destroy(&machine->vcpus);
	loop_lock(&machine->host->io_loop);
	loop_lock(&machine->host->disk_loop);
	serial_detach_input(&machine->serial);
	for (unsigned i = 0; i < machine->slot_count; i++) {
		if (machine->slots[i].device)
			virtio_detach(machine->slots[i].device);
		close(machine->slots[i].kick_fd);
		close(machine->slots[i].irq_fd);
	}
	arch_destroy(machine);
	loop_unlock(&machine->host->disk_loop);
	loop_unlock(&machine->host->io_loop);
	fd_drop(&machine->serial.irq_fd);
	fd_drop(&machine->vm_fd);
	fd_drop(&machine->kvm_fd);
	guest_memory_unmap(&machine->memory);
	free(machine);
}

static void set_devices_paused(struct machine *machine, bool paused)
{
	struct loop *loops[] = { &machine->host->io_loop, &machine->host->disk_loop };

	for (size_t i = 0; i < ARRAY_SIZE(loops); i++) {
		loop_lock(loops[i]);
		loop_set_paused(loops[i], paused);
		loop_unlock(loops[i]);
	}
}

int machine_plug(struct machine *machine, struct virtio_device *const *devices,
		 unsigned narrow_address_bits, struct err *e)
{
	struct machine_host *host = machine->host;

	set_devices_paused(machine, true);
	for (unsigned i = 0; i < machine->slot_count; i++) {
		struct virtio_slot *slot = &machine->slots[i];
		const struct virtio_wiring wiring = {
			.memory = &machine->memory,
			.io_loop = devices[i]->type->waits_for_disk ? &host->disk_loop :
								      &host->io_loop,
			.control_loop = &host->control_loop,
			.kick_fd = slot->kick_fd,
			.irq_fd = slot->irq_fd,
		};

		slot->device = devices[i];
		if (map_window(machine, slot->device, narrow_address_bits, e) < 0 ||
		    virtio_attach(slot->device, &wiring, e) < 0)
			return -1;
	}
	machine->serial.output_fd = host->serial_fd >= 0 ? host->serial_fd :
							   host->console.output_fd;
	bucket_set(&machine->serial.output_limit, &host->serial_limit, monotonic_ns());
	if (host->console.input_fd < 0 || host->serial_fd >= 0)
		return 0;
	return serial_attach_input(&machine->serial, &host->io_loop, host->console.input_fd, e);
}

void machine_pause(struct machine *machine)
{
	vcpus_park(&machine->host->vcpu_threads);
	set_devices_paused(machine, true);
	for (unsigned i = 0; i < machine->slot_count; i++)
		virtio_drain(machine->slots[i].device);
	arch_paused(machine);
}

void machine_resume(struct machine *machine)
{
	if (machine->host->serial_fd < 0)
		console_make_raw(&machine->host->console);
	arch_resuming(machine);
	set_devices_paused(machine, false);
	vcpus_run(machine);
}

int machine_sync(struct machine *machine, struct err *e)
{
	for (unsigned i = 0; i < machine->slot_count; i++) {
		struct virtio_device *dev = machine->slots[i].device;

		if (dev->type->sync && dev->type->sync(dev, e) < 0)
			return -1;
	}
	return 0;
}

void machine_before_exit(struct machine *machine)
{
	for (unsigned i = 0; i < machine->slot_count; i++) {
		struct virtio_device *dev = machine->slots[i].device;

		if (dev && dev->type->before_exit)
			dev->type->before_exit(dev);
	}
}

/* A paused device has nothing in flight and saving it changes nothing, so one order serves. */
void machine_visit(struct visitor *v, struct machine *machine)
{
	arch_visit(v, machine);
	serial_visit(v, &machine->serial);
	for (unsigned i = 0; i < machine->slot_count; i++)
		virtio_visit(v, machine->slots[i].device);
}

void machine_forked(struct machine *machine)
{
	for (unsigned i = 0; i < machine->slot_count; i++)
		virtio_forked(machine->slots[i].device);
}

static void log_boot_time(const struct machine_host *host)
{
	const uint64_t us = (monotonic_ns() - host->start_ns) / 1000;
	const uint64_t cpu_us = (process_cpu_ns() - host->start_cpu_ns) / 1000;

	log_info("Guest-boot-time = %6" PRIu64 " us %" PRIu64 " ms, %6" PRIu64 " CPU us %" PRIu64
		 " CPU ms",
		 us, us / 1000, cpu_us, cpu_us / 1000);
}

static bool is_boot_signal(const struct machine_host *host, uint64_t address, const uint8_t *data,
			   size_t len)
{
	return host->has_boot_timer && host->start_ns && address == arch_boot_timer_address &&
	       len == 1 && *data == BOOT_SIGNAL;
}

void machine_mmio(struct machine *machine, uint64_t address, void *data, size_t len, bool is_write)
{
	const uint64_t slot = (address - arch_virtio_address) / VIRTIO_MMIO_WINDOW;
	const uint64_t offset = (address - arch_virtio_address) % VIRTIO_MMIO_WINDOW;

	if (is_write && is_boot_signal(machine->host, address, data, len))
		log_boot_time(machine->host);
	else if (slot >= machine->slot_count)
		arch_mmio(machine, address, data, len, is_write);
	else if (is_write)
		virtio_mmio_write(machine->slots[slot].device, offset, data, len);
	else
		virtio_mmio_read(machine->slots[slot].device, offset, data, len);
}

/* What follows a panic is for the guest's panic= setting to decide. */
void machine_record_panic(struct machine *machine)
{
	if (!__atomic_exchange_n(&machine->has_panicked, true, __ATOMIC_RELAXED))
		log_error("The guest's kernel has panicked");
}

void machine_end(struct machine *machine, enum machine_end how, const char *format, ...)
{
	static const char *const reasons[] = { "power-off", "reboot", "triple-fault", "error" };
	const bool panicked = how != END_ERROR &&
			      __atomic_load_n(&machine->has_panicked, __ATOMIC_RELAXED);
	char detail[256];
	va_list args;

	if (__atomic_exchange_n(&machine->ended, true, __ATOMIC_ACQ_REL))
		return;
	va_start(args, format);
	(void)vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	metric_add(&metrics.vcpu.failures, how == END_TRIPLE_FAULT || how == END_ERROR);
	machine->exit_code = how == END_POWER_OFF || how == END_REBOOT ? 0 : 1;
	machine->end_reason = panicked ? "panic" : reasons[how];
	log_at(machine->exit_code || panicked ? LOG_ERROR : LOG_INFO, "The microVM has ended: %s%s",
	       detail, panicked ? " after a kernel panic" : "");
	event_signal(machine->host->ended_fd);
}
