#include "sandbox/sandbox.h"

#include "base/fd.h"
#include "sandbox/store.h"

#define GUEST_CID 3
/* The console is quiet, and there only to say why a guest died. */
#define BOOT_ARGS \
	"console=ttyS0 quiet reboot=k panic=-1 swiotlb=noforce i8042.nokbd " AGENT_GROW "=1"

#define PASS(...)                                      \
	(&(struct passed_fds){ .fds = { __VA_ARGS__ }, \
			       .count = ARRAY_SIZE(((int[]){ __VA_ARGS__ })) })

void sandbox_destroy(struct sandbox *sandbox)
{
	monitor_stop(&sandbox->monitor);
	fd_drop(&sandbox->vsock_handle);
}

static int put(struct sandbox *sandbox, const char *path, json_t *body,
	       const struct passed_fds *passed, struct err *e)
{
	return monitor_call(&sandbox->monitor, "PUT", path, body, passed, e);
}

/* Returns the socket that the monitor is to listen on for vsock. */
static int start_monitor(struct sandbox *sandbox, struct err *e)
{
	if (monitor_start(&sandbox->monitor, e) < 0)
		return -1;
	return store_nameless_socket(&sandbox->vsock_handle, e);
}

int sandbox_boot(struct sandbox *sandbox, struct sandbox_size size, const struct guest_files *guest,
		 int layer, struct err *e)
{
	scoped_fd vsock = start_monitor(sandbox, e);

	if (vsock < 0 ||
	    put(sandbox, "/machine-config",
		json_pack("{si si}", "vcpu_count", size.cpus, "mem_size_mib", size.memory_mib),
		NULL, e) < 0 ||
	    put(sandbox, "/boot-source",
		json_pack("{ss ss ss}", "kernel_image_path", "fd:0", "initrd_path", "fd:1",
			  "boot_args", BOOT_ARGS),
		PASS(guest->kernel, guest->initrd), e) < 0 ||
	    put(sandbox, "/drives/root",
		json_pack("{ss sb ss s[s] si}", "drive_id", "root", "is_root_device", true,
			  "path_on_host", "fd:0", "layers", "fd:1", "size_mib", size.disk_mib),
		PASS(guest->image, layer), e) < 0 ||
	    put(sandbox, "/vsock", json_pack("{si ss}", "guest_cid", GUEST_CID, "uds_path", "fd:0"),
		PASS(vsock), e) < 0)
		return -1;
	return put(sandbox, "/actions", json_pack("{ss}", "action_type", "InstanceStart"), NULL, e);
}

int sandbox_save(struct sandbox *sandbox, const struct snapshot_files *snapshot, struct err *e)
{
	if (monitor_call(&sandbox->monitor, "PATCH", "/vm", json_pack("{ss}", "state", "Paused"),
			 NULL, e) < 0)
		return -1;
	return put(sandbox, "/snapshot/create",
		   json_pack("{ss ss}", "snapshot_path", "fd:0", "mem_file_path", "fd:1"),
		   PASS(snapshot->state, snapshot->memory), e);
}

int sandbox_clone(struct sandbox *sandbox, int image, const struct snapshot_files *snapshot,
		  struct err *e)
{
	scoped_fd vsock = start_monitor(sandbox, e);
	scoped_fd own_layer = vsock < 0 ? -1 : store_nameless_file(e);

	if (own_layer < 0)
		return -1;

	json_t *request = json_pack("{ss s{ss ss} s[{ss ss s[ss]}] s{ss} sb}", "snapshot_path",
				    "fd:0", "mem_backend", "backend_type", "File", "backend_path",
				    "fd:1", "drive_overrides", "drive_id", "root", "path_on_host",
				    "fd:2", "layers", "fd:3", "fd:4", "vsock_override", "uds_path",
				    "fd:5", "resume_vm", true);
	return put(sandbox, "/snapshot/load", request,
		   PASS(snapshot->state, snapshot->memory, image, snapshot->layer, own_layer,
			vsock),
		   e);
}

int sandbox_exec(struct sandbox *sandbox, const struct exec_request *request,
		 struct exec_result *result, struct err *e)
{
	scoped_heap char *vsock_path = xasprintf("/proc/self/fd/%d", sandbox->vsock_handle);

	return exec_command(&sandbox->monitor, vsock_path, request, result, e);
}
