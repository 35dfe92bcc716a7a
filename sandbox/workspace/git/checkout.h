/*
 * A checkout is a repository that both sides have. A merge reads the state of each side, the
 * guest's from its files, and plans where the guest's commits go.
 *
 * If one side's HEAD can move to the other's, the files are merged like any others. Otherwise the
 * paths in which the two commits differ have diverged: each side keeps its own version, so that the
 * host's `git merge` finds them clean, until the commits agree again.
 */
#pragma once

#include "sandbox/workspace/git/read_objects.h"
#include "sandbox/workspace/git/refs.h"
#include "sandbox/workspace/journal.h"
#include "sandbox/workspace/merge.h"

#define CHECKOUTS_MAX 1000
#define GUARDED_NOTE "it changes a file that is withheld"
/* Among the guest's references, these stand for commits that only its other files name. */
#define GUEST_STASHES "stash"	    /* "stash/OBJECT", for each entry */
#define GUEST_WORK_TREES "detached" /* "detached/NAME", for another work tree's detached HEAD */

/* A tip is a reference that the guest has made or moved. This is what the host does with it. */
enum tip_action {
	TIP_SKIP,
	TIP_CREATE,
	TIP_FAST_FORWARD,   /* a branch that is not checked out */
	TIP_ADVANCE,	    /* the checked-out branch fast-forwards, with its files */
	TIP_RENAME,	    /* it is saved as "wick-ID/NAME" */
	TIP_RENAME_IF_NEW,  /* the same, unless another reference has its commits by then */
	TIP_RENAME_GUARDED, /* the same as TIP_RENAME, since the guard withholds one of its files */
	TIP_PUSH_STASH,
};

struct checkout {
	struct merge *merge;
	char *path;	 /* of its work tree, in the workspace */
	char *guest_dir; /* the guest's Git folder */
	struct repository repository;
	struct refs host, guest;
	struct refs guest_before; /* at the last sync */
	struct refs agreed;	  /* each of the host's, as it was when the guest last had it too */
	struct index stash_log;	  /* the guest's, oldest first: an object and its message */
	bool is_host_busy;	  /* with a merge, a rebase or the like */
	bool is_guest_busy;	  /* with one that it has begun itself */
	char *scratch;		  /* or NULL */
	int pack;		  /* of the guest's checked objects; or -1 */

	/* The plan. */
	struct index tips;	 /* each with an enum tip_action as its flags */
	struct index difference; /* between the two HEADs */
	size_t new_count;	 /* of branches and stashes among the tips */
	bool host_advances, guest_follows;
	const char *obstacle;	  /* why the host does not advance; or NULL */
	struct index uncommitted; /* the files that only a commit of Wick's own can bring */
	bool is_uncommitted_stale, has_new_uncommitted;
};

#define for_each_checkout(each, merge) for_each_in(struct checkout, each, &(merge)->checkouts)

/* Fills merge->checkouts, and marks the files of their Git folders. */
must_check int checkouts_find(struct merge *merge, struct err *e);
void checkouts_close(struct merge *merge);
/* The nearest checkout that @path lies in; or NULL. */
struct checkout *checkout_of(const struct merge *merge, const char *path);
/* A path of the workspace, as the checkout's Git names it. */
const char *checkout_git_path(const struct checkout *checkout, const char *path);
/* A file in the guest's Git folder; or NULL. */
struct file *checkout_find(const struct checkout *checkout, const char *name);
/* Appends a line for each of the guest's objects that the host needs with all its history. */
void checkout_list_wanted(const struct checkout *checkout, struct buffer *lines);
must_check int checkout_make_scratch(struct checkout *checkout, struct err *e);
/* Records in the baseline that the guest's Git state has been dealt with. */
void checkouts_mark_seen(struct merge *merge);
/* Whether the content of this path is needed to read a guest's Git state. */
bool checkout_needs_content(const char *path);

/* plan_commits.c */
must_check int checkouts_plan(struct merge *merge, struct err *e);
enum change_kind tip_kind(const char *name);
const char *tip_display_name(const char *name);

/*
 * quarantine.c. Git computes the objects' names afresh, so none can pass for another. Until the
 * import, only the checkout's own calls of Git see them.
 */
must_check int quarantine_check(struct checkout *checkout, struct err *e);
must_check int quarantine_import(struct checkout *checkout, struct err *e);

/* import_commits.c. Before files are written: the objects, and all but the checked-out branch. */
must_check int checkouts_import(struct merge *merge, struct err *e);
/* After the files are written: the checked-out branch. */
must_check int checkouts_finish(struct merge *merge, struct journal *journal, struct err *e);
/* Whether TIP_RENAME has given a reference this name. */
bool ref_is_renamed(const struct merge *merge, const char *name);
