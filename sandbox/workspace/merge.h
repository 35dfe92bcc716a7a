/*
 * Decides what a guest's changes mean for a folder on the host, which may have changed too. Each
 * path is compared three ways: its base, the guest's version and the host's. Nothing here changes
 * the folder or its repositories, so a preview and a write-back decide alike.
 */
#pragma once

#include "sandbox/workspace/change_list.h"
#include "sandbox/workspace/guard.h"

struct merge {
	int dir, archive; /* borrowed, as the next five are */
	const char *root; /* the folder's real path */
	const char *excludes, *sandbox_id;
	struct baseline *baseline;
	struct blobs *blobs;
	uint64_t size_max;	/* of the guest's disk */
	uint32_t suffix;	/* of the guest's version, where the host's keeps the name */
	bool is_for_copy;	/* the folder is a new one, and not the one that was sent */
	bool is_last;		/* no sync follows */
	bool is_stored_archive; /* so the guest cannot be asked for a fuller one */

	struct tree host;
	struct index arrived;
	struct guard guard;
	struct buffer checkouts; /* a struct checkout for each repository that both sides have */
	int merged;		 /* has what merge_keep_content() keeps; or 0 */
	bool is_written_back;
	bool needs_another; /* since the write-back did not go as planned */
};

/*
 * Reads the archive, and plans for the repositories. Close it whatever the result. Fails with
 * ERR_CORRUPT where an archive with all of the guest's files may do better.
 */
must_check int merge_open(struct merge *merge, struct err *e);
void merge_close(struct merge *merge);
#define scoped_merge scoped(merge_close) struct merge

enum action {
	ACTION_NONE,	/* the sides stay as they are, alike or not */
	ACTION_AGREE,	/* the guest's version becomes the base, and nothing is written */
	ACTION_TAKE,	/* the host gets the guest's version, or a merge of both */
	ACTION_COPY,	/* it gets the guest's version under another name */
	ACTION_RESTORE, /* what a write-back brought is now on a branch, so it leaves the file */
	ACTION_HOLD,
	ACTION_DROP_COPY,
	ACTION_FAIL, /* the guest's content is not at hand */
};

struct step {
	struct file *file;
	enum action action;
	enum change_kind kind;
	const char *note;	   /* for the list; with ACTION_AGREE, only this gets it listed */
	char *copy;		   /* the path that is written, unless that is the file's own */
	struct version host, next; /* what that path holds, and is to hold */
	uint64_t host_stamp;
	struct blob blob; /* of the next */
};

/* Against the host as it is now. The caller frees step.copy. */
struct step merge_decide(struct merge *merge, struct file *file);
/* The step that removes a conflict's copy, if the user has left that as it was written. */
struct step merge_drop_copy(struct merge *merge, struct file *file);
/* The step that deletes a file where the guest has a folder, or the reverse. */
struct step merge_clear(struct merge *merge, struct file *file);
bool merge_changes_kind(const struct file *file);

/* The content of the guest's version. */
bool merge_find_blob(struct merge *merge, const struct file *file, struct blob *blob);
/* The content of @version, which the store or the host's own file has; or NULL. */
char *merge_read_text(struct merge *merge, const struct file *file, struct version version,
		      uint64_t size_max);

/* Copies @content to a file that lasts as long as the blobs. On failure @blob stays as it is. */
bool merge_keep_content(struct merge *merge, int content, struct blob *blob);

char *merge_copy_name(const char *path, uint32_t suffix);
bool merge_is_copy_name(const char *path);
/* Under sudo, what is made in it is for whoever owns the folder. */
struct tree merge_tree(int dir);

/* A change that is shown and not made. */
struct preview {
	enum change_kind kind;
	const char *path;
	struct version version;
	struct blob blob; /* for a reference, its new commits as `git log --patch` has them */
	const char *note; /* or NULL */
};

typedef int preview_fn(void *context, const struct preview *preview, struct err *e);
