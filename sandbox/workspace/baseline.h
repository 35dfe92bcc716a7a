/*
 * What is remembered of each path of a workspace between syncs, in the order of an index.
 * docs/formats.md describes its file.
 */
#pragma once

#include "base/file.h"
#include "proto/archive/version.h"

struct file {
	char *path;
	struct version base; /* the last that both sides had */
	struct version
		seen; /* the guest's at the last sync; if it is not the base, it is pending */
	/* What a write-back left on the host, if the user has no uncommitted edit in that. */
	struct version written;
	uint64_t stamp;	       /* of the host's file while it was the base; or 0 */
	bool is_written : 1;   /* so that counts */
	bool is_apart : 1;     /* the two sides' commits differ in it, so it does not cross */
	bool has_conflict : 1; /* the host has the guest's version under another name */
	bool is_secret : 1;    /* the user has been told that it is not sent */

	/* These last for one sync. */
	bool is_put_off : 1; /* it stays as it is for now */
	bool is_newly_apart : 1;
	bool is_settled : 1;	 /* the user has removed its conflict's copy */
	bool is_gits : 1;	 /* it lies in a repository's folder, and never crosses as a file */
	bool is_committed : 1;	 /* the host's version is that of its HEAD */
	bool is_done : 1;	 /* the write-back has dealt with it */
	bool is_vital : 1;	 /* the guest's branch moves only together with it */
	uint8_t hold;		 /* an enum hold */
	struct version guest;	 /* as it is now */
	const struct item *item; /* in the guest's archive, if that has its content */
};

struct baseline {
	struct buffer files;
	size_t sorted_count, last_found;
	uint64_t sync_number;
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

/* For loops: `for (file = baseline_at(baseline, 0); file < baseline_end(baseline); file++)`. */
static inline struct file *baseline_end(const struct baseline *baseline)
{
	return baseline_at(baseline, baseline_count(baseline));
}

/* NULL if it is missing. */
struct file *baseline_find(const struct baseline *baseline, const char *path);
/* The first after all that lies beneath @dir. */
struct file *baseline_past(const struct baseline *baseline, struct file *dir);
/* Adds one that is missing. That moves the others, and it is not found until the next sort. */
struct file *baseline_get(struct baseline *baseline, const char *path);
/* The same for one of another baseline, whose state it gets. */
void baseline_put(struct baseline *baseline, const struct file *other);
void baseline_sort(struct baseline *baseline);

/* Takes in the guest's versions from an archive's index, which must last. */
void baseline_take_arrived(struct baseline *baseline, const struct index *arrived);
/* Forgets what lasts for one sync, and the paths of which there is nothing to remember. */
void baseline_end_sync(struct baseline *baseline);

/* Both sides now have @version. */
void file_agree(struct file *file, struct version version, uint64_t stamp);
struct version file_on_host(const struct file *file, struct tree *host);

must_check int baseline_save(const struct baseline *baseline, int dir, const char *name,
			     enum durability durability, struct err *e);
must_check int baseline_load(struct baseline *baseline, int dir, const char *name, struct err *e);
