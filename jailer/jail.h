/* The jail's folder, BASE/NAME/ID/root, and what the jailer puts in it. */
#pragma once

#include "jailer/options.h"
#include "jailer/undo_log.h"

#define JAIL_DEVICES_MAX 4

struct jail {
	struct dir root;
	/* The host's devices for which a rootless jail has an empty file, to bind them on. */
	const char *devices_to_bind[JAIL_DEVICES_MAX];
	size_t bind_count;
};

/* Other jailers keep off this jail from now until the process execs or ends. */
must_check int jail_build(struct jail *jail, const struct options *options, struct undo_log *undo,
			  struct err *e);
must_check int jail_write_pid(const struct jail *jail, const struct options *options, pid_t pid,
			      struct undo_log *undo, struct err *e);
