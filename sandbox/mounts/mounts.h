/* A sandbox's live folders and volumes, as its record has them. docs/formats.md describes them. */
#pragma once

#include "sandbox/store/record.h"

struct mount {
	const char *source; /* the real path of a live folder or file; or NULL */
	const char *volume; /* its name; or NULL */
	const char *path;   /* in the guest; a mount comes after those that it lies within */
	bool is_read_only, is_file;
};

/* The results borrow from the record's JSON. */
size_t mounts_count(const struct record *record);
struct mount mounts_at(const struct record *record, size_t index);
/* Whom the files of live folders belong to in the guest, as for --user. "" is root. */
const char *mounts_user(const struct record *record);
/* As for archive_excludes(). */
const char *mounts_excludes(const struct record *record);
const char *mounts_includes(const struct record *record);
/* From git_user_variables(), when the sandbox was made. */
json_t *mounts_git_variables(const struct record *record);
/* Gives @description a list "mounts", as users see it, if there are any. */
void mounts_describe(const struct record *record, json_t *description);
