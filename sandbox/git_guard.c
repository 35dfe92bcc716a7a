#include "sandbox/git_guard.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "sandbox/git_config.h"

#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* In a repository's own folder. "commondir" would take the others from elsewhere. */
#define SETTINGS NAMES("hooks", "config", "config.worktree", "commondir")
/* By these Git knows such a folder, whatever it is called. */
#define MARKS NAMES("HEAD", "objects", "refs")
/* These steer an unfinished rebase or cherry-pick, and can name programs. */
#define UNFINISHED NAMES("rebase-merge", "rebase-apply", "sequencer")
#define ORDERS NAMES("git-rebase-todo", "strategy", "strategy_opts", "opts")

struct guard {
	struct tree *host;
	const struct index *arrived;
	struct index named; /* by the host's settings, in lower case */
};

/* The folder in which an entry lies: the first @len bytes of @path, with their last '/'. */
struct place {
	const char *path;
	size_t len;
};

/* In any case, as the host's file system may have it. */
static bool is_one_of(const char *name, const char *const *names)
{
	while (*names && strcasecmp(name, *names) != 0)
		names++;
	return *names != NULL;
}

static char *to_lower_case(char *text)
{
	for (char *at = text; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

static const struct item *find_named(const struct guard *guard, const char *path)
{
	if (!index_count(&guard->named))
		return NULL;

	scoped_heap char *lower = to_lower_case(xstrdup(path));
	return index_find(&guard->named, lower);
}

/* Where the first GIT_FOLDER in @path ends, or NULL. */
static const char *past_git_folder(const char *path)
{
	for (const char *at = path; (at = strcasestr(at, GIT_FOLDER "/")); at++) {
		if (at == path || at[-1] == '/')
			return at + strlen(GIT_FOLDER "/");
	}
	return NULL;
}

static bool has(const struct guard *guard, struct place place, const char *name, bool or_guest)
{
	scoped_heap char *path = xasprintf("%.*s%s", (int)place.len, place.path, name);

	return (or_guest && index_find(guard->arrived, path)) || tree_has(guard->host, path);
}

static bool is_repository(const struct guard *guard, struct place place, bool or_guest)
{
	const size_t skip = place.len - min_u64(place.len, strlen(GIT_FOLDER "/"));
	const char *within = past_git_folder(place.path) ?: "";
	/* There a remote has a HEAD, and its branches may have any name. */
	const bool holds_branches = strncmp(within, "refs/", strlen("refs/")) == 0 ||
				    strncmp(within, "logs/", strlen("logs/")) == 0;

	if (past_git_folder(place.path + skip) == place.path + place.len &&
	    (!skip || place.path[skip - 1] == '/'))
		return true;
	return has(guard, place, "HEAD", or_guest) &&
	       (!holds_branches || has(guard, place, "commondir", or_guest) ||
		(has(guard, place, "objects", or_guest) && has(guard, place, "refs", or_guest)));
}

/* Or one run could bring the settings, and the next make them count. */
static bool would_wake_settings(const struct guard *guard, struct place place, const char *mark)
{
	bool has_settings = false;

	for (const char *const *name = SETTINGS; *name; name++)
		has_settings |= has(guard, place, *name, false);
	return has_settings && !has(guard, place, mark, false) &&
	       is_repository(guard, place, true) && !is_repository(guard, place, false);
}

static bool lies_in_one_of(struct place place, const char *const *names)
{
	scoped_heap char *folder = xasprintf("%.*s", (int)(place.len - (place.len > 0)),
					     place.path);
	const char *slash = strrchr(folder, '/');

	return slash && is_one_of(slash + 1, names);
}

static bool is_guarded(const struct guard *guard, const struct parcel_entry *entry)
{
	const char *slash = strrchr(entry->path, '/'), *name = slash ? slash + 1 : entry->path;
	const struct place place = { entry->path, name - entry->path };
	const struct item *named = find_named(guard, entry->path);
	const bool is_folder = entry->header.type == PARCEL_FOLDER;

	if (strcasecmp(name, ".gitconfig") == 0 ||
	    (named && (named->entry.header.type != PARCEL_FOLDER || !is_folder)))
		return true;
	/* A file of that name, or a link within, leads Git elsewhere. */
	if ((strcasecmp(name, GIT_FOLDER) == 0 && !is_folder) ||
	    (entry->header.type == PARCEL_SYMLINK && past_git_folder(entry->path)))
		return true;
	/* Removing these is harmless, and ends a rebase. */
	if (is_one_of(name, ORDERS) && lies_in_one_of(place, UNFINISHED))
		return index_find(guard->arrived, entry->path);
	/* Git in the guest cannot find the host's other work trees, and so prunes them. */
	if (is_folder && lies_in_one_of(place, NAMES("worktrees")) &&
	    past_git_folder(entry->path) && !index_find(guard->arrived, entry->path))
		return true;
	/* Without it, a later run would not know the folder's settings for what they are. */
	if (strcmp(name, "HEAD") == 0 && !index_find(guard->arrived, entry->path))
		return has(guard, place, "config", false) || has(guard, place, "hooks", false);
	if (is_one_of(name, SETTINGS))
		return is_repository(guard, place, true);
	return is_one_of(name, MARKS) && would_wake_settings(guard, place, name);
}

static void mark(const struct guard *guard, const struct index *index)
{
	const char *folder = NULL; /* the last one that is guarded */

	for (size_t i = 1; i < index_count(index); i++) {
		struct item *item = index_at(index, i);
		const bool is_within = folder && path_is_beneath(item->entry.path, folder);

		item->is_guarded = is_within || is_guarded(guard, &item->entry);
		if (item->is_guarded && !is_within)
			folder = item->entry.path;
	}
}

void git_guard(struct tree *host, struct index *sent, struct index *arrived)
{
	scoped_index named = { 0 };

	git_config_find_named(host, sent, arrived, &named);
	for (size_t i = 0; i < index_count(&named); i++)
		to_lower_case((char *)index_at(&named, i)->entry.path);
	index_sort(&named);
	/* What is both named and on the way to another is named. */
	index_drop_repeats(&named, PARCEL_FILE);

	const struct guard guard = { host, arrived, named };
	mark(&guard, sent);
	mark(&guard, arrived);
}
