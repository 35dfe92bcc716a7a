/* A folder of the host that is copied to /workspace, and what is remembered of the two. */
#pragma once

#include "sandbox/sandbox.h"
#include "sandbox/workspace/merge.h"
#include "sandbox/workspace/scan.h"

/* The first parcel, which is packed before the sandbox is made if there is a head start. */
struct shipment {
	int parcel;		 /* belongs to the blobs; or 0 */
	struct buffer removed;	 /* the paths that must leave the head start, each with a NUL */
	uint64_t entries, bytes; /* that differ from it */
	bool has_lost_any;	 /* some content of the head start is no longer the host's */
	struct changes not_sent;
};

struct workspace {
	char *path;
	char *excludes, *includes; /* for parcel_excludes() */
	int folder, turn;
	bool is_read_only;
	bool is_left_alone; /* since its changes are exported */
	bool is_for_run;    /* the guest does not sync its disk after it has been sent the folder */
	uint32_t suffix;    /* of conflicts' copies */
	uint32_t agent_features;
	struct baseline baseline;
	struct blobs blobs;

	struct head_start head_start;
	struct secrets secrets;
	struct shipment shipment;
};

#define WORKSPACE_INIT \
	{ .folder = -1, .turn = -1, .blobs.folder = -1, .head_start = HEAD_START_INIT }

void workspace_close(struct workspace *workspace);
#define scoped_workspace scoped(workspace_close) struct workspace

static inline bool workspace_writes_back(const struct workspace *workspace)
{
	return workspace->path && !workspace->is_read_only && !workspace->is_left_alone;
}

/* @text is DIR or DIR:ro. The lists end with NULL, or are NULL. */
must_check int workspace_open(struct workspace *workspace, const char *text, char *const *excludes,
			      char *const *includes, struct err *e);
must_check int workspace_open_folder(struct workspace *workspace, const char *path, struct err *e);
/* What a sandbox's description says of it; and the reverse. NULL on failure. */
json_t *workspace_describe(const struct workspace *workspace, struct err *e);
must_check int workspace_reopen(struct workspace *workspace, json_t *description, struct err *e);

/* How a sync is done. */
struct homecoming {
	int signal_fd;
	uint64_t timeout_ns;
	struct changes *changes;
	bool lets_run; /* or every command in the sandbox is killed first, and no sync follows */
};

/* These are yet to be opened, or run. */
struct merge workspace_merge(struct workspace *workspace, const struct record *record, int parcel);
struct scan workspace_scan(struct workspace *workspace, const struct secrets *secrets);

/* Stores the blobs that the baseline needs in the sandbox's folder. */
must_check int workspace_store_blobs(struct workspace *workspace, const struct record *record,
				     enum durability durability, struct err *e);
/* Those, and the baseline. */
must_check int workspace_save(struct workspace *workspace, const struct record *record,
			      struct err *e);
/* Forgets what a merge has changed, and was not saved. */
must_check int workspace_load(struct workspace *workspace, const struct record *record,
			      struct err *e);
