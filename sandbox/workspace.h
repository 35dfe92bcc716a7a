/* A folder of the host that is copied to /workspace, and whose changes come back. */
#pragma once

#include "sandbox/merge.h"
#include "sandbox/sandbox.h"

struct workspace {
	char *path;
	int folder;
	bool is_read_only;
	struct index sent; /* what both sides had at the last sync */
	uint64_t sync_number;
};

#define WORKSPACE_INIT { .folder = -1 }

void workspace_close(struct workspace *workspace);
#define scoped_workspace scoped(workspace_close) struct workspace

/* @text is DIR or DIR:ro. */
must_check int workspace_open(struct workspace *workspace, const char *text, struct err *e);
/* @user, or root for NULL, owns the copy. */
must_check int workspace_send(struct workspace *workspace, struct record *record, const char *user,
			      struct err *e);

struct homecoming {
	int signal_fd;
	uint64_t timeout_ns;
	struct change_listener listener;
	bool lets_run; /* or every command in the sandbox is killed first */
};

/* Brings back the changes since the last time. */
must_check int workspace_return(struct workspace *workspace, struct record *record,
				const struct homecoming *how, struct err *e);
/* After that has failed with @e: keeps the sandbox, and says in @e how to get the changes. */
bool workspace_keep_sandbox(struct sandbox *sandbox, struct err *e);

/* Brings any folder out into a new one, as if it had been sent empty, and kills nothing. */
must_check int workspace_fetch(struct record *record, const char *guest_path, const char *host_path,
			       struct change_listener listener, struct err *e);
