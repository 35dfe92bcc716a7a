#include "sandbox/workspace/copy_files.h"

#include <fcntl.h>
#include <libgen.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/command.h"
#include "sandbox/workspace/withheld.h"

struct copy {
	char *root; /* the real path of the folder in which the copy is made */
	char *top;  /* the copy's own path in that */
	struct index arrived, moved;
	struct baseline baseline;
};

static void copy_free(struct copy *copy)
{
	free(copy->root);
	free(copy->top);
	index_free(&copy->arrived);
	index_free(&copy->moved);
	baseline_free(&copy->baseline);
}

static void find_place(struct copy *copy, const char *destination, const char *name)
{
	scoped_heap char *for_dir = xstrdup(destination), *for_name = xstrdup(destination);
	struct stat st;
	const bool is_dir = stat(destination, &st) == 0 && S_ISDIR(st.st_mode);

	copy->root = realpath(is_dir ? destination : dirname(for_dir), NULL);
	copy->top = xstrdup(is_dir ? name : basename(for_name));
}

/* As if the host's folder had been sent empty. */
static void list_as_changes(struct copy *copy)
{
	if (strcmp(copy->top, ARCHIVE_ROOT) != 0)
		index_add(&copy->moved, &(struct archive_entry){ .header = { .type = ARCHIVE_DIR },
								 .path = ARCHIVE_ROOT,
								 .target = "" });
	for (size_t i = 0; i < index_count(&copy->arrived); i++) {
		const struct item *item = index_at(&copy->arrived, i);
		scoped_heap char *path = path_join(copy->top, item->entry.path);
		struct item *moved = index_add(
			&copy->moved, &(struct archive_entry){ .header = item->entry.header,
							       .path = path,
							       .target = item->entry.target });

		moved->hash = item->hash;
		moved->offset = item->offset;
	}
	baseline_take_arrived(&copy->baseline, &copy->moved);
}

static struct file *find(const struct copy *copy, const char *path_in_archive)
{
	scoped_heap char *path = path_join(copy->top, path_in_archive);

	return baseline_find(&copy->baseline, path);
}

static bool is_let_through(void *copy, const struct archive_entry *entry)
{
	const struct file *file = find(copy, entry->path);

	return !file || !file->hold;
}

/* What the host has already needs no mention. A hard link goes with its file. */
static int keep_held(struct copy *copy, struct tree *host, int archive, uint64_t size_max,
		     struct changes *changes, struct err *e)
{
	scoped_fd journals = -1;
	scoped_journal journal = JOURNAL_INIT(-1, JOURNAL_HELD);
	uint64_t size = 0;

	for (struct file *file = baseline_at(&copy->baseline, 1);
	     file < baseline_end(&copy->baseline); file++) {
		if (!file->hold && file->item->entry.header.type == ARCHIVE_HARD_LINK &&
		    find(copy, file->item->entry.target)->hold)
			file->hold = HOLD_LINK;
		if (!file->hold || versions_match(version_at(host, file->path), file->guest))
			continue;
		journal.dir = journals_open_once(&journals, copy->root, e);
		if (journal.dir < 0)
			return -1;
		size += file->item->entry.header.size;
		errno = EFBIG; /* as hard links could make it */
		if (size > size_max ||
		    held_keep(&journal, file, blob_of_item(file->item, archive), changes) < 0)
			return fail_errno(e, "keep the withheld %s", file->path);
	}
	if (journal_sync(&journal) < 0)
		return fail_errno(e, "sync what is withheld");
	journal_finish(&journal);
	if (journals >= 0)
		journals_trim(journals);
	return 0;
}

static int guard_copy(struct copy *copy, int archive, uint64_t size_max, struct changes *changes,
		      struct err *e)
{
	const bool is_dir = index_at(&copy->arrived, 0)->entry.header.type == ARCHIVE_DIR;
	scoped_fd dir = open(copy->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	scoped_tree host = TREE_INIT(dir, -1, -1);
	scoped_blobs blobs = { .dir = -1 };
	scoped_guard guard = { .host = &host,
			       .root = copy->root,
			       .top = is_dir ? copy->top : ARCHIVE_ROOT,
			       .baseline = &copy->baseline,
			       .blobs = &blobs,
			       .is_for_copy = true };

	if (dir < 0)
		return fail_errno(e, "open %s", copy->root);
	git_begin_job();
	list_as_changes(copy);
	if (guard_hold_changes(&guard, e) < 0)
		return -1;

	scoped_fd lock = store_lock(copy->root, e);
	return lock < 0 ? -1 : keep_held(copy, &host, archive, size_max, changes, e);
}

int copy_out_unpack(int archive, uint64_t size_max, const char *destination, const char *name,
		    struct changes *changes, struct err *e)
{
	scoped(copy_free) struct copy copy = { 0 };
	const struct unpack_options options = {
		.uid = -1, .gid = -1, .context = &copy, .wants = is_let_through
	};

	if (index_read(&copy.arrived, archive, size_max, e) < 0)
		return -1;
	for (size_t i = 0; i < index_count(&copy.arrived); i++) {
		if (index_at(&copy.arrived, i)->entry.header.type >= ARCHIVE_UNCHANGED)
			return fail(e, "the sandbox left out %s",
				    index_at(&copy.arrived, i)->entry.path);
	}
	find_place(&copy, destination, name);
	if (!copy.root)
		return fail_errno(e, "write %s", destination);

	/* One file is what the user has asked for by its name. */
	const enum archive_type type = index_at(&copy.arrived, 0)->entry.header.type;
	if (type != ARCHIVE_FILE && guard_copy(&copy, archive, size_max, changes, e) < 0)
		return -1;
	if (lseek(archive, 0, SEEK_SET) < 0)
		return fail_errno(e, "read the copy from the store");
	return archive_unpack(archive, destination, name, &options, e);
}
