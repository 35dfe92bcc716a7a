#include "vmm/vmm.h"
#include "base/kvm/device.h"

#include <string.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "devices/block/block.h"
#include "devices/fs/fs.h"
#include "devices/memory/balloon.h"
#include "devices/memory/pmem.h"
#include "devices/net/net.h"
#include "devices/rng.h"
#include "devices/vsock/vsock.h"
#include "vmm/arch.h"

static void on_ended(struct watch *watch, uint32_t events)
{
	struct vmm *vmm = container_of(watch, struct vmm, ended);

	event_clear(watch->fd);
	if (!vmm->machine || !machine_has_ended(vmm->machine))
		return;
	vmm_pause(vmm); /* lets a disk write that is under way finish */
	vmm->exit_code = vmm->machine->exit_code;
	vmm->end_reason = vmm->machine->end_reason;
	vmm->must_exit = true;
}

int vmm_init(struct vmm *vmm, struct console console, bool use_seccomp, struct err *e)
{
	*vmm = (struct vmm){
		.host = { .console = console,
			  .use_seccomp = use_seccomp,
			  .serial_fd = -1,
			  .next_vm = { .kvm_fd = -1, .vm_fd = -1 } },
		.config.machine = xzalloc(sizeof(struct machine_config)),
		.boot_images = BOOT_IMAGES_INIT,
	};
	*vmm->config.machine = (struct machine_config){ .vcpu_count = 1, .mem_size_mib = 128 };
	vcpu_threads_init(&vmm->host.vcpu_threads);
	if (loop_init(&vmm->host.io_loop, e) < 0 || loop_init(&vmm->host.disk_loop, e) < 0 ||
	    loop_init(&vmm->host.control_loop, e) < 0)
		return -1;
	vmm->host.ended_fd = event_create();
	vmm->ended = watch_make(&vmm->host.control_loop, vmm->host.ended_fd, on_ended);
	if (vmm->ended.fd < 0 || watch_set(&vmm->ended, EPOLLIN) < 0)
		return fail_errno(e, "watch for the guest's end");
	return 0;
}

/*
 * Each setter below drafts the next configuration, which borrows from the present one and from the
 * request. It checks the draft and opens what is new, and only then commits.
 */
static void commit(struct vmm *vmm, const struct vm_config *draft)
{
	struct vm_config next;

	fields_copy(&vm_schema, &next, draft);
	fields_free(&vm_schema, &vmm->config);
	vmm->config = next;
}

static int check_and_commit(struct vmm *vmm, const struct vm_config *draft, struct err *e)
{
	if (config_check(draft, e) < 0)
		return -1;
	commit(vmm, draft);
	return 0;
}

int vmm_set_machine(struct vmm *vmm, const struct machine_config *machine, struct err *e)
{
	struct vm_config draft = vmm->config;

	draft.machine = (struct machine_config *)machine;
	return check_and_commit(vmm, &draft, e);
}

int vmm_set_cpu(struct vmm *vmm, const struct cpu_config *template, struct err *e)
{
	struct vm_config draft = vmm->config;

	draft.cpu = (struct cpu_config *)template;
	/* A snapshot brings its own, whichever of the two comes first. */
	return vmm->state == VMM_PREPARED ? config_check(&draft, e) :
					    check_and_commit(vmm, &draft, e);
}

int vmm_set_mmds(struct vmm *vmm, const struct mmds_config *mmds, struct err *e)
{
	struct mmds_config effective = *mmds;
	struct vm_config draft = vmm->config;

	effective.ipv4_address = mmds->ipv4_address ?: MMDS_DEFAULT_ADDRESS;
	draft.mmds = &effective;
	return check_and_commit(vmm, &draft, e);
}

int vmm_set_boot_source(struct vmm *vmm, const struct boot_source *source,
			const struct passed_fds *passed, struct err *e)
{
	struct boot_images files = BOOT_IMAGES_INIT;
	struct vm_config draft = vmm->config;

	draft.boot = (struct boot_source *)source;
	if (config_check(&draft, e) < 0 || boot_images_open(&files, source, passed, e) < 0) {
		boot_images_close(&files);
		return -1;
	}
	boot_images_close(&vmm->boot_images);
	vmm->boot_images = files;
	commit(vmm, &draft);
	return 0;
}

/* Moves element @index of an array to the front, and keeps the others in order. */
static void move_to_front(void *array, size_t index, size_t size)
{
	scoped_heap void *moved = memcpy(xzalloc(size), (char *)array + index * size, size);

	memmove((char *)array + size, array, index * size);
	memcpy(array, moved, size);
}

static struct virtio_device *create_device(enum device_kind kind, const void *config,
					   const struct passed_fds *passed,
					   struct virtio_device *replaced, struct err *e)
{
	switch (kind) {
	case DEVICE_BALLOON:
		return balloon_create(config);
	case DEVICE_PMEM:
		return pmem_create(config, passed, replaced, e);
	case DEVICE_DRIVE:
		return block_create(config, passed, replaced, e);
	case DEVICE_NET:
		return net_create(config, passed, replaced, e);
	case DEVICE_VSOCK:
		return vsock_create(config, passed, replaced, e);
	case DEVICE_FS:
		return fs_create(config);
	default:
		return rng_create(config);
	}
}

/* Drafts a configuration with @device at @index of its kind. The caller frees the list returned. */
static char *draft_with(struct vm_config *draft, const struct vmm *vmm, enum device_kind kind,
			size_t index, const void *device)
{
	const size_t size = config_device_schema(kind)->size;
	const size_t count = config_count(&vmm->config, kind);
	char *list = xzalloc((count + 1) * size);

	if (count)
		memcpy(list, config_device(&vmm->config, kind, 0), count * size);
	memcpy(list + index * size, device, size);
	*draft = vmm->config;
	config_borrow_devices(draft, kind, list, max_u64(count, index + 1));
	return list;
}

int vmm_set_device(struct vmm *vmm, enum device_kind kind, const void *device,
		   const struct passed_fds *passed, struct err *e)
{
	const size_t index = config_find(&vmm->config, kind, config_device_id(kind, device));
	struct virtio_device **devices = vmm->devices[kind];
	struct vm_config draft;
	scoped_heap char *list = draft_with(&draft, vmm, kind, index, device);

	/* The root drive must be /dev/vda. A second one stays behind, for the check to name. */
	const bool goes_first = kind == DEVICE_DRIVE &&
				config_drive(&draft, index)->is_root_device &&
				!config_drive(&draft, 0)->is_root_device;
	if (goes_first)
		move_to_front(list, index, sizeof(struct drive_config));
	if (config_check(&draft, e) < 0)
		return -1;

	struct virtio_device *created = create_device(kind, device, passed, devices[index], e);
	if (!created)
		return -1;
	virtio_destroy(devices[index]);
	devices[index] = created;
	if (goes_first)
		move_to_front(devices, index, sizeof(struct virtio_device *));
	commit(vmm, &draft);
	return 0;
}

int vmm_set_serial(struct vmm *vmm, const struct serial_config *serial,
		   const struct passed_fds *passed, struct err *e)
{
	const char *ref = serial->serial_out_path;
	int fd = ref ? file_ref_open_sink(ref, passed, e) : -1;

	if (ref && fd < 0)
		return -1;
	fd_drop(&vmm->host.serial_fd);
	vmm->host.serial_fd = fd;
	vmm->host.serial_limit = serial->rate_limiter ? *serial->rate_limiter :
							(struct bucket_config){ 0 };
	return 0;
}

void vmm_record_device(struct vmm *vmm, enum device_kind kind, size_t index, const void *device)
{
	struct vm_config draft;
	scoped_heap char *list = draft_with(&draft, vmm, kind, index, device);

	commit(vmm, &draft);
}

int vmm_create_devices(struct vmm *vmm, const struct passed_fds *passed, struct err *e)
{
	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++) {
		for (size_t i = 0; i < config_count(&vmm->config, kind); i++) {
			const void *config = config_device(&vmm->config, kind, i);

			vmm->devices[kind][i] = create_device(kind, config, passed, NULL, e);
			if (!vmm->devices[kind][i])
				return -1;
		}
	}
	return 0;
}

static int serve_metadata(struct vmm *vmm, struct err *e)
{
	const struct vm_config *config = &vmm->config;

	if (!config->mmds)
		return 0;
	vmm->mmds.version = config->mmds->version;
	vmm->mmds.imds_compat = config->mmds->imds_compat;
	for (size_t i = 0; i < config->interfaces.count; i++) {
		const struct net_config *net = config_device(config, DEVICE_NET, i);
		const uint32_t address = config_mmds_address(config, net->iface_id);

		if (net_serve_metadata(vmm->devices[DEVICE_NET][i], address ? &vmm->mmds : NULL,
				       address, e) < 0)
			return -1;
	}
	return mmds_key_make(&vmm->mmds.key, monotonic_ns(), e);
}

int vmm_plug_devices(struct vmm *vmm, struct err *e)
{
	struct virtio_device *devices[VIRTIO_DEVICES_MAX];
	size_t count = 0;

	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++) {
		for (size_t i = 0; i < config_count(&vmm->config, kind); i++)
			devices[count++] = vmm->devices[kind][i];
	}
	if (machine_plug(vmm->machine, devices, vmm->config.narrow_address_bits, e) < 0)
		return -1;
	return serve_metadata(vmm, e);
}

int vmm_start(struct vmm *vmm, struct err *e)
{
	const struct vm_config *config = &vmm->config;
	scoped_buffer cmdline = { 0 };

	if (!config->boot)
		return fail(e, "there is no kernel; call PUT /boot-source first");
	vmm->host.start_ns = monotonic_ns();
	vmm->host.start_cpu_ns = process_cpu_ns();
	if (boot_cmdline(config, &cmdline, e) < 0)
		return -1;
	vmm->machine = machine_create(&vmm->host, config, e);
	if (!vmm->machine)
		return -1;

	const unsigned address_bits = arch_address_bits(vmm->machine);
	vmm->config.narrow_address_bits = address_bits < KVM_ADDRESS_BITS_USUAL ? address_bits : 0;
	if (machine_set_huge_pages(vmm->machine, config->machine->huge_pages, e) < 0 ||
	    (config->machine->track_dirty_pages &&
	     machine_track_dirty_pages(vmm->machine, e) < 0) ||
	    arch_boot(vmm->machine, &vmm->boot_images, config, (char *)cmdline.bytes, e) < 0 ||
	    vmm_plug_devices(vmm, e) < 0) {
		machine_destroy(vmm->machine);
		vmm->machine = NULL;
		return -1;
	}
	boot_images_close(&vmm->boot_images);
	vmm->state = VMM_PAUSED;
	vmm_resume(vmm);
	return 0;
}

void vmm_pause(struct vmm *vmm)
{
	if (vmm->state != VMM_RUNNING)
		return;
	machine_pause(vmm->machine);
	vmm->state = VMM_PAUSED;
}

void vmm_resume(struct vmm *vmm)
{
	if (vmm->state != VMM_PAUSED)
		return;
	machine_resume(vmm->machine);
	vmm->state = VMM_RUNNING;
}
