/*
 * A workspace is a folder of the host that is copied to /workspace in a sandbox, and then synced
 * with it in both directions. docs/workspace.md gives the rules.
 *
 * Only one thread may use a workspace or a review at a time. Threads that each have their own need
 * no lock. A call that fails returns -1 or NULL.
 */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "sandbox/sandbox.h"

/* What a sync, a copy or an undo has done, even if it then failed. A zeroed list is empty. */
struct changes {
	struct buffer all;
	const char *other_version; /* whose version a conflict's copy is; NULL for the sandbox's */
	const char *notice;	   /* a last line for the list; or NULL */
};

void changes_free(struct changes *changes);
#define scoped_changes scoped(changes_free) struct changes

size_t changes_count(const struct changes *changes);
bool changes_include_withheld(const struct changes *changes);
/* Appends lines that are safe to print, each after @prefix. */
void changes_describe(const struct changes *changes, const char *prefix, size_t max_per_kind,
		      struct buffer *lines);
/* Sets "changes" and "change_count", and "sent" and "not_sent" if they are not empty. */
void changes_report(const struct changes *changes, json_t *report);
/* Gives the object @paths a key for each path that was sent to the sandbox. */
void changes_collect_sent(const struct changes *changes, json_t *paths);

enum workspace_use {
	WORKSPACE_SESSION, /* for a temporary sandbox that is synced many times */
	WORKSPACE_RUN,	   /* for a single command. The only sync kills all commands first */
	WORKSPACE_KEPT,	   /* for a sandbox that lasts, and that other processes sync */
};

struct workspace_spec {
	const char *dir;			 /* DIR, or DIR:ro to bring nothing back */
	char *const *excludes, *const *includes; /* patterns, and then NULL; or NULL */
	const char *user; /* owns the guest's copy; NULL for the default user. It is borrowed */
	enum workspace_use use;
	bool needs_review;
	bool is_exported; /* the changes go to workspace_export(), and not to the folder */
};

struct workspace *workspace_open(const struct workspace_spec *spec, struct err *e);
/* Opens a kept sandbox's workspace. Nobody else can sync that sandbox until it is closed. */
struct workspace *workspace_reopen(struct sandbox *sandbox, struct err *e);
/* Sets the pointer to NULL, and does nothing if it is so already. */
void workspace_close(struct workspace **workspace);
#define scoped_workspace scoped(workspace_close) struct workspace

/* The folder's real path. */
const char *workspace_path(const struct workspace *workspace);
/* Whether syncs write to the folder. @workspace may be NULL. */
bool workspace_writes_back(const struct workspace *workspace);
bool workspace_is_read_only(const struct workspace *workspace);
bool workspace_needs_review(const struct workspace *workspace);
/* @path is relative to the folder. */
bool workspace_excludes(const struct workspace *workspace, const char *path);
/* The Git folder that a sync of @dir also writes to, if that lies outside @dir; or NULL. */
char *workspace_find_outside_git_dir(const char *dir);
/* Opens the one kept sandbox whose workspace is @dir, which is a real path. */
struct sandbox *workspace_find_sandbox(const char *dir, struct err *e);

struct sync_options {
	int signal_fd;		 /* as in struct exec_io */
	uint64_t timeout_ns;	 /* of each exchange with the guest; or 0 */
	struct changes *changes; /* gets what has been done */
};

/*
 * Fills /workspace in a started sandbox, whose spec had this workspace. Unless the sandbox is for
 * WORKSPACE_KEPT, it outlives its handle from then on while it has changes to bring back.
 */
must_check int workspace_upload(struct workspace *workspace, struct sandbox *sandbox,
				const struct sync_options *options, struct err *e);
/* Writes the sandbox's changes back and then, except for WORKSPACE_RUN, sends the host's. */
must_check int workspace_sync(struct workspace *workspace, struct sandbox *sandbox,
			      const struct sync_options *options, struct err *e);
/*
 * The same, but the sandbox's changes are stored for review, in place of any earlier ones. Returns
 * how many there are. If there are any, a run's sandbox is stopped and kept.
 */
must_check ssize_t workspace_fetch_for_review(struct workspace *workspace, struct sandbox *sandbox,
					      const struct sync_options *options, struct err *e);
/* Writes the new and changed files to the empty folder @dir. */
must_check int workspace_export(struct workspace *workspace, struct sandbox *sandbox,
				const struct sync_options *options, int dir, struct err *e);
/*
 * Lets @fork, of an earlier snapshot, take the place of @present. The next sync takes the later
 * edits of @present out of the folder again. @sent has what changes_collect_sent() has found since
 * the snapshot: those edits are the user's, so they stay and are sent again, as all commits are.
 */
must_check int workspace_roll_back(struct workspace *workspace, struct sandbox *present,
				   struct sandbox *fork, json_t *sent, struct err *e);

/* Fails if removing the sandbox would lose changes, or if that cannot be ruled out. */
must_check int workspace_check_removal(struct sandbox *sandbox, struct err *e);
/*
 * Keeps and pauses a sandbox whose sync has failed with @e. If it returns true, it has replaced @e
 * with the commands that recover the changes. Otherwise it has added why the sandbox is lost.
 */
bool workspace_rescue(struct sandbox *sandbox, struct err *e);
/* Copies any guest folder to a new one and lists its files, like a sync with an empty folder. */
must_check int workspace_copy_out(struct sandbox *sandbox, const char *guest_path,
				  const char *host_path, struct changes *changes, struct err *e);

/*
 * Reverses the folder's last write-back, or if it @redoes the last undo. A file that has changed
 * since stays, with the old version beside it.
 */
must_check int workspace_undo(struct workspace *workspace, bool redoes, struct changes *changes,
			      struct err *e);
/* The write-backs, newest first, each with its "time", "change_count" and first "paths". */
json_t *workspace_list_write_backs(struct workspace *workspace, struct err *e);

/*
 * A review covers the changes that are stored for one, and the files that have been withheld, at
 * these @paths. The list ends with NULL, and if it is empty stands for the whole workspace or the
 * working folder. A NULL @sandbox stands for the one that has such changes there. It is borrowed.
 */
struct review *review_open(struct sandbox *sandbox, char *const *paths, struct err *e);
void review_close(struct review **review);
#define scoped_review scoped(review_close) struct review

/* The folder of the sandbox's workspace; or NULL. */
const char *review_dir(const struct review *review);
/* Prints a unified diff that is safe for a terminal, or else the count of each file's lines. */
must_check int review_print(struct review *review, bool only_counts, FILE *to, struct err *e);
/*
 * Writes the changes to the folder, and what is withheld only where a path names it. Without paths
 * it then removes a run's sandbox, or returns 1, with the reason in @e, if that has to stay.
 */
must_check int review_apply(struct review *review, struct changes *changes, struct err *e);
