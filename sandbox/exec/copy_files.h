/* Fetches files from a sandbox as an archive, into a temporary file in the store. */
#pragma once

#include "proto/archive/archive.h"
#include "sandbox/exec/builtin.h"

/* The most content that an archive for or from a sandbox of this size can have. */
uint64_t transfer_size_max(struct vm_size size);
/* Runs a builtin that writes an archive, and returns that, from its start. */
int transfer_fetch(const struct record *record, struct builtin builtin, struct err *e);
/* The same for any path. @host_path is only for the audit trail. */
int transfer_pack(const struct record *record, const char *guest_path, const char *host_path,
		  int signal_fd, struct err *e);
