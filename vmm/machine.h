/*
 * A KVM virtual machine: RAM, vCPUs, the platform, and a slot for each virtio device. Making one
 * needs no file of the guest's, so it can be done before those are known.
 */
#pragma once

#include "devices/platform/serial.h"
#include "devices/virtio/virtio.h"
#include "vmm/console.h"
#include "vmm/vcpu.h"

/* What the process lends to its machine. */
struct machine_host {
	struct loop io_loop, disk_loop, control_loop;
	struct empty_vm {
		int kvm_fd, vm_fd;
		unsigned address_bits;
	} next_vm;
	struct vcpu_threads vcpu_threads;
	struct console console;
	int serial_fd; /* if not -1, the serial port writes here and has no input */
	struct bucket_config serial_limit;
	bool use_seccomp, has_boot_timer;
	uint64_t start_ns, start_cpu_ns;
	int ended_fd; /* an eventfd */
	/* Ends the process at once, from any thread, when the machine cannot even be paused. */
	void (*abandon)(const char *reason, const char *detail);
};

struct virtio_slot {
	int kick_fd, irq_fd;
	struct virtio_device *device; /* borrowed */
};

struct machine {
	struct machine_host *host;
	struct machine_config config;
	int kvm_fd, vm_fd;
	struct guest_memory memory;
	uint32_t memory_slot_count;
	uint64_t memory_end; /* of RAM and the devices' windows */
	struct vcpus vcpus;
	struct arch *arch;

	struct serial serial;
	struct virtio_slot slots[VIRTIO_DEVICES_MAX];
	unsigned slot_count;

	bool advance_clock; /* loading adds the time since the snapshot to the guest's clock */
	bool records_working_set;
	bool ended;
	bool has_panicked; /* so the reboot that follows is no ordinary one */
	int exit_code;
	const char *end_reason;
};

/* Makes what every machine begins with: an empty VM, and the first vCPU's thread. */
void machine_precreate(struct machine_host *host);
/* The vCPU threads are left parked. */
struct machine *machine_create(struct machine_host *host, const struct vm_config *config,
			       struct err *e);
/* Only a machine that never ran can be destroyed. */
void machine_destroy(struct machine *machine);

/* Fills the slots. The machine is then paused. */
must_check int machine_plug(struct machine *machine, struct virtio_device *const *devices,
			    unsigned narrow_address_bits, struct err *e);

void machine_pause(struct machine *machine);
void machine_resume(struct machine *machine);

/* Call these before anything is written to RAM. */
must_check int machine_set_huge_pages(struct machine *machine, enum huge_pages kind, struct err *e);
must_check int machine_track_dirty_pages(struct machine *machine, struct err *e);

/* The 64-bit words of a bitmap with a bit for each page of @size bytes. */
size_t page_bitmap_words(uint64_t size);
/* Gives the pages that have changed since the last call, as a bitmap. The guest may be running. */
must_check int machine_take_dirty_pages(struct machine *machine, uint64_t *pages, struct err *e);
/* Marks @pages as dirty again. */
void machine_return_dirty_pages(struct machine *machine, const uint64_t *pages);
must_check int machine_sync(struct machine *machine, struct err *e);
void machine_before_exit(struct machine *machine);

/* These need a paused machine. */
void machine_visit(struct visitor *v, struct machine *machine);
void machine_forked(struct machine *machine);

/* Returns an eventfd that raises @irq. */
int machine_irq_fd(struct machine *machine, uint32_t irq, struct err *e);
void machine_mmio(struct machine *machine, uint64_t address, void *data, size_t len, bool is_write);

/* What the guest writes to the pvpanic device. */
#define PANIC_EVENT 0x01
void machine_record_panic(struct machine *machine);

enum machine_end { END_POWER_OFF, END_REBOOT, END_TRIPLE_FAULT, END_ERROR };

/* Any thread may end the machine. The first reason is logged, and the control thread exits. */
void machine_end(struct machine *machine, enum machine_end how, const char *format, ...)
	printf_like(3, 4);

static inline bool machine_has_ended(const struct machine *machine)
{
	return __atomic_load_n(&machine->ended, __ATOMIC_ACQUIRE);
}
