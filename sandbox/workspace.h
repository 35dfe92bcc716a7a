/* A folder of the host that is copied to /workspace, and whose changes come back. */
#pragma once

#include "sandbox/merge.h"
#include "sandbox/sandbox.h"

struct workspace {
	char *path;
	char *excludes; /* for parcel_excludes() */
	int folder, turn;
	bool is_read_only;
	bool is_left_alone; /* since its changes are exported */
	struct index sent;  /* what both sides had at the last sync */
	uint64_t sync_number;
	struct head_start head_start;
};

#define WORKSPACE_INIT { .folder = -1, .turn = -1, .head_start = HEAD_START_INIT }

void workspace_close(struct workspace *workspace);
#define scoped_workspace scoped(workspace_close) struct workspace

/* @text is DIR or DIR:ro. @excludes may be NULL. */
must_check int workspace_open(struct workspace *workspace, const char *text, char *const *excludes,
			      struct err *e);
/* What a sandbox's description says of it; and the reverse. NULL on failure. */
json_t *workspace_describe(const struct workspace *workspace, struct err *e);
must_check int workspace_reopen(struct workspace *workspace, json_t *description, struct err *e);

struct homecoming {
	int signal_fd;
	uint64_t timeout_ns;
	struct change_listener listener;
	bool lets_run; /* or every command in the sandbox is killed first */
};

/* Brings back the changes since the last time. */
must_check int workspace_return(struct workspace *workspace, struct record *record,
				const struct homecoming *how, struct err *e);
/* Its two halves. The first returns a parcel, for the sync that is to have @number. */
int workspace_fetch_changes(const struct workspace *workspace, struct record *record,
			    const struct homecoming *how, uint64_t number, struct err *e);
must_check int workspace_merge(struct workspace *workspace, const struct record *record, int parcel,
			       uint64_t number, struct change_listener listener, struct err *e);
struct merge_request workspace_request(struct workspace *workspace, const struct record *record,
				       int parcel);

/* Puts what is new or changed into the empty @folder instead. */
must_check int workspace_export(struct workspace *workspace, struct record *record,
				const struct homecoming *how, int folder, struct err *e);

/* Reverses the last write-back to the folder. */
must_check int workspace_undo(const struct workspace *workspace, struct change_listener listener,
			      struct err *e);

/* After a return has failed with @e: keeps the sandbox, and says in @e how to get the changes. */
bool workspace_keep_sandbox(struct sandbox *sandbox, struct err *e);

/* Brings any folder out into a new one, as if it had been sent empty, and kills nothing. */
must_check int workspace_fetch(struct record *record, const char *guest_path, const char *host_path,
			       struct change_listener listener, struct err *e);
