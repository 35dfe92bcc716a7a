/* Keeps the guest from writing what the host's programs would run or follow. */
#include "fs/guard.h"

#include <string.h>

#include "fs/guarded_paths.h"
#include "fs/keeper.h"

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
	return guarded_list_refresh(mount) ? 0 : -EPERM;
}

static int check_node(const char *action, struct node *node, const struct stat *st)
{
	const struct mount *mount = node_mount(node);
	scoped_heap char *path = node_path(node);

	if (mount->is_read_only)
		return -EROFS;
	if (mount->is_file)
		return guarded_list_refresh(mount) ? 0 : -EPERM;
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
	return explain(action, mount, path, classify_path(&view, path, type, is_dir));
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
	guarded_list_expire(mount);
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
	       (view_has(view, dir, "config", false) || view_has(view, dir, "hooks", false));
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
		       classify_path(&view, place->path, 0, S_ISDIR(st->st_mode)));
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
	return guard_is_repository(&(struct guard_tree){ .has = view_has, .context = view }, path,
				   true);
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
	if (is_dir && view_is_hooks_dir(&names_before, path) && view_is_hooks_dir(after, to))
		return WITHHELD_NONE;

	const enum withhold_reason was = classify_path(&names_before, path, type, is_dir);
	const enum withhold_reason will = classify_path(&names_after, to, type, is_dir);
	if (was != will)
		return will ?: was;
	if (was)
		return guarded_list_has(mount, to, is_dir) ? WITHHELD_GIT : WITHHELD_NONE;

	const enum withhold_reason reason = classify_path(&(struct view){ .mount = mount }, path,
							  type, is_dir);
	if (reason)
		return reason;
	return classify_path(after, to, type, is_dir);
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

	if (is_repository(&before, after->moved) || view_is_hooks_dir(&before, after->moved) ||
	    strcasecmp(path_last_name(after->added), GIT_DIR) == 0)
		return WITHHELD_GIT;
	return classify_path(&before, after->moved, ARCHIVE_DIR, true);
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
	result = explain("write", mount, place->path, classify_path(&view, dir, ARCHIVE_DIR, true));
	if (result < 0)
		return result;
	return keeper_ask(FS_ASK_CONFIG_CHANGE, mount, place->path, content, NULL) ? 0 : -EPERM;
}
