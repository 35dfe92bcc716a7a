/* Copies files between the host and a sandbox, through a nameless file in the store. */
#pragma once

#include "proto/archive/archive.h"
#include "sandbox/exec/session.h"
#include "sandbox/workspace/changes.h"

/* @signal_fd is as for exec_command(). Both follow `docker cp`. */
must_check int transfer_in(struct record *record, const char *host_path, const char *guest_path,
			   int signal_fd, struct err *e);
/* Nothing is written on the host until all has arrived and been checked. @held lists what is not.
 */
must_check int transfer_out(struct record *record, const char *guest_path, const char *host_path,
			    int signal_fd, struct changes *held, struct err *e);

/* The most content that an archive for or from a sandbox of this size can have. */
uint64_t transfer_size_max(struct vm_size size);
/* Runs a builtin that writes an archive, and returns that, from its start. */
int transfer_fetch(struct record *record, struct builtin builtin, struct err *e);
/* The same for any path. @host_path is only for the audit trail. */
int transfer_pack(struct record *record, const char *guest_path, const char *host_path,
		  int signal_fd, struct err *e);
