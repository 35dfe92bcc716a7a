/* Reads the references of a repository, on the host or in the guest, and moves the host's. */
#pragma once

#include "sandbox/workspace/git/command.h"

#define PACKED_REFS "packed-refs"
#define REFS_HEADS "refs/heads"
#define REFS_TAGS "refs/tags"
#define REFS_NOTES "refs/notes"
#define REFS_REMOTES "refs/remotes"
#define REFS_STASH "refs/stash"

#define REF_IS_CHECKED_OUT 1 /* in some work tree */

struct refs {
	struct index all; /* each with its object as its target; GIT_HEAD only while detached */
	char *current;	  /* the checked-out name, which may not exist yet; or NULL */
	struct index symbolic; /* each with the reference that it stands for */
};

void refs_free(struct refs *refs);
#define scoped_refs scoped(refs_free) struct refs

/* @text begins with the object's name, or else nothing is added and the result is NULL. */
struct item *refs_add(struct refs *refs, const char *name, const char *text);
/* Adds the references of a PACKED_REFS file, whose text is changed. */
void refs_parse(struct refs *refs, char *packed);
/* The reverse. */
void refs_print_packed(const struct refs *refs, bool has_head, struct buffer *to);
/* These return an object's name, or NULL. @name may be NULL. */
const char *refs_get(const struct refs *refs, const char *name);
const char *refs_head(const struct refs *refs);
bool refs_is_current(const struct refs *refs, const char *name);

must_check int refs_read_host(struct refs *refs, const struct repository *repository,
			      struct err *e);

/* "main" for "refs/heads/main", and so on. */
const char *ref_short_name(const char *name);
/* Either may be NULL. */
bool objects_match(const char *a, const char *b);
bool git_is_ancestor(const struct repository *repository, const char *old, const char *new);
/* @commit, or for NULL or an empty text the empty tree, in the hash function of @other. */
const char *git_tree_or_empty(const char *commit, const char *other);

/* An empty object stands for a reference that does not exist. It fails unless @old is current. */
must_check int refs_update(const struct repository *repository, const char *name, const char *old,
			   const char *new, struct err *e);
/* These wait a moment for a lock on the index, such as an editor's `git status` takes. */
bool refs_can_move_index(const struct repository *repository, const char *old, const char *new);
/* Moves the checked-out reference and the index, and no file. What is staged stays so. */
must_check int refs_move_checkout(const struct repository *repository, const char *name,
				  const char *old, const char *new, struct err *e);
