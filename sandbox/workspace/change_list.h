/* What a sync, a copy or an undo has done, and the list of it that people read. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

enum change_kind {
	CHANGE_ADDED,
	CHANGE_MODIFIED,
	CHANGE_DELETED,
	/* For these, a name stands in place of the path. */
	CHANGE_BRANCH,
	CHANGE_TAG,
	CHANGE_STASH,
	CHANGE_CONFLICT, /* both sides changed it, and nothing of either is lost */
	CHANGE_WITHHELD, /* from the host */
	CHANGE_SECRET,	 /* withheld from the guest */
	CHANGE_WAITING,	 /* to be sent */
	CHANGE_SENT,
	CHANGE_KINDS,
};

struct change {
	enum change_kind kind;
	char *path;	    /* a folder's ends with '/' */
	char *saved_as;	    /* the other version's name; or NULL */
	char *repository;   /* of a reference, unless that is the workspace's own; or NULL */
	const char *note;   /* or NULL */
	size_t ignored_len; /* if Git ignores it, the length of the folder that it is summed up by
			     */
};

struct changes {
	struct buffer all;
	const char *other_version; /* whose it is that gets another name in a conflict; or NULL */
	const char *notice;	   /* ends the list; or NULL */
};

void changes_free(struct changes *changes);
#define scoped_changes scoped(changes_free) struct changes

static inline size_t changes_count(const struct changes *changes)
{
	return changes->all.len / sizeof(struct change);
}

static inline struct change *changes_at(const struct changes *changes, size_t at)
{
	return (struct change *)changes->all.bytes + at;
}

const char *change_name(enum change_kind kind);
/* The result lasts until the next call. @saved_as may be NULL. */
struct change *changes_add(struct changes *changes, enum change_kind kind, const char *path,
			   bool is_dir, const char *saved_as);
void changes_move(struct changes *to, struct changes *from);
void changes_remove(struct changes *changes, size_t at);
/* Whether the last is of @kind, and for a folder that @path lies in. */
bool changes_end_with_dir_of(const struct changes *changes, enum change_kind kind,
			     const char *path);
size_t changes_count_kind(const struct changes *changes, enum change_kind kind);

/* Appends lines that are safe to print, each after @prefix, and up to @most of each kind. */
void changes_describe(const struct changes *changes, const char *prefix, size_t most,
		      struct buffer *lines);
/* Sets "changes" and "change_count", and "sent" and "not_sent" if there are such. */
void changes_report(const struct changes *changes, json_t *report);
