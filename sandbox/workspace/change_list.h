/* Builds the list of what a sync, a copy or an undo has done. */
#pragma once

#include "sandbox/workspace.h"
#include "sandbox/workspace/lists.h"

enum change_kind {
	CHANGE_ADDED,
	CHANGE_MODIFIED,
	CHANGE_DELETED,
	/* These three have a reference's name in place of the path. */
	CHANGE_BRANCH,
	CHANGE_TAG,
	CHANGE_STASH,
	CHANGE_CONFLICT, /* both sides changed it, and neither version is lost */
	CHANGE_WITHHELD, /* from the host */
	CHANGE_SECRET,	 /* withheld from the guest */
	CHANGE_DEFERRED, /* a later sync will send it */
	CHANGE_SENT,
	CHANGE_KINDS,
};

struct change {
	enum change_kind kind;
	char *path;	    /* a folder's ends with '/' */
	char *saved_as;	    /* the other version's name; or NULL */
	char *repository;   /* of a reference, unless that is the workspace's own; or NULL */
	const char *note;   /* or NULL */
	size_t ignored_len; /* if Git ignores the path, how much of it a summary line shows */
};

static inline struct change *changes_at(const struct changes *changes, size_t at)
{
	return (struct change *)changes->all.bytes + at;
}

#define for_each_change(each, changes) for_each_in(struct change, each, &(changes)->all)

const char *change_name(enum change_kind kind);
/* The kind of the change that replaces one version of a file with another. */
enum change_kind change_between(struct version old, struct version new);
/* The result lasts until the next call. @note may be NULL. */
struct change *changes_add(struct changes *changes, enum change_kind kind, const char *path,
			   bool is_dir, const char *note);
void changes_move(struct changes *to, struct changes *from);
/* The last change takes the place of the removed one. */
void changes_remove(struct changes *changes, size_t at);
/* Whether the last change is of @kind, and is of a folder that @path lies in. */
bool changes_end_with_dir_of(const struct changes *changes, enum change_kind kind,
			     const char *path);
