/*
 * What is remembered of each path of a workspace between syncs, in the order of an index.
 * docs/formats.md describes its file.
 */
#pragma once

#include "base/file.h"
#include "sandbox/workspace/lists.h"

struct file {
	char *path;
	struct version base;	/* the last version that both sides had */
	struct version seen;	/* the guest's at the last sync; pending unless it is the base */
	struct version written; /* what a write-back left on the host */
	uint64_t stamp;		/* archive_stamp() of the host's file while it was the base; or 0 */
	bool is_written : 1;	/* `written` is valid, and has no uncommitted edit of the user's */
	bool is_diverged : 1;	/* the two sides' commits differ in it, so it is not synced */
	bool has_conflict : 1;	/* the host has the guest's version in a conflict copy */
	bool is_secret : 1;	/* the user has been told that it is not sent */

	/* These last for one sync. */
	bool is_deferred : 1; /* to a later sync */
	bool is_newly_diverged : 1;
	bool is_resolved : 1;	    /* the user has removed its conflict copy */
	bool is_git_data : 1;	    /* it is in a Git folder, and is never synced as a file */
	bool is_committed : 1;	    /* the host's version is that of its HEAD */
	bool is_done : 1;	    /* the write-back has dealt with it */
	bool moves_with_branch : 1; /* the guest's branch moves only if this file is sent too */
	uint8_t withheld;	    /* an enum withhold_reason */
	struct version guest;	    /* as it is now */
	const struct item *item;    /* in the guest's archive, if that has its content */
};

struct baseline {
	struct buffer files;
	size_t sorted_count, last_found;
	uint64_t sync_number;	      /* the guest sends what has changed since that sync */
	uint64_t saved_ns, loaded_ns; /* by the real-time clock */
};

void baseline_free(struct baseline *baseline);
#define scoped_baseline scoped(baseline_free) struct baseline

static inline size_t baseline_count(const struct baseline *baseline)
{
	return baseline->files.len / sizeof(struct file);
}

static inline struct file *baseline_at(const struct baseline *baseline, size_t at)
{
	return (struct file *)baseline->files.bytes + at;
}

#define baseline_end(baseline) baseline_at(baseline, baseline_count(baseline))
#define for_each_file(each, baseline) for_each_in(struct file, each, &(baseline)->files)
/* Leaves out the first file, which is the workspace's own folder. */
#define for_each_file_but_root(each, baseline)                                                 \
	for (struct file * (each) = baseline_at(baseline, 1); (each) < baseline_end(baseline); \
	     (each)++)
/* Visits @dir, which may be NULL, and all that lies beneath it. */
#define for_each_file_within(each, baseline, dir)                                                \
	for (struct file * (each) = (dir), *end = (each) ? baseline_past(baseline, each) : NULL; \
	     (each) != end; (each)++)

/* Returns NULL if the path is missing. */
struct file *baseline_find(const struct baseline *baseline, const char *path);
/* The first file after all that lies beneath @dir. */
struct file *baseline_past(const struct baseline *baseline, struct file *dir);
/* Adds the path if it is missing. That moves all files, and a search needs a sort to find it. */
struct file *baseline_get(struct baseline *baseline, const char *path);
/* The same for a file of another baseline, whose state is copied. */
void baseline_put(struct baseline *baseline, const struct file *other);
void baseline_sort(struct baseline *baseline);

/* The files then point into @received, which is the index of the guest's archive. */
void baseline_set_guest_versions(struct baseline *baseline, const struct index *received);
/* Forgets what lasts for one sync, and the paths of which there is nothing to remember. */
void baseline_end_sync(struct baseline *baseline);

/* Records that both sides have @version. */
void file_set_synced(struct file *file, struct version version, uint64_t stamp);
struct version file_on_host(const struct file *file, struct tree *host);

must_check int baseline_save(const struct baseline *baseline, int dir, const char *name,
			     enum durability durability, struct err *e);
must_check int baseline_load(struct baseline *baseline, int dir, const char *name, struct err *e);
