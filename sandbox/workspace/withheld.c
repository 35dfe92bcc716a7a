#include "sandbox/workspace/withheld.h"

#include <fcntl.h>

#include "base/fd.h"
#include "sandbox/workspace/git/repository.h"

#define APPLIED SPECIAL /* the type of an entry that cancels a path's earlier entries */
#define IS_WITHHELD 1	/* a flag of a path that the user has named */

/* In a Git folder, only hooks are listed one by one. */
static size_t listed_length(const char *path)
{
	const char *within = git_dir_end(path);

	if (!within || !*within || path_is_beneath(within, "/hooks"))
		return strlen(path);
	return strchrnul(within + 1, '/') - path;
}

int withheld_save(struct journal *journal, const struct file *file, struct blob blob,
		  struct changes *changes)
{
	const struct version version = file->guest.type == ABSENT ? file->base : file->guest;
	scoped_heap char *name = xasprintf("%.*s", (int)listed_length(file->path), file->path);
	const bool is_dir = version.type == ARCHIVE_DIR || strcmp(name, file->path) != 0;

	if (journal_add_blob(journal, file->path, file->guest, blob) < 0)
		return -1;
	/* A listed folder stands for all that it holds. */
	if (!changes_end_with_dir_of(changes, CHANGE_WITHHELD, file->path))
		changes_add(changes, CHANGE_WITHHELD, name, is_dir, guard_explain(file->withheld));
	return 0;
}

static bool is_offered(const struct preview *preview)
{
	const struct version version = preview->version,
			     now = version_at(preview->host, preview->path);

	return version.type != APPLIED && !versions_match(now, version) &&
	       !(version.type == ARCHIVE_DIR && now.type == ARCHIVE_DIR);
}

/* A folder of the host's, and its journals. */
struct dir {
	const char *root;
	int fd, journals;
};

/* Calls @show for the newest entry of each path, unless the host has that version. */
static int show_all(const struct dir *dir, preview_fn *show, void *context, struct err *e)
{
	scoped_tree host = TREE_INIT(dir->fd, -1, -1);
	json_auto_t *seen = json_object();
	scoped_buffer names = { 0 };

	journals_list(dir->journals, JOURNAL_WITHHELD, &names);
	for_each_string(name, &names) {
		scoped_journal_entries entries = JOURNAL_ENTRIES_INIT;

		if (journal_read(&entries, dir->journals, name, true, e) < 0)
			return -1;
		for_each_item(item, &entries.before) {
			const struct preview preview = { .kind = CHANGE_WITHHELD,
							 .root = dir->root,
							 .path = item->entry.path,
							 .host = &host,
							 .version = version_of(item),
							 .blob = blob_of_item(item, entries.fd) };

			if (json_object_get(seen, preview.path))
				continue;
			json_object_set_nocheck(seen, preview.path, json_true());
			if (is_offered(&preview) && show(context, &preview, e) < 0)
				return -1;
		}
	}
	return 0;
}

int withheld_show(const char *root, preview_fn *show, void *context, struct err *e)
{
	scoped_fd fd = open(root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return 0;

	scoped_fd journals = journals_open(root, false, e);
	if (journals < 0)
		return e->errnum == ENOENT ? 0 : -1;
	return show_all(&(struct dir){ .root = root, .fd = fd, .journals = journals }, show,
			context, e);
}

/* A file is applied only by the name that it was listed under, and never with all around it. */
bool withheld_is_named(const struct index *paths, const char *root, const char *path)
{
	const struct item *named = paths_find_nearest(paths, root, path);
	const char *within_git = named ? git_dir_end(named->entry.path) : NULL;

	return named && (named->flags == IS_WITHHELD || (within_git && *within_git));
}

struct applier {
	const struct index *paths;
	struct changes *changes;
	struct tree host;
	struct journal written, applied;
	struct index removed;
};

static void applier_close(struct applier *applier)
{
	tree_close(&applier->host);
	journal_close(&applier->written);
	journal_close(&applier->applied);
	index_free(&applier->removed);
}

static int mark_if_named(void *context, const struct preview *preview, struct err *e)
{
	const struct applier *applier = context;
	scoped_heap char *absolute = path_join(preview->root, preview->path);
	struct item *named = index_find(applier->paths, absolute);

	if (named)
		named->flags = IS_WITHHELD;
	return 0;
}

static int choose_removal(void *context, const struct preview *preview, struct err *e)
{
	struct applier *applier = context;

	if (!withheld_is_named(applier->paths, preview->root, preview->path))
		return 0;

	const enum archive_type old = version_at(&applier->host, preview->path).type;
	const enum archive_type next = preview->version.type;
	if (old != ABSENT && (next == ABSENT || (old == ARCHIVE_DIR) != (next == ARCHIVE_DIR)))
		index_add_path(&applier->removed, preview->path)->entry.header.type = old;
	return 0;
}

/* A folder that has other files of the user's stays. */
static int remove_chosen(struct applier *applier, struct err *e)
{
	struct index *removed = &applier->removed;

	index_sort(removed);
	for (size_t i = index_count(removed); i--;) {
		const char *path = index_at(removed, i)->entry.path;

		if (journal_back_up(&applier->written, &applier->host, path, NO_VERSION) < 0)
			return fail_errno(e, "keep %s in a journal", path);
	}
	if (journal_sync(&applier->written) < 0)
		return fail_errno(e, "sync the journal");
	for (size_t i = index_count(removed); i--;) {
		const struct archive_entry *old = &index_at(removed, i)->entry;
		const bool is_dir = old->header.type == ARCHIVE_DIR;

		if (tree_remove(&applier->host, old->path, is_dir) == 0)
			changes_add(applier->changes, CHANGE_DELETED, old->path, is_dir, NULL);
		else if (errno != ENOTEMPTY)
			return fail_errno(e, "delete %s", old->path);
	}
	return 0;
}

static bool is_to_be_written(const struct applier *applier, const struct preview *preview)
{
	return preview->version.type != ABSENT &&
	       withheld_is_named(applier->paths, preview->root, preview->path);
}

static int back_up_file(void *context, const struct preview *preview, struct err *e)
{
	struct applier *applier = context;

	if (is_to_be_written(applier, preview) &&
	    journal_back_up(&applier->written, &applier->host, preview->path, preview->version) < 0)
		return fail_errno(e, "keep %s in a journal", preview->path);
	return 0;
}

static int write_file(void *context, const struct preview *preview, struct err *e)
{
	struct applier *applier = context;
	const char *path = preview->path;
	const bool exists = tree_has(&applier->host, path);

	if (!is_to_be_written(applier, preview))
		return 0;
	if (blob_write(preview->blob, preview->version, &applier->host, path) < 0)
		return fail_errno(e, "write %s", path);
	changes_add(applier->changes, exists ? CHANGE_MODIFIED : CHANGE_ADDED, path,
		    preview->version.type == ARCHIVE_DIR, NULL);
	return 0;
}

static int apply(struct applier *applier, const struct dir *dir, struct err *e)
{
	const size_t first_change = changes_count(applier->changes);

	if (show_all(dir, mark_if_named, applier, e) < 0 ||
	    show_all(dir, choose_removal, applier, e) < 0 || remove_chosen(applier, e) < 0 ||
	    show_all(dir, back_up_file, applier, e) < 0)
		return -1;
	if (journal_sync(&applier->written) < 0)
		return fail_errno(e, "sync the journal");
	if (show_all(dir, write_file, applier, e) < 0 || tree_apply_modes(&applier->host, e) < 0)
		return -1;
	if (applier->written.fd >= 0 && syncfs(dir->fd) < 0)
		return fail_errno(e, "sync %s", dir->root);
	journal_finish(&applier->written);
	/* Without this, a file would be offered again once the user has edited it. */
	for (size_t i = first_change; i < changes_count(applier->changes); i++)
		(void)!journal_add_marker(&applier->applied, APPLIED,
					  changes_at(applier->changes, i)->path, "");
	journal_finish(&applier->applied);
	return 0;
}

int withheld_apply(const char *root, const struct index *paths, struct changes *changes,
		   struct err *e)
{
	scoped_fd fd = open(root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), lock = -1;

	if (fd < 0)
		return 0;

	scoped_fd journals = journals_open_locked(root, &lock, e);
	if (journals < 0)
		return e->errnum == ENOENT ? 0 : -1;

	scoped(applier_close) struct applier applier = {
		.paths = paths,
		.changes = changes,
		.host = merge_tree(fd),
		.written = JOURNAL_INIT(journals, JOURNAL_WRITE),
		.applied = JOURNAL_INIT(journals, JOURNAL_WITHHELD),
	};
	return apply(&applier, &(struct dir){ .root = root, .fd = fd, .journals = journals }, e);
}
