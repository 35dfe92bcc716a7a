/*
 * Decides what a guest's changes mean for a folder on the host, which may have changed too. Each
 * path is compared three ways: its base, the guest's version and the host's. The decisions change
 * neither the folder nor its repositories, so a preview and a write-back decide alike.
 */
#pragma once

#include "sandbox/workspace/change_list.h"
#include "sandbox/workspace/guard.h"

struct merge {
	/* The caller sets these, which are borrowed. */
	int dir, archive;
	const char *root; /* the folder's real path */
	const char *excludes, *sandbox_id;
	struct baseline *baseline;
	struct blobs *blobs;
	struct changes *changes;
	const struct index *only; /* absolute paths to write, with no reference; NULL for all */
	uint64_t size_max;	  /* of the guest's disk */
	uint32_t conflict_id;	  /* ends the names of conflict copies */
	bool is_export;		  /* the folder is a new one, and not the one that was sent */
	bool is_last;		  /* no sync follows */
	bool is_stored_archive;	  /* so the guest cannot be asked for a fuller one */

	struct tree host;
	struct index received;
	struct guard guard;
	struct buffer checkouts; /* a struct checkout for each repository that both sides have */
	int merged;		 /* the file of merge_keep_content(); or 0 */
	bool is_written_back;
	bool needs_retry; /* the write-back did not go as planned */
};

/*
 * Reads the archive, and plans for the repositories. Close the merge whatever the result. Fails
 * with ERR_CORRUPT where an archive with all of the guest's files may do better.
 */
must_check int merge_open(struct merge *merge, struct err *e);
void merge_close(struct merge *merge);
#define scoped_merge scoped(merge_close) struct merge

enum action {
	ACTION_NONE,	/* the sides stay as they are, alike or not */
	ACTION_AGREE,	/* the guest's version becomes the base, and nothing is written */
	ACTION_TAKE,	/* the host gets the guest's version, or a merge of both */
	ACTION_COPY,	/* the host gets the guest's version as a conflict copy */
	ACTION_RESTORE, /* an earlier write-back is reverted, since it is now on a branch */
	ACTION_WITHHOLD,
	ACTION_DROP_COPY,
	ACTION_FAIL, /* the guest's content is missing */
};

/* What is to be done with one file. */
struct step {
	struct file *file;
	enum action action;
	enum change_kind kind;
	const char *note;	   /* for the list; ACTION_AGREE is listed only if it has one */
	char *copy;		   /* the path that is written, unless that is the file's own */
	struct version host, next; /* what that path holds, and is to hold */
	uint64_t host_stamp;
	struct blob blob; /* of the next */
};

/* Compares with the host as it is now. The caller frees step.copy. */
struct step merge_decide(struct merge *merge, struct file *file);
/* The step that removes a conflict copy, if the user has not edited it. */
struct step merge_drop_copy(struct merge *merge, struct file *file);
/* The step that deletes a file where the guest has a folder, or the reverse. */
struct step merge_clear(struct merge *merge, struct file *file);
bool merge_changes_kind(const struct file *file);
/* Whether merge->only has the file, or has something in that folder. */
bool merge_selects(const struct merge *merge, const struct file *file);
/* The nearest of the absolute @paths that @path in the folder @root is or lies in; or NULL. */
struct item *paths_find_nearest(const struct index *paths, const char *root, const char *path);

/* Finds the content of the guest's version. */
bool merge_find_blob(struct merge *merge, const struct file *file, struct blob *blob);
/* The content of @version, which the store or the host's own file has; or NULL. */
char *merge_read_text(struct merge *merge, const struct file *file, struct version version,
		      uint64_t size_max);
/* Copies @content to a file that lasts as long as the blobs. On failure @blob stays as it is. */
bool merge_keep_content(struct merge *merge, int content, struct blob *blob);

char *conflict_copy_name(const char *path, uint32_t conflict_id);
bool is_conflict_copy_name(const char *path);
/* Under sudo, the tree's new files belong to whoever owns the folder. */
struct tree merge_tree(int dir);

/* Carries out the merge. The caller has the folder's lock. After a failure, nothing is deleted. */
must_check int write_back(struct merge *merge, struct err *e);
/* Journals the guest's side of each conflict that the user has resolved, if only by `git clean`. */
must_check int write_back_resolved(struct merge *merge, struct err *e);

/* A change that is shown and not made. */
struct preview {
	enum change_kind kind;
	const char *root, *path;
	struct tree *host;
	struct version version;
	struct blob blob; /* for a reference, its new commits as `git log --patch` has them */
	const char *note; /* or NULL */
};

typedef int preview_fn(void *context, const struct preview *preview, struct err *e);

/* Calls @show, which may be NULL, for each change of a write-back. Returns how many, or -1. */
must_check ssize_t preview_merge(struct merge *merge, preview_fn *show, void *context,
				 struct err *e);
