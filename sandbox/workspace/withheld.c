#include "sandbox/workspace/withheld.h"

#include "base/channel.h"
#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/command.h"

#define TAKEN SPECIAL /* the type of a step that ends a path's earlier ones */

/* In a repository's folder, only hooks are named one by one. */
static size_t length_of_name(const char *path)
{
	const char *within = git_dir_end(path);

	if (!within || !*within || path_is_beneath(within, "/hooks"))
		return strlen(path);
	return strchrnul(within + 1, '/') - path;
}

/* A folder stands for all that it holds. */
static void list(const struct file *file, struct changes *changes)
{
	const struct version version = file->guest.type == ABSENT ? file->base : file->guest;
	scoped_heap char *name = xasprintf("%.*s", (int)length_of_name(file->path), file->path);

	if (changes_end_with_dir_of(changes, CHANGE_WITHHELD, file->path))
		return;
	changes_add(changes, CHANGE_WITHHELD, name,
		    version.type == ARCHIVE_DIR || strcmp(name, file->path) != 0, NULL)
		->note = hold_reason(file->hold);
}

int held_keep(struct journal *journal, const struct file *file, struct blob blob,
	      struct changes *changes)
{
	struct archive_entry entry;
	char target[PATH_MAX];

	if (blob_to_entry(blob, file->guest, file->path, &entry, target) < 0 ||
	    journal_add(journal, &entry, blob.fd, NO_VERSION) < 0)
		return -1;
	list(file, changes);
	return 0;
}

struct showing {
	struct tree host;
	json_t *seen;
	preview_fn *show;
	void *context;
};

static int show_step(struct showing *showing, const struct item *step, int fd, struct err *e)
{
	const char *path = step->entry.path;
	const struct version version = version_of(step);

	if (json_object_get(showing->seen, path))
		return 0;
	json_object_set_nocheck(showing->seen, path, json_true());

	const struct version hosts = version_at(&showing->host, path);
	if (version.type == TAKEN || versions_match(hosts, version) ||
	    (version.type == ARCHIVE_DIR && hosts.type == ARCHIVE_DIR))
		return 0;

	const struct preview preview = { .kind = CHANGE_WITHHELD,
					 .path = path,
					 .version = version,
					 .blob = blob_of_item(step, fd) };
	return showing->show(showing->context, &preview, e);
}

static int show_journal(struct showing *showing, int journals, const char *name, struct err *e)
{
	scoped_journal_steps steps = JOURNAL_STEPS_INIT;

	if (journal_read(&steps, journals, name, true, e) < 0)
		return -1;
	for (size_t i = 0; i < index_count(&steps.olds); i++) {
		if (show_step(showing, index_at(&steps.olds, i), steps.fd, e) < 0)
			return -1;
	}
	return 0;
}

static int show_all(int dir, int journals, preview_fn *show, void *context, struct err *e)
{
	struct showing showing = { .host = TREE_INIT(dir, -1, -1),
				   .seen = json_object(),
				   .show = show,
				   .context = context };
	scoped_buffer names = { 0 };
	int result = 0;

	journals_list(journals, JOURNAL_HELD, &names);

	struct message rest = { .bytes = names.bytes, .len = names.len };
	for (const char *name; names.len && result == 0 && (name = message_take_text(&rest));)
		result = show_journal(&showing, journals, name, e);
	tree_close(&showing.host);
	json_decref(showing.seen);
	return result;
}

int held_show(int dir, const char *path, preview_fn *show, void *context, struct err *e)
{
	scoped_fd journals = journals_open(path, false, e);

	if (journals < 0)
		return e->errnum == ENOENT ? 0 : -1;
	return show_all(dir, journals, show, context, e);
}

struct taking {
	struct tree host;
	struct journal written, taken;
	bool (*wants)(void *context, const char *path);
	void *context;
	struct changes *changes;
	struct index removed;
};

static void taking_close(struct taking *taking)
{
	tree_close(&taking->host);
	journal_close(&taking->written);
	journal_close(&taking->taken);
	index_free(&taking->removed);
}

static int choose_removal(void *context, const struct preview *preview, struct err *e)
{
	struct taking *taking = context;

	if (!taking->wants(taking->context, preview->path))
		return 0;

	const enum archive_type old = version_at(&taking->host, preview->path).type,
				next = preview->version.type;
	if (old != ABSENT && (next == ABSENT || (old == ARCHIVE_DIR) != (next == ARCHIVE_DIR)))
		index_add_path(&taking->removed, preview->path)->entry.header.type = old;
	return 0;
}

/* A folder that has other files of the user's stays. */
static int remove_chosen(struct taking *taking, struct err *e)
{
	const struct index *removed = &taking->removed;

	index_sort(&taking->removed);
	for (size_t i = index_count(removed); i--;) {
		const char *path = index_at(removed, i)->entry.path;

		if (journal_note(&taking->written, &taking->host, path, NO_VERSION) < 0)
			return fail_errno(e, "keep %s in a journal", path);
	}
	if (journal_sync(&taking->written) < 0)
		return fail_errno(e, "sync the journal");
	for (size_t i = index_count(removed); i--;) {
		const struct archive_entry *old = &index_at(removed, i)->entry;
		const bool is_dir = old->header.type == ARCHIVE_DIR;

		if (tree_remove(&taking->host, old->path, is_dir) == 0)
			changes_add(taking->changes, CHANGE_DELETED, old->path, is_dir, NULL);
		else if (errno != ENOTEMPTY)
			return fail_errno(e, "delete %s", old->path);
	}
	return 0;
}

static bool is_to_be_written(struct taking *taking, const struct preview *preview)
{
	return preview->version.type != ABSENT && taking->wants(taking->context, preview->path);
}

static int note(void *context, const struct preview *preview, struct err *e)
{
	struct taking *taking = context;

	if (is_to_be_written(taking, preview) &&
	    journal_note(&taking->written, &taking->host, preview->path, preview->version) < 0)
		return fail_errno(e, "keep %s in a journal", preview->path);
	return 0;
}

static int take(void *context, const struct preview *preview, struct err *e)
{
	struct taking *taking = context;
	const char *path = preview->path;
	const enum change_kind kind = tree_has(&taking->host, path) ? CHANGE_MODIFIED :
								      CHANGE_ADDED;
	struct archive_entry entry;
	char target[PATH_MAX];

	if (!is_to_be_written(taking, preview))
		return 0;
	if (blob_to_entry(preview->blob, preview->version, path, &entry, target) < 0 ||
	    tree_put(&taking->host, &entry, preview->blob.fd) < 0)
		return fail_errno(e, "write %s", path);
	changes_add(taking->changes, kind, path, preview->version.type == ARCHIVE_DIR, NULL);
	return 0;
}

/* Or it would be offered again once the user has edited it. */
static void mark_taken(struct taking *taking, size_t first_change)
{
	for (size_t i = first_change; i < changes_count(taking->changes); i++) {
		const char *path = changes_at(taking->changes, i)->path;

		(void)!journal_add(&taking->taken,
				   &(struct archive_entry){ .header = { .type = TAKEN },
							    .path = path,
							    .target = "" },
				   -1, NO_VERSION);
	}
	journal_finish(&taking->taken);
}

int held_take(int dir, const char *path, bool (*wants)(void *context, const char *path),
	      void *context, struct changes *changes, struct err *e)
{
	const size_t first_change = changes_count(changes);
	scoped_fd lock = store_lock(path, e);
	scoped_fd journals = lock < 0 ? -1 : journals_open(path, false, e);

	if (journals < 0)
		return e->errnum == ENOENT ? 0 : -1;

	scoped(taking_close) struct taking taking = { .host = merge_tree(dir),
						      .written = JOURNAL_INIT(journals,
									      JOURNAL_WRITE),
						      .taken = JOURNAL_INIT(journals, JOURNAL_HELD),
						      .wants = wants,
						      .context = context,
						      .changes = changes };
	if (show_all(dir, journals, choose_removal, &taking, e) < 0 ||
	    remove_chosen(&taking, e) < 0 || show_all(dir, journals, note, &taking, e) < 0)
		return -1;
	if (journal_sync(&taking.written) < 0)
		return fail_errno(e, "sync the journal");
	if (show_all(dir, journals, take, &taking, e) < 0 || tree_apply_modes(&taking.host, e) < 0)
		return -1;
	if (taking.written.fd >= 0 && syncfs(dir) < 0)
		return fail_errno(e, "sync %s", path);
	journal_finish(&taking.written);
	mark_taken(&taking, first_change);
	return 0;
}
