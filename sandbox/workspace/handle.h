/* What a struct workspace is, and the steps that its calls share. Only sandbox/ may know. */
#pragma once

#include "sandbox/exec/builtin.h"
#include "sandbox/handle.h"
#include "sandbox/store/workspace_cache.h"
#include "sandbox/workspace/merge.h"
#include "sandbox/workspace/scan.h"

/* The first archive. If there is a cache, it is packed before the sandbox is made. */
struct upload {
	int archive;		 /* belongs to the blobs; or 0 */
	struct buffer removed;	 /* the paths to erase from the cache, each with a NUL */
	uint64_t entries, bytes; /* that differ from the cache */
	bool has_stale_content;	 /* the cache has some content that the host no longer has */
	struct changes not_sent;
};

struct workspace {
	char *path;
	char *excludes, *includes; /* for archive_excludes() */
	const char *user;
	enum workspace_use use;
	bool is_read_only, is_exported, needs_review;
	json_t *description; /* for a new sandbox's record, if its changes come back; or NULL */
	int dir, lock;
	uint32_t conflict_id, agent_features;
	struct baseline baseline;
	struct blobs blobs;

	bool is_cached; /* if it is large enough */
	struct workspace_cache cache;
	struct secrets secrets;
	struct upload upload;

	/* These belong to the call that is under way. */
	struct record record;
	struct sync_options options;
	const struct keeper_exec *keeper; /* if the sandbox's own keeper makes the call */
};

/* handle.c. A new workspace has no folder yet. */
struct workspace *workspace_new(void);
must_check int workspace_open_dir(struct workspace *workspace, const char *path, struct err *e);
/* Checks the @patterns of an @option, and joins them for archive_excludes(). */
must_check int join_patterns(char **joined, const char *option, char *const *patterns,
			     struct err *e);
/* Begins a call: the steps below then act on this sandbox. @options may be NULL. */
void workspace_attach(struct workspace *workspace, struct sandbox *sandbox,
		      const struct sync_options *options);
/* What a sandbox's record says of its workspace; or NULL. */
json_t *record_workspace(const struct record *record);
/* The ids of the sandboxes whose workspace is @dir. @all is from sandbox_list(). */
json_t *workspace_list_sandboxes(json_t *all, const char *dir);
/* Opens the only such sandbox into @sandbox, which stays NULL if there is none. */
must_check int workspace_pick_sandbox(struct sandbox **sandbox, json_t *all, const char *dir,
				      bool awaits_review, struct err *e);

/* These results are yet to be opened, or run. */
struct merge workspace_merge(struct workspace *workspace, int archive);
struct scan workspace_scan(struct workspace *workspace, const struct secrets *secrets);

/* Stores the blobs that the baseline needs in the sandbox's folder. */
must_check int workspace_store_blobs(struct workspace *workspace, enum durability durability,
				     struct err *e);
/* Stores those blobs, and then the baseline. */
must_check int workspace_save(struct workspace *workspace, struct err *e);
/* Forgets whatever a merge has changed since the last save. */
must_check int workspace_load(struct workspace *workspace, struct err *e);

/* upload.c, for sandbox_create(). The first returns the cache that fits @spec, or NULL. */
struct workspace_cache *upload_prepare(const struct sandbox_spec *spec);
/* Holds the cache and packs what differs from it, or discards a cache that cannot be used. */
void upload_open_cache(struct workspace *workspace, struct vm_size size);

/* copy_files.c. Runs a builtin that writes an archive, and returns that file, at its start. */
int fetch_archive(const struct record *record, struct builtin builtin, struct err *e);

/* sync.c. Returns an archive of the guest's changes, for the sync that is to have @number. */
int sync_fetch(struct workspace *workspace, uint64_t number, struct err *e);
/* Fetches and merges, writes the result back if it @writes, and sends the host's changes. */
must_check int sync_exchange(struct workspace *workspace, bool writes, struct err *e);
/* Fails unless the sandbox runs. Stored changes are of no use once the baseline has moved on. */
must_check int sync_drop_review(struct workspace *workspace, struct err *e);
/* Fetches an @archive, and returns how many changes a write-back would make of it, or -1. */
must_check ssize_t sync_count_changes(struct workspace *workspace, uint64_t number, int *archive,
				      struct err *e);
/* Writes back an archive that was fetched earlier. @only is as in struct merge. */
must_check int sync_apply(struct workspace *workspace, int archive, uint64_t number,
			  const struct index *only, struct err *e);
/* Syncs the guest's disk. After a crash or a stop, a file that it lacked would look deleted. */
must_check int sync_guest_disk(struct workspace *workspace, struct err *e);

enum send_result { SEND_FAILED = -1, SEND_DONE, SEND_RETRY };

/*
 * send_changes.c. Skips a path that the guest has changed since the merge, for the next merge to
 * handle. If the guest has used Git since, it changes nothing and returns SEND_RETRY.
 */
must_check enum send_result send_changes(struct workspace *workspace, struct merge *merge,
					 struct err *e);
