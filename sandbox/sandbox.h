/* A microVM with the agent in it. It has no name on disk, and nothing of it outlives us. */
#pragma once

#include "sandbox/exec.h"

struct sandbox_size {
	uint32_t cpus, memory_mib, disk_mib;
};

/* Open descriptors, which the sandbox borrows. */
struct guest_files {
	int kernel, initrd, image;
};

struct snapshot_files {
	int state, memory, layer;
};

struct sandbox {
	struct monitor monitor;
	int vsock_handle;
};

#define SANDBOX_INIT { .monitor = MONITOR_INIT, .vsock_handle = -1 }

void sandbox_destroy(struct sandbox *sandbox);
#define scoped_sandbox scoped(sandbox_destroy) struct sandbox

/* Boots the image, with its writes going to @layer, an empty file. */
must_check int sandbox_boot(struct sandbox *sandbox, struct sandbox_size size,
			    const struct guest_files *guest, int layer, struct err *e);
/* Pauses the sandbox for good, and saves it. */
must_check int sandbox_save(struct sandbox *sandbox, const struct snapshot_files *snapshot,
			    struct err *e);
/* Restores a copy of a saved sandbox, with a disk layer of its own. */
must_check int sandbox_clone(struct sandbox *sandbox, int image,
			     const struct snapshot_files *snapshot, struct err *e);

must_check int sandbox_exec(struct sandbox *sandbox, const struct exec_request *request,
			    struct exec_result *result, struct err *e);
