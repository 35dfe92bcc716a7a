/* USER[:GROUP], each a name or a number, looked up in the image's own files. */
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

/* An empty @text means root. Only for a process that is about to exec: it frees nothing. */
must_check int user_find(struct user *user, const char *text, struct err *e);

/* Or the number, as text. It lasts until the next call. */
const char *user_name(uid_t uid);
const char *user_group_name(gid_t gid);
