/* A microVM with the agent in it, in a monitor of ours. Every descriptor here is borrowed. */
#pragma once

#include "sandbox/keeper/monitor_process.h"
#include "sandbox/store/record.h"

struct vm_disk {
	int base, layers[VM_LAYERS_MAX];
	size_t layer_count;
};

struct vm_memory {
	int state, pages;
};

struct vm_saved {
	struct vm_memory memories[VM_MEMORIES_MAX]; /* a whole one, and its diffs */
	size_t count;
	int working_set; /* or -1 */
	bool records_working_set;
};

struct vm {
	struct monitor monitor;
	int vsock_handle; /* opened as /proc/self/fd/N, it connects to the guest */
	int calls;	  /* borrowed, for the guest's calls; or -1 to refuse them */
	bool tracks_dirty_pages;
};

#define VM_INIT { .monitor = MONITOR_INIT, .vsock_handle = -1, .calls = -1 }

void vm_destroy(struct vm *vm);
#define scoped_vm scoped(vm_destroy) struct vm

/* These start a monitor that listens on @vsock. The guest does not run yet. */
must_check int vm_configure(struct vm *vm, struct vm_size size, const struct vm_disk *disk,
			    int vsock, struct err *e);
must_check int vm_load(struct vm *vm, const struct vm_saved *saved, const struct vm_disk *disk,
		       int vsock, struct err *e);

must_check int vm_boot(struct vm *vm, struct err *e);
must_check int vm_pause(struct vm *vm, struct err *e);
must_check int vm_resume(struct vm *vm, struct err *e);
must_check int vm_save(struct vm *vm, struct vm_memory to, bool is_diff, struct err *e);
/* Saves a running guest, which goes on with the disk @next. */
must_check int vm_fork(struct vm *vm, struct vm_memory to, bool is_diff, const struct vm_disk *next,
		       uint64_t *paused_us, struct err *e);
must_check int vm_save_working_set(struct vm *vm, int to, struct err *e);
must_check int vm_change_disk(struct vm *vm, const struct vm_disk *disk, struct err *e);
/* Lets the guest write so much more, though the store is down to its reserve. */
must_check int vm_allow_writes(struct vm *vm, uint32_t mib, struct err *e);
/* Zero is no limit. */
must_check int vm_limit_disk(struct vm *vm, uint64_t bytes_per_s, uint64_t requests_per_s,
			     struct err *e);
