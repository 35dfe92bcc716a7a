#include "sandbox/keeper/vm_requests.h"

#include "base/architecture.h"
#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/store/disk_reserve.h"

#define GUEST_CID 3
/* The console is quiet, and there only to say why a guest died. */
#define BOOT_ARGS                                                                       \
	"console=ttyS0 quiet reboot=k panic=-1 swiotlb=noforce i8042.nokbd " AGENT_GROW \
	"=1 " AGENT_NETWORK "=1"

_Static_assert(5 + VM_LAYERS_MAX + 2 * VM_MEMORIES_MAX <= PASSED_FDS_MAX, "a load is one request");

void vm_destroy(struct vm *vm)
{
	monitor_stop(&vm->monitor);
	fd_drop(&vm->vsock_handle);
}

/* Adds @fd to a request, and returns its name there. */
static json_t *pass(struct passed_fds *passed, int fd)
{
	passed->fds[passed->count] = fd;
	return json_sprintf("fd:%zu", passed->count++);
}

static json_t *pass_disk(struct passed_fds *passed, const struct vm_disk *disk)
{
	json_t *layers = json_array();

	for (size_t i = 0; i < disk->layer_count; i++)
		json_array_append_new(layers, pass(passed, disk->layers[i]));
	return json_pack("{ss so so}", "drive_id", "root", "layers", layers, "path_on_host",
			 pass(passed, disk->base));
}

static json_t *pass_memory(struct passed_fds *passed, struct vm_memory memory)
{
	json_t *state = pass(passed, memory.state);

	return json_pack("{so so}", "snapshot_path", state, "mem_file_path",
			 pass(passed, memory.pages));
}

static json_t *pass_vsock(struct passed_fds *passed, const struct vm *vm, int listener)
{
	json_t *vsock = json_pack("{so}", "uds_path", pass(passed, listener));

	if (vm->calls >= 0)
		json_object_set_new(vsock, "calls_to", pass(passed, vm->calls));
	return vsock;
}

static json_t *with(json_t *object, json_t *more)
{
	json_object_update_new(object, more);
	return object;
}

/* An image in the store never changes, so the base needs no check. */
static json_t *pass_first_disk(struct passed_fds *passed, const struct vm_disk *disk, int reserve)
{
	json_t *drive = pass_disk(passed, disk);

	json_object_set_new(drive, "skip_base_check", json_true());
	if (reserve >= 0)
		json_object_set_new(drive, "reserve_path", pass(passed, reserve));
	return drive;
}

/* Empties @passed for the next request. */
static int call(struct vm *vm, const char *method, const char *path, json_t *body,
		struct passed_fds *passed, struct err *e)
{
	const int result = monitor_call(&vm->monitor, method, path, body, passed, e);

	if (passed)
		passed->count = 0;
	return result;
}

static int put_boot_source(struct vm *vm, struct err *e)
{
	scoped_fd kernel = installed_open(GUEST_KERNEL, e);
	scoped_fd initrd = installed_open("guest/initrd", e);
	struct passed_fds passed = { .fds = { kernel, initrd }, .count = 2 };

	if (kernel < 0 || initrd < 0)
		return -1;
	return call(vm, "PUT", "/boot-source",
		    json_pack("{ss ss ss}", "kernel_image_path", "fd:0", "initrd_path", "fd:1",
			      "boot_args", BOOT_ARGS),
		    &passed, e);
}

int vm_configure(struct vm *vm, struct vm_size size, const struct vm_disk *disk, int vsock,
		 struct err *e)
{
	struct passed_fds passed = { 0 };

	if (monitor_start(&vm->monitor, e) < 0 ||
	    call(vm, "PUT", "/machine-config",
		 json_pack("{si si sb}", "vcpu_count", size.cpus, "mem_size_mib", size.memory_mib,
			   "track_dirty_pages", vm->tracks_dirty_pages),
		 NULL, e) < 0 ||
	    put_boot_source(vm, e) < 0)
		return -1;

	scoped_fd reserve = reserve_open();

	/* With flushes, the guest's journal keeps the disk sound through a power loss. */
	json_t *drive = with(pass_first_disk(&passed, disk, reserve),
			     json_pack("{sb si ss}", "is_root_device", true, "size_mib",
				       size.disk_mib, "cache_type", "Writeback"));
	if (call(vm, "PUT", "/drives/root", drive, &passed, e) < 0)
		return -1;
	return call(vm, "PUT", "/vsock",
		    with(pass_vsock(&passed, vm, vsock), json_pack("{si}", "guest_cid", GUEST_CID)),
		    &passed, e);
}

int vm_load(struct vm *vm, const struct vm_saved *saved, const struct vm_disk *disk, int vsock,
	    struct err *e)
{
	struct passed_fds passed = { 0 };

	if (monitor_start(&vm->monitor, e) < 0)
		return -1;

	scoped_fd reserve = reserve_open();
	json_t *request = pass_memory(&passed, saved->memories[saved->count - 1]),
	       *parents = json_array();
	for (size_t i = 0; i + 1 < saved->count; i++)
		json_array_append_new(parents, pass_memory(&passed, saved->memories[i]));
	if (saved->working_set >= 0)
		json_object_set_new(request, "working_set_path", pass(&passed, saved->working_set));
	if (saved->records_working_set)
		json_object_set_new(request, "record_working_set", json_true());
	json_object_set_new(request, "drive_overrides",
			    json_pack("[o]", pass_first_disk(&passed, disk, reserve)));
	with(request, json_pack("{so so sb}", "parents", parents, "vsock_override",
				pass_vsock(&passed, vm, vsock), "track_dirty_pages",
				vm->tracks_dirty_pages));
	return call(vm, "PUT", "/snapshot/load", request, &passed, e);
}

int vm_boot(struct vm *vm, struct err *e)
{
	return call(vm, "PUT", "/actions", json_pack("{ss}", "action_type", "InstanceStart"), NULL,
		    e);
}

int vm_pause(struct vm *vm, struct err *e)
{
	return call(vm, "PATCH", "/vm", json_pack("{ss}", "state", "Paused"), NULL, e);
}

int vm_resume(struct vm *vm, struct err *e)
{
	return call(vm, "PATCH", "/vm", json_pack("{ss}", "state", "Resumed"), NULL, e);
}

static json_t *save_request(struct passed_fds *passed, struct vm_memory to, bool is_diff)
{
	return with(pass_memory(passed, to),
		    json_pack("{ss}", "snapshot_type", is_diff ? "Diff" : "Full"));
}

int vm_save(struct vm *vm, struct vm_memory to, bool is_diff, struct err *e)
{
	struct passed_fds passed = { 0 };

	return call(vm, "PUT", "/snapshot/create", save_request(&passed, to, is_diff), &passed, e);
}

int vm_fork(struct vm *vm, struct vm_memory to, bool is_diff, const struct vm_disk *next,
	    uint64_t *paused_us, struct err *e)
{
	struct passed_fds passed = { 0 };
	json_t *request = save_request(&passed, to, is_diff);
	json_auto_t *reply = NULL;

	json_object_set_new(request, "drive_overrides", json_pack("[o]", pass_disk(&passed, next)));
	if (monitor_ask(&vm->monitor, "PUT", "/snapshot/fork", request, &passed, &reply, e) < 0)
		return -1;
	*paused_us = json_integer_value(json_object_get(reply, "paused_us"));
	return 0;
}

int vm_save_working_set(struct vm *vm, int to, struct err *e)
{
	struct passed_fds passed = { 0 };

	return call(vm, "PUT", "/snapshot/working-set",
		    json_pack("{so}", "working_set_path", pass(&passed, to)), &passed, e);
}

int vm_change_disk(struct vm *vm, const struct vm_disk *disk, struct err *e)
{
	struct passed_fds passed = { 0 };

	return call(vm, "PATCH", "/drives/root", pass_disk(&passed, disk), &passed, e);
}

int vm_allow_writes(struct vm *vm, uint32_t mib, struct err *e)
{
	return call(vm, "PATCH", "/drives/root",
		    json_pack("{ss si}", "drive_id", "root", "allowance_mib", mib), NULL, e);
}

static json_t *bucket(uint64_t per_s)
{
	return json_pack("{sI si}", "size", (json_int_t)per_s, "refill_time", 1000);
}

int vm_limit_disk(struct vm *vm, uint64_t bytes_per_s, uint64_t requests_per_s, struct err *e)
{
	return call(vm, "PATCH", "/drives/root",
		    json_pack("{ss s{so so}}", "drive_id", "root", "rate_limiter", "bandwidth",
			      bucket(bytes_per_s), "ops", bucket(requests_per_s)),
		    NULL, e);
}
