#include "sandbox/mounts/guarded.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/dir.h"
#include "proto/file_server.h"
#include "sandbox/mounts/owner_process.h"
#include "sandbox/workspace/guard.h"

/* The guard looks into each folder of a baseline, so this one gets only those that matter. */
struct search {
	struct live_folder *folder;
	struct baseline dirs;
	struct buffer unsearched; /* paths, each with a NUL */
	size_t dir_count;
	struct guard_tree host;
	struct guard guard;
};

static bool host_has(const void *context, const char *dir, const char *name, bool or_guest)
{
	const struct search *search = context;
	scoped_heap char *path = path_join(dir, name);

	return tree_has(&search->folder->tree, path);
}

static void add_dir(struct search *search, const char *path)
{
	baseline_get(&search->dirs, path)->guest.type = ARCHIVE_DIR;
}

static void search_begin(struct search *search, struct live_folder *folder)
{
	*search = (struct search){
		.folder = folder,
		.host = { .has = host_has, .context = search },
		.guard = { .host = &folder->tree,
			   .root = folder->root,
			   .top = ARCHIVE_ROOT,
			   .baseline = &search->dirs,
			   .guarded.live_tree = &search->host },
	};
}

static void search_end(struct search *search)
{
	guard_close(&search->guard);
	baseline_free(&search->dirs);
	buffer_free(&search->unsearched);
}

static unsigned char type_of(DIR *listing, const struct dirent *entry)
{
	struct stat st;

	if (entry->d_type == DT_UNKNOWN &&
	    fstatat(listing_fd(listing), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		return IFTODT(st.st_mode);
	return entry->d_type;
}

static bool may_lead_to_programs(const char *dir_name, const char *name, unsigned char type)
{
	if (strcasecmp(name, GIT_DIR) == 0 || strcasecmp(name, GIT_HEAD) == 0)
		return true;
	if (type == DT_REG || (type == DT_DIR && *name != '.'))
		return false;
	return guard_is_tool_dir(name) || guard_is_autorun(dir_name, name, type == DT_DIR);
}

static bool can_search(int parent, const char *name)
{
	return faccessat(parent, name, X_OK, 0) == 0 || errno == ENOENT;
}

/* A folder that cannot be searched may hold a repository, so all of it is guarded. */
static int walk(struct search *search, int parent, const char *path, int depth, struct err *e)
{
	const char *name = path_last_name(path);
	const char *title = depth ? name : path_last_name(search->folder->root);
	scoped_listing *listing = listing_open(parent, name);
	bool matters = false, is_complete = depth < ARCHIVE_DEPTH_MAX && listing;

	if (!listing && errno == ENOENT)
		return 0;
	if (!listing || !can_search(parent, name)) {
		guarded_paths_note_unreadable(&search->guard.guarded, parent, name);
		is_complete = false;
	}
	if (++search->dir_count > ARCHIVE_ENTRIES_MAX)
		return fail(e, "it has over %d folders; leave some out with --exclude",
			    ARCHIVE_ENTRIES_MAX);
	for (const struct dirent *entry; is_complete && (errno = 0, entry = readdir(listing));) {
		const unsigned char type = type_of(listing, entry);

		matters |= may_lead_to_programs(title, entry->d_name, type);
		if (type != DT_DIR || strcmp(entry->d_name, ".") == 0 ||
		    strcmp(entry->d_name, "..") == 0)
			continue;
		if (strcasecmp(entry->d_name, GIT_DIR) == 0) {
			is_complete = can_search(listing_fd(listing), entry->d_name);
			guarded_paths_note_unreadable(&search->guard.guarded, listing_fd(listing),
						      entry->d_name);
			continue;
		}

		scoped_heap char *child = path_join(path, entry->d_name);
		if (!archive_excludes(search->folder->excludes, child) &&
		    walk(search, listing_fd(listing), child, depth + 1, e) < 0)
			return -1;
	}
	if (!is_complete || errno)
		strings_printf(&search->unsearched, "%s", path);
	if (matters)
		add_dir(search, path);
	return 0;
}

static int check_path(struct search *search, const char *path, enum archive_type type,
		      struct err *e)
{
	baseline_sort(&search->dirs);
	return guard_check_path(&search->guard, path, type, NULL, e);
}

static int check_single_file(struct search *search, struct err *e)
{
	add_dir(search, ARCHIVE_ROOT);

	const int reason = check_path(search, path_last_name(search->folder->mount.source),
				      ARCHIVE_FILE, e);
	if (reason > 0)
		return fail(e, "%s; mount it with ':ro'", guard_explain(reason));
	return reason;
}

static int list_guarded(void *context, struct buffer *list, struct err *e)
{
	struct live_folder *folder = context;
	scoped(search_end) struct search search;
	struct guarded_paths *guarded = &search.guard.guarded;

	search_begin(&search, folder);
	if (folder->mount.is_file)
		return check_single_file(&search, e);
	if (walk(&search, folder->tree.root, ARCHIVE_ROOT, 0, e) < 0)
		return -1;
	for_each_string(path, &search.unsearched) {
		if (strcmp(path, ARCHIVE_ROOT) == 0)
			return fail(
				e, "it or its .git cannot be searched for hooks; let Wick read it");
	}
	baseline_sort(&search.dirs);
	search.guard.unsearched = &search.unsearched;
	if (guard_find_paths(&search.guard, e) < 0)
		return -1;
	if (guarded->has_unreadable)
		return fail(e, "a file or folder of yours in it is unreadable, and may name hooks; "
			       "run 'chmod -R u+rX' on it");
	if (guarded->includes_root)
		return fail(e, "Git takes hooks or settings from all of it; mount it with ':ro'");
	for_each_item(item, &guarded->paths) {
		const bool is_parent = item->entry.header.type == ARCHIVE_DIR;

		if (*item->entry.path)
			strings_printf(list, "%c%s",
				       is_parent ? FS_GUARDED_PARENT : FS_GUARDED_PATH,
				       item->entry.path);
	}
	return 0;
}

int guarded_list(struct live_folder *folder, struct buffer *list, struct err *e)
{
	return owner_process_run(list_guarded, folder, list, e);
}

struct new_repository {
	struct live_folder *folder;
	const char *path;
};

static int check_new_repository(void *context, struct buffer *unused, struct err *e)
{
	const struct new_repository *new = context;
	scoped(search_end) struct search search;
	scoped_heap char *work_tree = path_parent(new->path),
			 *dot_git = path_join(work_tree, GIT_DIR);

	search_begin(&search, new->folder);
	add_dir(&search, work_tree);
	add_dir(&search, dot_git);

	const int reason = check_path(&search, dot_git, ARCHIVE_DIR, e);
	if (reason > 0)
		return fail(e,
			    "your Git's settings would have it run files that are in that folder "
			    "already; run 'git init' on the host");
	return reason;
}

int guarded_check_new_repository(struct live_folder *folder, const char *path, struct err *e)
{
	struct new_repository new = { .folder = folder, .path = path };
	scoped_buffer unused = { 0 };

	return owner_process_run(check_new_repository, &new, &unused, e);
}
