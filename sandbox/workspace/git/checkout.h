/* A repository that both sides have, with the state of each. The guest's is read from its files. */
#pragma once

#include "sandbox/workspace/git/refs.h"
#include "sandbox/workspace/merge.h"

#define CHECKOUTS_MAX 1000
/* The names that stand among the guest's references for what only its other files have. */
#define GUESTS_STASHES "stash"	     /* "stash/OBJECT", for each entry */
#define GUESTS_WORK_TREES "detached" /* "detached/NAME", for another work tree's detached HEAD */

struct checkout {
	char *path;	 /* of its work tree, in the workspace */
	char *guest_dir; /* the repository's */
	struct repository repository;
	struct refs host, guest;
	struct refs guest_before; /* at the last sync */
	struct refs agreed;	  /* the host's, each when the guest last had it too */
	struct index stash_log;	  /* the guest's, oldest first: an object and its message */
	bool is_host_busy;
	bool is_guest_busy; /* with a merge or the like that it has not been sent */
	char *scratch;	    /* or NULL */
	int pack;	    /* of the guest's checked objects; or -1 */

	/* The plan. */
	struct index tips; /* the guest's that have moved, each with an enum fate as its flags */
	struct index difference; /* between the two HEADs */
	size_t new_count;	 /* of branches and stashes among the tips */
	bool host_advances, guest_follows;
	const char *obstacle;	  /* why the host does not advance; or NULL */
	struct index uncommitted; /* the files that only a commit of ours can bring */
	bool is_uncommitted_stale, has_new_uncommitted;
};

/* Fills merge->checkouts, and marks the files of their folders as Git's. */
must_check int checkouts_find(struct merge *merge, struct err *e);
void checkouts_close(struct merge *merge);

/* The one after @last, or for NULL the first; or NULL. */
static inline struct checkout *checkout_next(const struct merge *merge, struct checkout *last)
{
	struct checkout *all = (struct checkout *)merge->checkouts.bytes;
	const size_t at = last ? last - all + 1 : 0;

	return at < merge->checkouts.len / sizeof(*all) ? all + at : NULL;
}

#define for_each_checkout(each, merge) \
	for (struct checkout * (each) = NULL; ((each) = checkout_next(merge, each));)

/* The nearest one that @path lies in; or NULL. */
struct checkout *checkout_of(const struct merge *merge, const char *path);
/* A path of the workspace, as its Git names it. */
const char *checkout_git_path(const struct checkout *checkout, const char *path);
/* A file in the guest's repository; or NULL. */
struct file *checkout_find(const struct merge *merge, const struct checkout *checkout,
			   const char *name);
bool checkout_guest_has(const struct merge *merge, const struct checkout *checkout,
			const char *name);
/* Appends a line for each of the guest's objects that the host needs with all its history. */
void checkout_list_wanted(const struct checkout *checkout, struct buffer *lines);
must_check int checkout_make_scratch(struct checkout *checkout, struct err *e);

/* The guest's Git state now counts as seen. */
void checkouts_mark_seen(struct merge *merge);
/* Whether the content of this path is needed to read a guest's Git state. */
bool checkout_needs_content(const char *path);
