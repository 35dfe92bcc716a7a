#include "fs/guarded_paths.h"

#include <string.h>

#include "base/file.h"
#include "fs/keeper.h"

#define LINKS_MAX 40
#define GUARDED_LIST_MAX (16 * MiB)
#define LIST_LASTS_NS (2 * NS_PER_S)
#define LIST_SHARE                                                                    \
	50 /* of the time, at most one part in this many is spent on finding the list \
	    */

static struct guarded {
	struct index paths;
	bool is_known;
	uint64_t until;
} lists[FS_MOUNTS_MAX];

void guard_close(void)
{
	for (struct guarded *list = lists; list < lists + FS_MOUNTS_MAX; list++) {
		index_free(&list->paths);
		*list = (struct guarded){ 0 };
	}
	guard_forget_verdicts();
}

bool is_guarded_mount(const struct mount *mount)
{
	return !mount->is_volume && !mount->is_file;
}

static void read_list(const struct mount *mount, struct guarded *list)
{
	scoped_buffer text = { 0 };
	scoped_fd file = -1;

	index_free(&list->paths);
	list->paths = (struct index){ 0 };
	list->is_known = keeper_ask(FS_ASK_GUARDED, mount, ".", -1, &file) &&
			 file_read_whole(file, GUARDED_LIST_MAX, &text) == 0;
	for (size_t at = 0; list->is_known && at < text.len;
	     at += strlen((char *)text.bytes + at) + 1) {
		const char *entry = (char *)text.bytes + at;

		if (*entry)
			index_add_path(&list->paths, entry + 1)->entry.header.type =
				*entry == FS_GUARDED_PARENT ? ARCHIVE_DIR : ARCHIVE_FILE;
	}
	index_sort(&list->paths);
	index_drop_repeats(&list->paths, ARCHIVE_FILE);
}

bool guarded_list_refresh(const struct mount *mount)
{
	struct guarded *list = &lists[mount_index(mount)];
	const uint64_t start = monotonic_ns();

	if (start >= list->until) {
		read_list(mount, list);

		const uint64_t now = monotonic_ns();
		list->until = now + max_u64(LIST_LASTS_NS, LIST_SHARE * (now - start));
	}
	return list->is_known;
}

void guarded_list_expire(const struct mount *mount)
{
	lists[mount_index(mount)].until = 0;
}

bool guarded_list_has(const struct mount *mount, const char *path, bool is_dir)
{
	const struct index *paths = &lists[mount_index(mount)].paths;
	scoped_heap char *lower = index_count(paths) ? guard_fold_case(xstrdup(path)) : NULL;
	const struct item *item = lower ? index_find(paths, lower) : NULL;

	return item && (item->entry.header.type != ARCHIVE_DIR || !is_dir);
}

/* Returns an O_PATH descriptor of what @path will have. */
static int find(const struct view *view, const char *path, struct stat *st)
{
	if (!view->added || !view->moved || !path_is_within(path, view->added))
		return host_find(view->mount, path, st);

	scoped_heap char *now = xasprintf("%s%s", view->moved, path + strlen(view->added));
	return host_find(view->mount, now, st);
}

bool view_has(const void *context, const char *dir, const char *name, bool or_guest)
{
	const struct view *view = context;
	scoped_heap char *path = path_join(dir, name);
	struct stat st;

	if (view->added && strcasecmp(path, view->added) == 0 && or_guest)
		return true;

	const bool is_added = view->added && strcmp(path, view->added) == 0;
	scoped_fd fd = is_added ? host_find(view->mount, path, &st) : find(view, path, &st);
	return fd >= 0;
}

static bool is_in_repository(const struct view *view, const char *path)
{
	scoped_heap char *dir = path_parent(path);

	return guard_is_repository(&(struct guard_tree){ .has = view_has, .context = view }, dir,
				   true);
}

bool guard_is_config_path(const struct mount *mount, const char *path)
{
	return is_guarded_mount(mount) && strcasecmp(path_last_name(path), "config") == 0 &&
	       is_in_repository(&(struct view){ .mount = mount }, path);
}

bool guard_is_config(const struct place *place)
{
	return guard_is_config_path(node_mount(place->dir), place->path);
}

/* For the last name of @path alone. A @type of 0 means its removal. */
static enum withhold_reason classify_name(const struct view *view, const char *path,
					  enum archive_type type, bool is_dir)
{
	if (guard_is_autorun(path_last_name(view->mount->title), path, is_dir))
		return WITHHELD_AUTORUN;
	/* A file of this name leads Git elsewhere. */
	if ((!view->skips_list && guarded_list_has(view->mount, path, is_dir)) ||
	    (!is_dir && strcasecmp(path_last_name(path), GIT_DIR) == 0) ||
	    guard_configures_git(&(struct guard_tree){ .has = view_has, .context = view }, path,
				 type))
		return WITHHELD_GIT;
	return WITHHELD_NONE;
}

bool view_is_hooks_dir(const struct view *view, const char *path)
{
	return strcmp(path_last_name(path), "hooks") == 0 && is_in_repository(view, path);
}

/* `git init` makes the folder for hooks, and examples in it that Git never runs. */
static bool is_made_by_init(const struct view *view, const char *path, enum archive_type type,
			    bool is_dir)
{
	if (is_dir)
		return !view->moved && view_is_hooks_dir(view, path);
	if (type == ARCHIVE_SYMLINK || !matches_any(path, PATTERNS("*/hooks/*.sample"), 0))
		return false;

	scoped_heap char *dir = path_parent(path);
	return view_is_hooks_dir(view, dir);
}

enum withhold_reason classify_path(const struct view *view, const char *path,
				   enum archive_type type, bool is_dir)
{
	scoped_heap char *part = xstrdup(path);
	/* An example's folder is one name further up. */
	size_t exempt = is_made_by_init(view, path, type, is_dir) ? 2 - is_dir : 0;
	enum withhold_reason reason = WITHHELD_NONE;

	for (char *end = strchr(part, '\0'); end && !reason; end = strrchr(part, '/')) {
		*end = '\0';
		if (exempt)
			exempt--;
		else
			reason = classify_name(view, part, type, is_dir);
		type = type ? ARCHIVE_DIR : type;
		is_dir = true;
	}
	return reason;
}

struct walk {
	const struct view *view;
	char *path; /* where the links have led so far */
	int links;
};

static bool follow(struct walk *walk, const char *link, const char *target, bool is_guests);

static bool enter(struct walk *walk, const char *name, bool is_last)
{
	scoped_heap char *path = path_join(walk->path, name);
	struct stat st;

	if (strcasecmp(name, GIT_DIR) == 0 ||
	    classify_name(walk->view, path, is_last ? ARCHIVE_FILE : ARCHIVE_DIR, !is_last))
		return false;

	scoped_fd fd = strlen(path) < PATH_MAX ? find(walk->view, path, &st) : -1;
	scoped_heap char *target = fd < 0 ? NULL : host_read_link(walk->view->mount, fd);
	if (target)
		return follow(walk, path, target, false);
	free(walk->path);
	walk->path = xstrdup(path);
	return true;
}

static void go_to_parent_of(struct walk *walk, const char *path)
{
	char *dir = path_parent(path);

	free(walk->path);
	walk->path = dir;
}

/* A guest's link may go up only at its start, since what "a/.." means changes with "a". */
static bool follow(struct walk *walk, const char *link, const char *target, bool is_guests)
{
	scoped_heap char *names = xstrdup(target);
	bool may_go_up = true;

	if (*target == '/' || ++walk->links > LINKS_MAX)
		return *target != '/'; /* a loop leads nowhere */
	go_to_parent_of(walk, link);
	for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
		if (!*name || strcmp(name, ".") == 0)
			continue;
		if (strcmp(name, "..") != 0) {
			may_go_up = !is_guests;
			if (strlen(name) <= NAME_MAX && !enter(walk, name, !rest || !*rest))
				return false;
		} else if (may_go_up && strcmp(walk->path, ARCHIVE_ROOT) != 0) {
			go_to_parent_of(walk, walk->path);
		} else {
			return false;
		}
	}
	return true;
}

bool is_harmless_link(const struct view *view, const char *path, const char *target)
{
	struct walk walk = { .view = view };
	const bool is_harmless = follow(&walk, path, target, true);

	free(walk.path);
	return is_harmless;
}

/* `git init` tries whether it can make a link, with one that leads nowhere. */
static bool is_probe_of_init(const struct view *view, const char *path, const char *target)
{
	return strcmp(target, "testing") == 0 &&
	       matches_any(path_last_name(path), PATTERNS("t??????"), 0) &&
	       is_in_repository(view, path);
}

enum withhold_reason classify_new(const struct view *view, const char *path, mode_t mode,
				  const char *target)
{
	const bool is_link = S_ISLNK(mode) && !(target && is_probe_of_init(view, path, target));
	const enum archive_type unless_link = S_ISDIR(mode) ? ARCHIVE_DIR : ARCHIVE_FILE;
	const enum archive_type type = is_link ? ARCHIVE_SYMLINK : unless_link;
	const enum withhold_reason reason = classify_path(view, path, type, S_ISDIR(mode));

	if (!reason && is_link && !(target && is_harmless_link(view, path, target)))
		return WITHHELD_LINK;
	return reason;
}
