/* A folder of the host that is copied to /workspace, and what is remembered of the two. */
#pragma once

#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "sandbox/store/workspace_cache.h"
#include "sandbox/workspace/merge.h"
#include "sandbox/workspace/scan.h"

/* The first archive, which is packed before the sandbox is made if there is a workspace cache. */
struct shipment {
	int archive;	       /* belongs to the blobs; or 0 */
	struct buffer removed; /* the paths that must leave the workspace cache, each with a NUL */
	uint64_t entries, bytes; /* that differ from it */
	bool has_lost_any;	 /* some content of the workspace cache is no longer the host's */
	struct changes not_sent;
};

struct workspace {
	char *path;
	char *excludes, *includes; /* for archive_excludes() */
	int dir, lock;
	bool is_read_only;
	bool is_left_alone; /* since its changes are exported */
	bool is_for_run;    /* the guest does not sync its disk after it has been sent the folder */
	uint32_t suffix;    /* of conflicts' copies */
	uint32_t agent_features;
	struct baseline baseline;
	struct blobs blobs;

	struct workspace_cache workspace_cache;
	struct secrets secrets;
	struct shipment shipment;
};

#define WORKSPACE_INIT \
	{ .dir = -1, .lock = -1, .blobs.dir = -1, .workspace_cache = WORKSPACE_CACHE_INIT }

void workspace_close(struct workspace *workspace);
#define scoped_workspace scoped(workspace_close) struct workspace

static inline bool workspace_writes_back(const struct workspace *workspace)
{
	return workspace->path && !workspace->is_read_only && !workspace->is_left_alone;
}

/* @text is DIR or DIR:ro. The lists end with NULL, or are NULL. */
must_check int workspace_open(struct workspace *workspace, const char *text, char *const *excludes,
			      char *const *includes, struct err *e);
must_check int workspace_open_dir(struct workspace *workspace, const char *path, struct err *e);
/* What a sandbox's description says of it; and the reverse. NULL on failure. */
json_t *workspace_describe(const struct workspace *workspace, struct err *e);
must_check int workspace_reopen(struct workspace *workspace, json_t *description, struct err *e);

/* How a sync is done. */
struct sync_options {
	int signal_fd;
	uint64_t timeout_ns;
	struct changes *changes;
	bool lets_run; /* or every command in the sandbox is killed first, and no sync follows */
};

/* These are yet to be opened, or run. */
struct merge workspace_merge(struct workspace *workspace, const struct record *record, int archive);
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
