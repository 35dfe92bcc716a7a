#include "sandbox/git_guard.h"

#include <string.h>

#define GIT_FOLDER ".git"

/* In a repository's own folder. "commondir" would take the others from elsewhere. */
static const char *const own_settings[] = { "hooks", "config", "config.worktree", "commondir",
					    NULL };
/* Anywhere. The second has "exec" lines. */
static const char *const other_settings[] = { ".gitconfig", "git-rebase-todo", NULL };
/* Beneath these in GIT_FOLDER, a branch may have any name. */
static const char *const branch_folders[] = { "refs", "logs", NULL };

/* In any case, as the host's file system may have it. */
static bool is_one_of(const char *name, const char *const *names)
{
	while (*names && strcasecmp(name, *names) != 0)
		names++;
	return *names != NULL;
}

static bool has_sibling(const struct git_view *view, bool (*has)(void *, const char *),
			const char *path, size_t folder_len, const char *name)
{
	scoped_heap char *sibling = xasprintf("%.*s%s", (int)folder_len, path, name);

	return has(view->context, sibling);
}

/* Git takes a folder of any name for a repository's own, but only if it has a HEAD. */
static bool has_head(const struct git_view *view, const char *path, size_t folder_len)
{
	return has_sibling(view, view->host_has, path, folder_len, "HEAD") ||
	       has_sibling(view, view->guest_has, path, folder_len, "HEAD");
}

/* Or an earlier run could bring the settings, and this one make them count. */
static bool would_wake_settings(const struct git_view *view, const char *path, size_t folder_len)
{
	if (view->host_has(view->context, path))
		return false;
	for (const char *const *name = own_settings; *name; name++) {
		if (has_sibling(view, view->host_has, path, folder_len, *name))
			return true;
	}
	return false;
}

bool git_guards(const struct parcel_entry *entry, const struct git_view *view)
{
	scoped_heap char *names = xstrdup(entry->path);
	bool is_within_git = false, is_directly_within = false;

	for (char *rest = names; rest;) {
		const char *name = strsep(&rest, "/");
		const size_t folder_len = name - names;

		if (is_directly_within && is_one_of(name, branch_folders))
			break;
		if (is_one_of(name, other_settings) ||
		    (is_one_of(name, own_settings) &&
		     (is_directly_within || has_head(view, entry->path, folder_len))) ||
		    (!rest && strcasecmp(name, "HEAD") == 0 &&
		     would_wake_settings(view, entry->path, folder_len)))
			return true;
		is_directly_within = strcasecmp(name, GIT_FOLDER) == 0;
		is_within_git |= is_directly_within;
	}
	/* A file of that name, or a link, leads Git elsewhere. */
	return (is_directly_within && entry->header.type != PARCEL_FOLDER) ||
	       (is_within_git && entry->header.type == PARCEL_SYMLINK);
}
