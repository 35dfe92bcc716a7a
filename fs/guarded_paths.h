/* Says whether a path of a live folder is one that the host's programs would run or follow. */
#pragma once

#include "fs/guard.h"
#include "proto/guard_rules.h"

/* A live folder, as it will be after a change. */
struct view {
	const struct mount *mount;
	const char *added; /* the path that the change makes; or NULL */
	const char *moved; /* where that is now, if the change is a rename; or NULL */
	bool skips_list;   /* so only the names count */
};

bool is_guarded_mount(const struct mount *mount);

/*
 * The keeper lists the paths that only Git's settings, or a link, give away. A refresh returns
 * whether anything may be written; if not, the keeper has told the user why.
 */
bool guarded_list_refresh(const struct mount *mount);
void guarded_list_expire(const struct mount *mount);
bool guarded_list_has(const struct mount *mount, const char *path, bool is_dir);

bool view_has(const void *context, const char *dir, const char *name, bool or_guest);
bool view_is_hooks_dir(const struct view *view, const char *path);
/* With the folders above it. A @type of 0 means its removal. */
enum withhold_reason classify_path(const struct view *view, const char *path,
				   enum archive_type type, bool is_dir);
/* The same for a file that is to be made. @target is that of a link. */
enum withhold_reason classify_new(const struct view *view, const char *path, mode_t mode,
				  const char *target);
bool is_harmless_link(const struct view *view, const char *path, const char *target);
