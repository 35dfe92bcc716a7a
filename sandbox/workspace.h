/* A folder of the host that is copied to /workspace, and whose changes come back. */
#pragma once

#include "sandbox/merge.h"
#include "sandbox/record.h"

struct workspace {
	char *path;
	int folder;
	bool is_read_only;
	struct index sent;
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
};

/* Kills every command in the sandbox first. */
must_check int workspace_return(struct workspace *workspace, struct record *record,
				const struct homecoming *how, struct err *e);
/* Brings any folder out into a new one, as if it had been sent empty, and kills nothing. */
must_check int workspace_fetch(struct record *record, const char *guest_path, const char *host_path,
			       struct change_listener listener, struct err *e);
