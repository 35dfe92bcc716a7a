#include "vmm/vmm.h"

#include <string.h>

#include "base/fd.h"
#include "devices/block.h"
#include "devices/vsock.h"
#include "vmm/arch.h"

static void on_ended(struct watch *watch, uint32_t events)
{
	struct vmm *vmm = container_of(watch, struct vmm, ended);

	event_clear(watch->fd);
	if (!vmm->machine || !machine_has_ended(vmm->machine))
		return;
	vmm_pause(vmm); /* lets a disk write that is under way finish */
	vmm->exit_code = vmm->machine->exit_code;
	vmm->must_exit = true;
}

int vmm_init(struct vmm *vmm, struct console console, bool use_seccomp, struct err *e)
{
	*vmm = (struct vmm){
		.host = { .console = console, .use_seccomp = use_seccomp },
		.config.machine = xzalloc(sizeof(struct machine_config)),
		.boot_files = BOOT_FILES_INIT,
		.memory_fd = -1,
	};
	*vmm->config.machine = (struct machine_config){ .vcpu_count = 1, .mem_size_mib = 128 };
	vcpus_install_signal();
	if (loop_init(&vmm->host.io_loop, e) < 0 || loop_init(&vmm->host.control_loop, e) < 0)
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

int vmm_set_machine(struct vmm *vmm, const struct machine_config *machine, struct err *e)
{
	struct vm_config draft = vmm->config;

	draft.machine = (struct machine_config *)machine;
	if (config_check(&draft, e) < 0)
		return -1;
	commit(vmm, &draft);
	return 0;
}

int vmm_set_boot_source(struct vmm *vmm, const struct boot_source *source,
			const struct passed_fds *passed, struct err *e)
{
	struct boot_files files = BOOT_FILES_INIT;
	struct vm_config draft = vmm->config;

	draft.boot = (struct boot_source *)source;
	if (config_check(&draft, e) < 0 || boot_files_open(&files, source, passed, e) < 0) {
		boot_files_close(&files);
		return -1;
	}
	boot_files_close(&vmm->boot_files);
	vmm->boot_files = files;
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

int vmm_set_drive(struct vmm *vmm, const struct drive_config *drive,
		  const struct passed_fds *passed, struct err *e)
{
	const size_t index = config_find_drive(&vmm->config, drive->drive_id);
	struct drive_config drives[VIRTIO_DEVICES_MAX + 1];
	struct vm_config draft = vmm->config;

	for (size_t i = 0; i < draft.drives.count; i++)
		drives[i] = *config_drive(&vmm->config, i);
	drives[index] = *drive;
	draft.drives = (struct field_list){ drives, max_u64(draft.drives.count, index + 1) };

	/* The root drive must be /dev/vda. A second one stays behind, for the check to name. */
	const bool goes_first = drive->is_root_device && !drives[0].is_root_device;
	if (goes_first)
		move_to_front(drives, index, sizeof(drives[0]));
	if (config_check(&draft, e) < 0)
		return -1;

	struct virtio_device *device = block_create(drive, passed, vmm->drives[index], e);
	if (!device)
		return -1;
	virtio_destroy(vmm->drives[index]);
	vmm->drives[index] = device;
	if (goes_first)
		move_to_front(vmm->drives, index, sizeof(struct virtio_device *));
	commit(vmm, &draft);
	return 0;
}

int vmm_set_vsock(struct vmm *vmm, const struct vsock_config *vsock,
		  const struct passed_fds *passed, struct err *e)
{
	struct vm_config draft = vmm->config;

	draft.vsock = (struct vsock_config *)vsock;
	if (config_check(&draft, e) < 0)
		return -1;

	struct virtio_device *device = vsock_create(vsock, passed, vmm->vsock, e);
	if (!device)
		return -1;
	virtio_destroy(vmm->vsock);
	vmm->vsock = device;
	commit(vmm, &draft);
	return 0;
}

int vmm_plug_devices(struct vmm *vmm, struct err *e)
{
	struct virtio_device *devices[VIRTIO_DEVICES_MAX];
	size_t count = 0;

	for (; count < vmm->config.drives.count; count++)
		devices[count] = vmm->drives[count];
	if (vmm->vsock)
		devices[count] = vmm->vsock;
	return machine_plug(vmm->machine, devices, e);
}

int vmm_start(struct vmm *vmm, struct err *e)
{
	const struct vm_config *config = &vmm->config;
	scoped_buffer cmdline = { 0 };

	if (!config->boot)
		return fail(e, "there is no kernel; call PUT /boot-source first");
	if (boot_cmdline(config, &cmdline, e) < 0)
		return -1;
	vmm->machine = machine_create(&vmm->host, config->machine, config_device_count(config), e);
	if (!vmm->machine)
		return -1;
	if (arch_boot(vmm->machine, &vmm->boot_files, config->boot, (char *)cmdline.bytes, e) < 0 ||
	    vmm_plug_devices(vmm, e) < 0) {
		machine_destroy(vmm->machine);
		vmm->machine = NULL;
		return -1;
	}
	boot_files_close(&vmm->boot_files);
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
