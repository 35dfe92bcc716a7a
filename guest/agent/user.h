/* Looks up USER[:GROUP], each a name or a number, in the image's own files. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

#define USER_GROUPS_MAX 1024

struct user {
	uid_t uid;
	gid_t gid;
	const char *home;
	size_t group_count;
	gid_t groups[USER_GROUPS_MAX];
};

/* An empty @text means root. Leaks memory, so only a short-lived child may call this. */
must_check int user_find(struct user *user, const char *text, struct err *e);

/* These fall back to the number as text. The result lasts until the next call. */
const char *user_name(uid_t uid);
const char *user_group_name(gid_t gid);

/* Returns an absolute path without "." or "..". "~" and relative paths start at the home. */
char *user_resolve_path(const char *path, const struct user *user);
