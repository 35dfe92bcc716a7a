#include "sandbox/keeper/vm_requests.h"

#include "base/architecture.h"
#include "base/json.h"
#include "proto/mount_changes.h"
#include "sandbox/keeper/client.h"
#include "sandbox/keeper/disk_layers.h"
#include "sandbox/store/disk_reserve.h"

#define GUEST_CID 3
/* The console is quiet, and there only to say why a guest died. */
#define BOOT_ARGS                                                            \
	"console=ttyS0 quiet reboot=k panic=-1 swiotlb=noforce i8042.nokbd " \
	"dummy.numdummies=0 " AGENT_GROW "=1 " AGENT_NETWORK "=1"

_Static_assert(5 + VM_LAYERS_MAX + 2 * VM_MEMORIES_MAX <= PASSED_FDS_MAX, "a load is one request");

void vm_request_free(struct vm_request *request)
{
	json_decref(request->body);
	passed_fds_close(&request->owned);
}

/* Returns the name that @fd has in the request. */
static json_t *lend(struct vm_request *request, int fd)
{
	request->passed.fds[request->passed.count] = fd;
	return json_sprintf("fd:%zu", request->passed.count++);
}

/* Takes @fd, or fails if it is -1. With a NULL @key, its name is appended to the array @to. */
static int pass(struct vm_request *request, json_t *to, const char *key, int fd)
{
	if (fd < 0)
		return -1;
	request->owned.fds[request->owned.count++] = fd;
	if (!key)
		return json_array_append_new(to, lend(request, fd));
	return json_object_set_new(to, key, lend(request, fd));
}

static int add_memory(struct vm_request *request, json_t *to, const struct record *record,
		      size_t index, int flags, struct err *e)
{
	const uint32_t number = record->memories.numbers[index];

	if (pass(request, to, "snapshot_path",
		 record_open(record, RECORD_STATE, number, flags, e)) < 0)
		return -1;
	return pass(request, to, "mem_file_path",
		    record_open(record, RECORD_MEMORY, number, flags, e));
}

/* Only the top layer is writable. */
static int add_disk(struct vm_request *request, json_t *drive, const struct record *record,
		    struct err *e)
{
	const int base = openat(record->dir, RECORD_DISK, O_RDONLY | O_CLOEXEC);

	if (pass(request, drive, "path_on_host", base) < 0)
		return fail_errno(e, "open its disk");

	json_t *layers = json_array();
	json_object_update_new(drive, json_pack("{ss so}", "drive_id", "root", "layers", layers));
	for (size_t level = 0; level < record->layers.count; level++) {
		const int access = level + 1 == record->layers.count ? O_RDWR : O_RDONLY;

		if (pass(request, layers, NULL, disk_open_layer(record, level, access, e)) < 0)
			return -1;
	}
	return 0;
}

/* An image in the store never changes, so the base needs no check. The reserve is optional. */
static int add_first_disk(struct vm_request *request, json_t *drive, const struct record *record,
			  struct err *e)
{
	json_object_set_new(drive, "skip_base_check", json_true());
	pass(request, drive, "reserve_path", reserve_open());
	return add_disk(request, drive, record, e);
}

static int add_vsock(struct vm_request *request, json_t *vsock, const struct vm *vm,
		     const struct record *record, struct err *e)
{
	if (vm->calls >= 0)
		json_object_set_new(vsock, "calls_to", lend(request, vm->calls));
	return pass(request, vsock, "uds_path", keeper_listen(record, KEEPER_VSOCK, e));
}

static int put(struct vm *vm, const char *path, const struct vm_request *request, struct err *e)
{
	return monitor_call(&vm->monitor, "PUT", path, json_incref(request->body), &request->passed,
			    e);
}

static int put_baseline(struct vm *vm, enum cpu_baseline baseline, struct err *e)
{
	if (baseline == CPU_BASELINE_HOST)
		return 0;
	return monitor_call(&vm->monitor, "PUT", "/cpu-config",
			    json_pack("{ss}", "baseline", cpu_baseline_names[baseline]), NULL, e);
}

int vm_configure(struct vm *vm, const struct record *record, struct err *e)
{
	const struct vm_size size = record->size;
	scoped_vm_request machine = { .body = json_pack("{si si sb}", "vcpu_count", size.cpus,
							"mem_size_mib", size.memory_mib,
							"track_dirty_pages", !vm->mode->is_brief) };
	scoped_vm_request boot = { .body = json_pack("{ss}", "boot_args", BOOT_ARGS) };
	/* With flushes, the guest's journal keeps the disk sound through a power loss. */
	scoped_vm_request drive = { .body = json_pack("{sb si ss}", "is_root_device", true,
						      "size_mib", size.disk_mib, "cache_type",
						      "Writeback") };
	scoped_vm_request vsock = { .body = json_pack("{si}", "guest_cid", GUEST_CID) };

	if (add_first_disk(&drive, drive.body, record, e) < 0 ||
	    add_vsock(&vsock, vsock.body, vm, record, e) < 0)
		return -1;
	if (pass(&boot, boot.body, "kernel_image_path", installed_open(GUEST_KERNEL, e)) < 0 ||
	    pass(&boot, boot.body, "initrd_path", installed_open("guest/initrd", e)) < 0)
		return -1;
	if (monitor_start(&vm->monitor, e) < 0 || put(vm, "/machine-config", &machine, e) < 0 ||
	    put_baseline(vm, size.cpu_baseline, e) < 0 || put(vm, "/boot-source", &boot, e) < 0 ||
	    put(vm, "/drives/root", &drive, e) < 0)
		return -1;
	if (put(vm, "/vsock", &vsock, e) < 0)
		return -1;
	/* Every guest has the device, so that any clone can be given mounts. */
	return monitor_call(&vm->monitor, "PUT", "/fs", json_pack("{ss}", "tag", MOUNT_TAG), NULL,
			    e);
}

int vm_load(struct vm *vm, const struct record *record, struct err *e)
{
	json_t *parents = json_array(), *drive = json_object(), *vsock = json_object();
	scoped_vm_request load = {
		.body = json_pack("{so s[o] so sb}", "parents", parents, "drive_overrides", drive,
				  "vsock_override", vsock, "track_dirty_pages", !vm->mode->is_brief)
	};
	const size_t newest = record->memories.count - 1;

	for (size_t i = 0; i < newest; i++) {
		json_array_append_new(parents, json_object());
		if (add_memory(&load, json_array_get(parents, i), record, i, O_RDONLY, e) < 0)
			return -1;
	}
	if (add_memory(&load, load.body, record, newest, O_RDONLY, e) < 0 ||
	    add_first_disk(&load, drive, record, e) < 0 ||
	    add_vsock(&load, vsock, vm, record, e) < 0)
		return -1;
	if (vm->mode->prefaults)
		pass(&load, load.body, "working_set_path",
		     openat(record->dir, RECORD_WORKING_SET, O_RDONLY | O_CLOEXEC));
	if (vm->mode->records_working_set)
		json_object_set_new(load.body, "record_working_set", json_true());
	if (monitor_start(&vm->monitor, e) < 0)
		return -1;
	return put(vm, "/snapshot/load", &load, e);
}

int vm_boot(struct vm *vm, struct err *e)
{
	return monitor_call(&vm->monitor, "PUT", "/actions",
			    json_pack("{ss}", "action_type", "InstanceStart"), NULL, e);
}

int vm_pause(struct vm *vm, struct err *e)
{
	return monitor_call(&vm->monitor, "PATCH", "/vm", json_pack("{ss}", "state", "Paused"),
			    NULL, e);
}

int vm_resume(struct vm *vm, struct err *e)
{
	return monitor_call(&vm->monitor, "PATCH", "/vm", json_pack("{ss}", "state", "Resumed"),
			    NULL, e);
}

int vm_prepare_save(struct vm_request *save, const struct record *record, struct err *e)
{
	const size_t newest = record->memories.count - 1;

	save->body = json_pack("{ss}", "snapshot_type", newest ? "Diff" : "Full");
	return add_memory(save, save->body, record, newest, O_WRONLY | O_CREAT | O_EXCL, e);
}

int vm_save(struct vm *vm, const struct vm_request *save, struct err *e)
{
	return put(vm, "/snapshot/create", save, e);
}

int vm_prepare_fork(struct vm_request *save, const struct record *next, struct err *e)
{
	json_t *drive = json_object();

	json_object_set_new(save->body, "drive_overrides", json_pack("[o]", drive));
	return add_disk(save, drive, next, e);
}

int vm_fork(struct vm *vm, const struct vm_request *save, uint64_t *paused_us, struct err *e)
{
	json_auto_t *reply = NULL;
	const int result = monitor_ask(&vm->monitor, "PUT", "/snapshot/fork",
				       json_incref(save->body), &save->passed, &reply, e);

	*paused_us = number_at(reply, "paused_us");
	return result;
}

int vm_save_working_set(struct vm *vm, int to, struct err *e)
{
	scoped_vm_request request = { 0 };

	request.body = json_pack("{so}", "working_set_path", lend(&request, to));
	return put(vm, "/snapshot/working-set", &request, e);
}

int vm_change_disk(struct vm *vm, const struct record *record, struct err *e)
{
	scoped_vm_request request = { .body = json_object() };

	if (add_disk(&request, request.body, record, e) < 0)
		return -1;
	return monitor_call(&vm->monitor, "PATCH", "/drives/root", json_incref(request.body),
			    &request.passed, e);
}

int vm_connect_file_server(struct vm *vm, int socket, struct err *e)
{
	scoped_vm_request request = { 0 };

	return monitor_call(&vm->monitor, "PATCH", "/fs",
			    json_pack("{so}", "socket", lend(&request, socket)), &request.passed,
			    e);
}

int vm_allow_writes(struct vm *vm, uint32_t mib, struct err *e)
{
	return monitor_call(&vm->monitor, "PATCH", "/drives/root",
			    json_pack("{ss si}", "drive_id", "root", "allowance_mib", mib), NULL,
			    e);
}

static json_t *token_bucket(uint64_t per_s)
{
	return json_pack("{sI si}", "size", (json_int_t)per_s, "refill_time", 1000);
}

int vm_limit_disk(struct vm *vm, const struct sandbox_limits *limits, struct err *e)
{
	json_t *body = json_pack("{ss s{so so}}", "drive_id", "root", "rate_limiter", "bandwidth",
				 token_bucket(limits->io_mib_per_s * MiB), "ops",
				 token_bucket(limits->iops));

	return monitor_call(&vm->monitor, "PATCH", "/drives/root", body, NULL, e);
}
