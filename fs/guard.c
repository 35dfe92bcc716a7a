/* Keeps the guest from writing what the host's programs would run or follow. */
#include "fs/guard.h"

#include <string.h>

#include "base/file.h"
#include "fs/keeper.h"
#include "proto/guard_rules.h"

#define LINKS_MAX 40
#define GUARDED_LIST_MAX (16 * MiB)
#define LIST_LASTS_NS (2 * NS_PER_S)
#define LIST_SHARE                                                                    \
	50 /* of the time, at most one part in this many is spent on finding the list \
	    */

/* The paths that only Git's settings, or a link, give away. */
static struct guarded {
	struct index paths;
	bool is_known;
	uint64_t until;
} lists[FS_MOUNTS_MAX];

/* A live folder, as it will be after a change. */
struct view {
	const struct mount *mount;
	const char *added; /* the path that the change makes; or NULL */
	const char *moved; /* where that is now, if the change is a rename; or NULL */
	bool skips_list;   /* so only the names count */
};

void guard_close(void)
{
	for (struct guarded *list = lists; list < lists + FS_MOUNTS_MAX; list++) {
		index_free(&list->paths);
		*list = (struct guarded){ 0 };
	}
	guard_forget_verdicts();
}

static bool is_guarded_mount(const struct mount *mount)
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

/* Returns whether anything may be written. The keeper has said why not. */
static bool refresh_list(const struct mount *mount)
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

static bool is_listed(const struct mount *mount, const char *path, bool is_dir)
{
	const struct index *paths = &lists[mount_index(mount)].paths;
	scoped_heap char *lower = index_count(paths) ? guard_fold_case(xstrdup(path)) : NULL;
	const struct item *item = lower ? index_find(paths, lower) : NULL;

	return item && (item->entry.header.type != ARCHIVE_DIR || !is_dir);
}

/* Returns an O_PATH descriptor of what @path will have. */
static int find(const struct view *view, const char *path, struct stat *st)
{
	if (!view->moved || !path_is_within(path, view->added))
		return host_find(view->mount, path, st);

	scoped_heap char *now = xasprintf("%s%s", view->moved, path + strlen(view->added));
	return host_find(view->mount, now, st);
}

static bool has(const void *context, const char *dir, const char *name, bool or_guest)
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

	return guard_is_repository(&(struct guard_tree){ .has = has, .context = view }, dir, true);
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
	if ((!view->skips_list && is_listed(view->mount, path, is_dir)) ||
	    (!is_dir && strcasecmp(path_last_name(path), GIT_DIR) == 0) ||
	    guard_configures_git(&(struct guard_tree){ .has = has, .context = view }, path, type))
		return WITHHELD_GIT;
	return WITHHELD_NONE;
}

static bool is_hooks_dir(const struct view *view, const char *path)
{
	return strcmp(path_last_name(path), "hooks") == 0 && is_in_repository(view, path);
}

/* `git init` makes the folder for hooks, and examples in it that Git never runs. */
static bool is_made_by_init(const struct view *view, const char *path, enum archive_type type,
			    bool is_dir)
{
	if (is_dir)
		return !view->moved && is_hooks_dir(view, path);
	if (type == ARCHIVE_SYMLINK || !matches_any(path, PATTERNS("*/hooks/*.sample"), 0))
		return false;

	scoped_heap char *dir = path_parent(path);
	return is_hooks_dir(view, dir);
}

static enum withhold_reason classify(const struct view *view, const char *path,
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

static bool is_harmless_link(const struct view *view, const char *path, const char *target)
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

static enum withhold_reason classify_new(const struct view *view, const char *path, mode_t mode,
					 const char *target)
{
	const bool is_link = S_ISLNK(mode) && !(target && is_probe_of_init(view, path, target));
	const enum archive_type unless_link = S_ISDIR(mode) ? ARCHIVE_DIR : ARCHIVE_FILE;
	const enum archive_type type = is_link ? ARCHIVE_SYMLINK : unless_link;
	const enum withhold_reason reason = classify(view, path, type, S_ISDIR(mode));

	if (!reason && is_link && !(target && is_harmless_link(view, path, target)))
		return WITHHELD_LINK;
	return reason;
}

static int explain(const char *action, const struct mount *mount, const char *path,
		   enum withhold_reason reason)
{
	if (!reason)
		return 0;

	const char *advice = "make that change on the host";
	if (reason == WITHHELD_LINK)
		advice = "use a relative link within it, or a volume";

	scoped_heap char *why = xasprintf("%s; %s", guard_explain(reason), advice);
	return refuse(EPERM, action, mount, path, why);
}

/* What every change needs. */
static int check_path(const char *action, const struct mount *mount, const char *path)
{
	if (guard_excludes(mount, path))
		return refuse(EPERM, action, mount, path, "--exclude keeps it out of the sandbox");
	return refresh_list(mount) ? 0 : -EPERM;
}

static int check_node(const char *action, struct node *node, const struct stat *st)
{
	const struct mount *mount = node_mount(node);
	scoped_heap char *path = node_path(node);

	if (mount->is_read_only)
		return -EROFS;
	if (mount->is_file)
		return refresh_list(mount) ? 0 : -EPERM;
	if (!is_guarded_mount(mount) || node_is_top(node))
		return 0;
	/* A file without a name here may have one elsewhere. */
	if (!path)
		return node->may_write || !st->st_nlink ? 0 : -EPERM;

	const int result = check_path(action, mount, path);
	if (result < 0)
		return result;

	const struct view view = { .mount = mount };
	const bool is_dir = node->type == DT_DIR;
	const enum archive_type type = is_dir ? ARCHIVE_DIR : ARCHIVE_FILE;
	return explain(action, mount, path, classify(&view, path, type, is_dir));
}

int guard_check_write(struct node *node, const struct stat *st)
{
	scoped_heap char *path = node_path(node);
	const int result = check_node("write", node, st);

	if (result == 0 && path && !node_is_top(node))
		guard_note_own(node, path);
	return result;
}

/* `git init` changes its config's mode, to see whether modes are kept. */
int guard_check_metadata(struct node *node, const struct stat *st)
{
	scoped_heap char *path = node->may_write ? NULL : node_path(node);

	if (node->may_write || (path && guard_is_config_path(node_mount(node), path)))
		return 0;
	return check_node("change", node, st);
}

/* Git's global settings may name paths in any repository, so a new one outdates the list. */
static int check_new_repository(const struct mount *mount, const char *path, mode_t mode)
{
	if (!S_ISDIR(mode) || strcasecmp(path_last_name(path), GIT_DIR) != 0)
		return 0;
	lists[mount_index(mount)].until = 0;
	return keeper_ask(FS_ASK_NEW_REPOSITORY, mount, path, -1, NULL) ? 0 : -EPERM;
}

int guard_check_creation(const struct place *place, mode_t mode, const char *target)
{
	const struct mount *mount = node_mount(place->dir);
	const struct view view = { .mount = mount, .added = place->path };

	if (mount->is_volume)
		return 0;
	if (S_ISCHR(mode) || S_ISBLK(mode))
		return refuse(EPERM, "create", mount, place->path,
			      "a live folder takes no devices; use a volume");

	int result = check_path("create", mount, place->path);
	if (result < 0)
		return result;
	result = explain("create", mount, place->path,
			 classify_new(&view, place->path, mode, target));
	if (result < 0)
		return result;
	return check_new_repository(mount, place->path, mode);
}

/* The new name could be written, and would outlast the host's removal of the old one. */
int guard_check_hard_link(struct node *node, int fd, const struct stat *st)
{
	const struct mount *mount = node_mount(node);

	if (!mount->is_volume && (st->st_mode & (S_ISUID | S_ISGID)))
		return refuse(EPERM, "link to", mount, node->name, "it is set-uid or set-gid");

	/* The guest may see a credentials file now, but not what the host writes to it later. */
	scoped_heap char *path = node_path(node);
	if (path && guard_hides_name(mount, path, false))
		return refuse(EPERM, "link to", mount, path,
			      "it usually holds credentials; copy it");

	const int result = guard_check_read(node, fd, st);
	if (result < 0)
		return result;
	return check_node("link to", node, st);
}

/* Without its HEAD, a Git folder of another name would no longer be known as one. */
static bool unmasks_repository(const struct view *view, const char *path)
{
	if (strcasecmp(path_last_name(path), GIT_HEAD) != 0)
		return false;

	scoped_heap char *dir = path_parent(path);
	return strcasecmp(path_last_name(dir), GIT_DIR) != 0 &&
	       (has(view, dir, "config", false) || has(view, dir, "hooks", false));
}

int guard_check_replacement(const struct place *place, const struct stat *st)
{
	const struct mount *mount = node_mount(place->dir);
	const struct view view = { .mount = mount };

	if (mount->is_volume)
		return 0;

	const int result = check_path("remove", mount, place->path);
	if (result < 0)
		return result;
	return explain("remove", mount, place->path,
		       classify(&view, place->path, 0, S_ISDIR(st->st_mode)));
}

int guard_check_removal(const struct place *place, const struct stat *st)
{
	const struct mount *mount = node_mount(place->dir);

	if (!mount->is_volume && unmasks_repository(&(struct view){ .mount = mount }, place->path))
		return explain("remove", mount, place->path, WITHHELD_GIT);
	return guard_check_replacement(place, st);
}

static bool is_repository(const struct view *view, const char *path)
{
	return guard_is_repository(&(struct guard_tree){ .has = has, .context = view }, path, true);
}

/*
 * What its name guards is the host's own, and may move along with its folder if it stays guarded
 * for the same reason. A Git folder moves only with its work tree, to which its settings refer.
 */
static enum withhold_reason classify_moved(const struct view *after, const char *path,
					   const char *to, bool is_dir)
{
	const struct mount *mount = after->mount;
	const struct view names_before = { .mount = mount, .skips_list = true };
	const enum archive_type type = is_dir ? ARCHIVE_DIR : ARCHIVE_FILE;
	struct view names_after = *after;

	names_after.skips_list = true;
	if (is_dir && strcasecmp(path_last_name(path), GIT_DIR) != 0 &&
	    is_repository(&names_before, path))
		return WITHHELD_GIT;
	if (is_dir && is_hooks_dir(&names_before, path) && is_hooks_dir(after, to))
		return WITHHELD_NONE;

	const enum withhold_reason was = classify(&names_before, path, type, is_dir);
	const enum withhold_reason will = classify(&names_after, to, type, is_dir);
	if (was != will)
		return will ?: was;
	if (was)
		return is_listed(mount, to, is_dir) ? WITHHELD_GIT : WITHHELD_NONE;

	const enum withhold_reason reason = classify(&(struct view){ .mount = mount }, path, type,
						     is_dir);
	if (reason)
		return reason;
	return classify(after, to, type, is_dir);
}

/* A repository's settings may name a script above its work tree, by a relative path. */
static bool stays_in_its_parent(const struct view *after)
{
	scoped_heap char *old = path_parent(after->moved), *new = path_parent(after->added);

	return strcmp(old, new) == 0;
}

/* An absolute link means the same anywhere. */
static int check_moved(void *context, const char *path, int fd, const struct stat *st)
{
	const struct view *after = context;
	const struct mount *mount = after->mount;
	scoped_heap char *to = xasprintf("%s%s", after->added, path + strlen(after->moved));
	scoped_heap char *target = S_ISLNK(st->st_mode) ? host_read_link(mount, fd) : NULL;
	enum withhold_reason reason = classify_moved(after, path, to, S_ISDIR(st->st_mode));

	if (!reason && strcasecmp(path_last_name(path), GIT_DIR) == 0 &&
	    !stays_in_its_parent(after))
		reason = WITHHELD_GIT;
	if (!reason && S_ISLNK(st->st_mode) && git_dir_end(to) && !git_dir_end(path))
		reason = WITHHELD_GIT;
	if (!reason && target && *target != '/' && !is_harmless_link(after, to, target))
		reason = WITHHELD_LINK;
	if (reason)
		return explain("move", mount, path, reason);

	const int result = guard_check_stays_hidden(mount, path, to, fd, st);
	if (result < 0)
		return result;
	return check_new_repository(mount, to, st->st_mode);
}

static enum withhold_reason classify_moved_dir(const struct view *after)
{
	const struct view before = { .mount = after->mount };

	if (is_repository(&before, after->moved) || is_hooks_dir(&before, after->moved) ||
	    strcasecmp(path_last_name(after->added), GIT_DIR) == 0)
		return WITHHELD_GIT;
	return classify(&before, after->moved, ARCHIVE_DIR, true);
}

int guard_check_rename(const struct place *from, int fd, const struct stat *st,
		       const struct place *to)
{
	const struct mount *mount = node_mount(from->dir);
	const struct view after = { .mount = mount, .added = to->path, .moved = from->path };

	if (mount->is_volume)
		return 0;

	scoped_heap char *target = S_ISLNK(st->st_mode) ? host_read_link(mount, fd) : NULL;
	int result = guard_check_removal(from, st);
	if (result < 0)
		return result;
	result = check_path("create", mount, to->path);
	if (result < 0)
		return result;
	result = explain("create", mount, to->path,
			 classify_new(&after, to->path, st->st_mode, target));
	if (result < 0)
		return result;
	if (!S_ISDIR(st->st_mode))
		return guard_check_stays_hidden(mount, from->path, to->path, fd, st);
	result = explain("move", mount, from->path, classify_moved_dir(&after));
	if (result < 0)
		return result;
	return host_walk(mount, from->path, check_moved, (void *)&after);
}

int guard_change_config(const struct place *place, int content)
{
	const struct mount *mount = node_mount(place->dir);
	const struct view view = { .mount = mount };
	int result = check_path("write", mount, place->path);
	scoped_heap char *dir = path_parent(place->path);

	if (result < 0)
		return result;
	result = explain("write", mount, place->path, classify(&view, dir, ARCHIVE_DIR, true));
	if (result < 0)
		return result;
	return keeper_ask(FS_ASK_CONFIG_CHANGE, mount, place->path, content, NULL) ? 0 : -EPERM;
}
