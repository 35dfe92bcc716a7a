#include "sandbox/workspace/guard.h"

#include "base/dir.h"

#define LINKS_MAX 40
#define TOOL_DEPTH_MAX 8

static bool is_autorun(const struct guard *guard, const char *path, bool is_dir)
{
	return guard_is_autorun(path_last_name(guard->root), path, is_dir);
}

static bool is_guarded_path(const struct guard *guard, const char *path, bool is_dir)
{
	scoped_heap char *lower = guard_fold_case(xstrdup(path));
	const struct item *guarded = index_find(&guard->guarded.paths, lower);

	return guarded && (guarded->entry.header.type != ARCHIVE_DIR || !is_dir);
}

static bool has(const void *context, const char *dir, const char *name, bool or_guest)
{
	const struct guard *guard = context;
	scoped_heap char *path = path_join(dir, name);
	const struct file *file = or_guest ? baseline_find(guard->baseline, path) : NULL;

	return (file && file->guest.type != ABSENT) || tree_has(guard->host, path);
}

static bool configures_git(const struct guard *guard, const struct file *file)
{
	const char *name = path_last_name(file->path);
	const enum archive_type type = file->guest.type;
	scoped_heap char *dir = path_parent(file->path);

	/* Only a new Git folder comes as files, and a file of that name leads Git elsewhere. */
	if (strcasecmp(name, GIT_DIR) == 0)
		return type != ARCHIVE_DIR || (file->base.type != ABSENT && !guard->is_export);
	/* Without its HEAD, a later sync would not know the folder for a Git folder. */
	if (strcmp(name, GIT_HEAD) == 0 && type == ABSENT)
		return has(guard, dir, "config", false) || has(guard, dir, "hooks", false);
	return guard_configures_git(&(struct guard_tree){ .has = has, .context = guard },
				    file->path, type);
}

static enum withhold_reason classify_path(const struct guard *guard, const char *path, bool is_dir)
{
	if (is_autorun(guard, path, is_dir))
		return WITHHELD_AUTORUN;
	return is_guarded_path(guard, path, is_dir) ? WITHHELD_GIT : WITHHELD_NONE;
}

static char *guest_link_target(const struct guard *guard, const struct file *file)
{
	struct blob blob;

	if (file->item)
		return xstrdup(file->item->entry.target);
	return blobs_find(guard->blobs, file->guest.hash, &blob) ? blob_read(blob, PATH_MAX) : NULL;
}

struct walk {
	const struct guard *guard;
	char *path; /* where the links have led so far */
	int links;
};

static bool follow(struct walk *walk, const char *target, bool is_guest_link);

static bool follow_from_link(struct walk *walk, const char *link, const char *target,
			     bool is_guest_link)
{
	char *dir = path_parent(link);

	free(walk->path);
	walk->path = dir;
	return target && ++walk->links <= LINKS_MAX && follow(walk, target, is_guest_link);
}

/* Either side's link may be the one that the host ends up with, so both must be harmless. */
static bool enter(struct walk *walk, const char *name, bool is_last)
{
	scoped_heap char *path = path_join(walk->path, name);
	const struct file *file = baseline_find(walk->guard->baseline, path);
	const bool has_guest_link = file && file->guest.type == ARCHIVE_SYMLINK &&
				    !versions_match(file->guest, file->base);
	scoped_heap char *host_target = tree_read_link(walk->guard->host, path);

	if (strcasecmp(name, GIT_DIR) == 0 || classify_path(walk->guard, path, !is_last))
		return false;
	if (host_target && !follow_from_link(walk, path, host_target, false))
		return false;
	if (has_guest_link) {
		scoped_heap char *guest_target = guest_link_target(walk->guard, file);

		return follow_from_link(walk, path, guest_target, true);
	}
	if (!host_target) {
		free(walk->path);
		walk->path = xstrdup(path);
	}
	return true;
}

/* A guest's link may go up only at its start, since what "a/.." means changes with "a". */
static bool follow(struct walk *walk, const char *target, bool is_guest_link)
{
	scoped_heap char *names = xstrdup(target);
	bool may_go_up = true;

	if (*target == '/')
		return false;
	for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
		if (!*name || strcmp(name, ".") == 0)
			continue;
		if (strcmp(name, "..") != 0) {
			may_go_up = !is_guest_link;
			if (!enter(walk, name, !rest || !*rest))
				return false;
			continue;
		}
		if (!may_go_up || strcmp(walk->path, walk->guard->top) == 0 ||
		    strcmp(walk->path, ARCHIVE_ROOT) == 0)
			return false;

		char *parent = path_parent(walk->path);
		free(walk->path);
		walk->path = parent;
	}
	return true;
}

static bool is_unsafe_link(const struct guard *guard, const struct file *link)
{
	scoped_heap char *target = guest_link_target(guard, link);
	struct walk walk = { .guard = guard };
	const bool is_harmless = follow_from_link(&walk, link->path, target, true);

	free(walk.path);
	return !is_harmless;
}

static enum withhold_reason classify(const struct guard *guard, const struct file *file)
{
	const struct version version = file->guest.type == ABSENT ? file->base : file->guest;
	const enum withhold_reason reason = classify_path(guard, file->path,
							  version.type == ARCHIVE_DIR);

	if (reason)
		return reason;
	if (guard->guarded.includes_root || configures_git(guard, file))
		return WITHHELD_GIT;
	if (file->guest.type == ARCHIVE_SYMLINK && is_unsafe_link(guard, file))
		return WITHHELD_LINK;
	return WITHHELD_NONE;
}

static bool has_changed(const struct file *file)
{
	/* A diverged file may yet get another base. */
	return !file->is_git_data &&
	       (file->is_diverged || !versions_match(file->guest, file->base));
}

static bool has_changes_within(const struct baseline *baseline, struct file *file)
{
	for (const struct file *at = file;
	     at < baseline_end(baseline) && path_is_within(at->path, file->path); at++) {
		if (has_changed(at))
			return true;
	}
	return false;
}

static void withhold_subtrees(const struct guard *guard)
{
	const struct baseline *baseline = guard->baseline;

	for (struct file *file = baseline_at(baseline, 1); file < baseline_end(baseline);) {
		const enum withhold_reason reason = has_changes_within(baseline, file) ?
							    classify(guard, file) :
							    WITHHELD_NONE;

		for (const struct file *end = reason ? baseline_past(baseline, file) : file + 1;
		     file < end; file++)
			file->withheld = has_changed(file) ? reason : WITHHELD_NONE;
	}
}

/* A file that has moved to a withheld path stays, or the folder would have no copy of it. */
static void withhold_moved(const struct baseline *baseline)
{
	const uint64_t empty = archive_hash("");
	scoped_buffer withheld = { 0 };

	for_each_file(file, baseline) {
		if (file->withheld && file->guest.type == ARCHIVE_FILE && file->guest.hash != empty)
			buffer_append(&withheld, &file->guest.hash, sizeof(file->guest.hash));
	}
	hashes_sort(&withheld);
	for_each_file(file, baseline) {
		if (!file->withheld && has_changed(file) && file->guest.type == ABSENT &&
		    file->base.type == ARCHIVE_FILE && hashes_include(&withheld, file->base.hash))
			file->withheld = WITHHELD_MOVED;
	}
}

/* @depth counts the levels below a folder of the baseline. */
static void guard_links_in(struct guard *guard, const char *dir, bool is_guarded, int depth)
{
	const char *name;
	const int parent = tree_find(guard->host, dir, &name);
	scoped_listing *listing = listing_open(parent, name);

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		const bool is_dir = entry->d_type == DT_DIR;

		if (entry->d_type == DT_REG ||
		    strspn(entry->d_name, ".") == strlen(entry->d_name) ||
		    (is_dir && !depth && *entry->d_name != '.'))
			continue;

		scoped_heap char *path = path_join(dir, entry->d_name);
		const bool runs = is_guarded || is_autorun(guard, path, is_dir);
		if (runs && !is_dir)
			guarded_paths_add(&guard->guarded, path);
		else if (is_dir && depth < TOOL_DEPTH_MAX &&
			 (runs || guard_is_tool_dir(entry->d_name)))
			guard_links_in(guard, path, runs, depth + 1);
	}
}

/* If the user's own .envrc is a link, what it leads to is run. */
static void guard_autorun_targets(struct guard *guard)
{
	for_each_file(file, guard->baseline) {
		if ((file->base.type == ARCHIVE_DIR || file->guest.type == ARCHIVE_DIR) &&
		    !git_dir_end(file->path))
			guard_links_in(guard, file->path, false, 0);
	}
}

void guard_close(struct guard *guard)
{
	free(guard->guarded.root);
	index_free(&guard->guarded.paths);
}

int guard_find_paths(struct guard *guard, struct err *e)
{
	struct index *guarded = &guard->guarded.paths;

	if (guard->guarded.root)
		return 0;
	guard->guarded.root = xasprintf("%s/", strcmp(guard->root, "/") == 0 ? "" : guard->root);
	if (guarded_paths_add_from_git(&guard->guarded, guard->host, guard->baseline, e) < 0)
		return -1;
	guard_autorun_targets(guard);
	if (guard->unsearched) {
		for_each_string(path, guard->unsearched)
			guarded_paths_add(&guard->guarded, path);
	}
	for_each_item(item, guarded)
		guard_fold_case((char *)item->entry.path);
	index_sort(guarded);
	/* A path that is both guarded and the parent of a guarded path counts as guarded. */
	index_drop_repeats(guarded, ARCHIVE_FILE);
	return 0;
}

/* Git is asked only once something has changed. */
int guard_withhold_changes(struct guard *guard, struct err *e)
{
	if (!has_changes_within(guard->baseline, baseline_at(guard->baseline, 0)))
		return 0;
	if (guard_find_paths(guard, e) < 0)
		return -1;
	withhold_subtrees(guard);
	withhold_moved(guard->baseline);
	return 0;
}

int guard_check_path(struct guard *guard, const char *path, enum archive_type type,
		     const char *target, struct err *e)
{
	const struct item item = { .entry = { .path = path, .target = target } };
	const struct file file = { .path = (char *)path, .guest.type = type, .item = &item };

	if (guard_find_paths(guard, e) < 0)
		return -1;
	return classify(guard, &file);
}
