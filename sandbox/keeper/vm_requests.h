/* The requests that a keeper makes of its monitor, with a record's files as descriptors. */
#pragma once

#include "sandbox/keeper/monitor_api.h"
#include "sandbox/store/record.h"

/* How a keeper starts and saves its guest. */
struct keeper_mode {
	const char *name;
	bool may_boot;	/* if the memory cannot be restored */
	bool prefaults; /* the working set, if there is one */
	bool is_brief;	/* so dirty pages are not tracked, which makes a save slower */
	bool is_build;	/* of a template, which boots and is saved exactly as it is */
	bool records_working_set;
};

struct vm {
	const struct keeper_mode *mode;
	struct monitor monitor;
	int calls; /* borrowed, for the guest's calls; or -1 to refuse them */
};

/* These start a monitor that listens on KEEPER_VSOCK. The guest does not run yet. */
must_check int vm_configure(struct vm *vm, const struct record *record, struct err *e);
must_check int vm_load(struct vm *vm, const struct record *record, struct err *e);

must_check int vm_boot(struct vm *vm, struct err *e);
must_check int vm_pause(struct vm *vm, struct err *e);
must_check int vm_resume(struct vm *vm, struct err *e);
must_check int vm_save_working_set(struct vm *vm, int to, struct err *e);
must_check int vm_change_disk(struct vm *vm, const struct record *record, struct err *e);
must_check int vm_connect_file_server(struct vm *vm, int socket, struct err *e);
/* Lets the guest write @mib more, though the store is down to its reserve. */
must_check int vm_allow_writes(struct vm *vm, uint32_t mib, struct err *e);
must_check int vm_limit_disk(struct vm *vm, const struct sandbox_limits *limits, struct err *e);

/* A request's body, and the descriptors that the body names. */
struct vm_request {
	json_t *body;
	struct passed_fds passed, owned;
};

void vm_request_free(struct vm_request *request);
#define scoped_vm_request scoped(vm_request_free) struct vm_request

/* Creates the files of the record's newest memory, before the guest is disturbed. */
must_check int vm_prepare_save(struct vm_request *save, const struct record *record, struct err *e);
must_check int vm_save(struct vm *vm, const struct vm_request *save, struct err *e);
/* Adds to a prepared save the disk with which the guest will run on. */
must_check int vm_prepare_fork(struct vm_request *save, const struct record *next, struct err *e);
must_check int vm_fork(struct vm *vm, const struct vm_request *save, uint64_t *paused_us,
		       struct err *e);
