/* The names by which both a workspace and a live folder know what must not cross. */
#pragma once

#include "proto/archive/index.h"

#define GIT_DIR ".git"
#define GIT_HEAD "HEAD"
#define GUARD_KEY_MARKER "PRIVATE KEY-----"

enum withhold_reason {
	WITHHELD_NONE,
	WITHHELD_GIT,
	WITHHELD_AUTORUN,
	WITHHELD_LINK,
	WITHHELD_MOVED, /* its content is now only in a file that is withheld */
};

const char *guard_explain(enum withhold_reason reason);

/* Whether @text matches one of the shell patterns in @patterns, which end with NULL. */
bool matches_any(const char *text, const char *const *patterns, int flags);
#define PATTERNS(...) ((const char *const[]){ __VA_ARGS__, NULL })
/* What follows the first ".git" among the names of @path; or NULL. */
const char *git_dir_end(const char *path);
/* The host's file system may ignore case. Returns @path. */
char *guard_fold_case(char *path);

/* Whether a file's name, or that of a folder above it, says that it holds credentials. */
bool guard_names_credentials(const char *path);
/* Most such files are certificates, which a program needs. A key has GUARD_KEY_MARKER. */
bool guard_may_name_key(const char *path);

/* Whether some files in a folder of this name are run. */
bool guard_is_tool_dir(const char *name);
/* Whether a shell, an editor or an agent runs @path, which is within a folder called @top_name. */
bool guard_is_autorun(const char *top_name, const char *path, bool is_dir);

struct guard_tree {
	/* Whether the host has this name now or, with @or_guest, after the guest's change. */
	bool (*has)(const void *context, const char *dir, const char *name, bool or_guest);
	const void *context;
};

bool guard_is_repository(const struct guard_tree *tree, const char *dir, bool or_guest);
/* Whether Git would take settings or programs from @path as a @type. 0 means its removal. */
bool guard_configures_git(const struct guard_tree *tree, const char *path, enum archive_type type);
