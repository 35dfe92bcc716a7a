/* Copies files into a sandbox, and out of it behind the same guard that a write-back has. */
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>

#include "base/fd.h"
#include "sandbox/workspace/git/command.h"
#include "sandbox/workspace/handle.h"
#include "sandbox/workspace/withheld.h"

#define LIST_SIZE_MAX \
	(ARCHIVE_NAMES_MAX + (ARCHIVE_ENTRIES_MAX + 1) * sizeof(struct archive_header))
/* A keeper only asks whether anything has changed, and more than this is answer enough. */
#define KEEPER_ARCHIVE_MAX (256 * MiB)

/* What a copy of @path is called in a folder. "a/." and "/" stand for their content. */
static char *name_of_copy(const char *path)
{
	scoped_heap char *copy = xstrdup(path);
	const char *name = basename(copy);

	return xstrdup(*name == '/' || strcmp(name, "..") == 0 ? ARCHIVE_ROOT : name);
}

static char *absolute_guest_path(const char *path)
{
	return xasprintf("%s%s", *path == '/' ? "" : "/", path);
}

int sandbox_copy_in(struct sandbox *sandbox, const char *host_path, const char *guest_path,
		    int signal_fd, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	const struct pack_options options = { .size_max = record.size.disk_mib * MiB };
	scoped_heap char *name = name_of_copy(host_path), *to = absolute_guest_path(guest_path);
	scoped_fd archive = store_temporary_file(e);
	const struct builtin unpack = {
		.argv = (char *[]){ BUILTIN_UNPACK, to, name, NULL },
		.user = sandbox_user(sandbox),
		.input = archive,
		.output = -1,
		.signal_fd = signal_fd,
		.event = "copy-in",
		.host_path = host_path,
		.guest_path = to,
	};

	if (archive < 0 || archive_pack(AT_FDCWD, host_path, archive, &options, e) < 0 ||
	    lseek(archive, 0, SEEK_SET) < 0 || builtin_run(&record, &unpack, e) < 0)
		return wrap(e, "copy %s to %s:%s", host_path, record.id, to);
	return 0;
}

int fetch_archive(const struct record *record, struct builtin builtin, struct err *e)
{
	scoped_fd archive = store_temporary_file(e);

	builtin.event = builtin.keeper ? NULL : "copy-out";
	builtin.input = -1;
	builtin.output = archive;
	builtin.output_max = builtin.keeper ? KEEPER_ARCHIVE_MAX :
					      record->size.disk_mib * MiB + LIST_SIZE_MAX;
	if (archive < 0 || builtin_run(record, &builtin, e) < 0)
		return -1;
	lseek(archive, 0, SEEK_SET);
	return fd_take(&archive);
}

/* @host_path is only for the audit trail. */
static int fetch_path(const struct record *record, const char *guest_path, const char *host_path,
		      int signal_fd, struct err *e)
{
	scoped_heap char *source = absolute_guest_path(guest_path);
	scoped_heap char *size_max = xasprintf("%" PRIu64, record->size.disk_mib * MiB);
	const struct builtin pack = {
		.argv = (char *[]){ BUILTIN_PACK, source, size_max, NULL },
		.signal_fd = signal_fd,
		.host_path = host_path,
		.guest_path = source,
	};

	return fetch_archive(record, pack, e);
}

/* A copy out of a sandbox. */
struct copy {
	int archive;
	uint64_t size_max;
	struct changes *withheld;
	char *root;	       /* the real path of the folder in which the copy is made */
	char *top;	       /* the copy's own path in that folder */
	struct index received; /* as the archive has it */
	struct index placed;   /* with each path beneath the top */
	struct baseline baseline;
};

static void copy_free(struct copy *copy)
{
	fd_drop(&copy->archive);
	free(copy->root);
	free(copy->top);
	index_free(&copy->received);
	index_free(&copy->placed);
	baseline_free(&copy->baseline);
}

/* For the guard, the host's folder was sent empty, and the guest has added all of the copy. */
static void fill_baseline(struct copy *copy)
{
	if (strcmp(copy->top, ARCHIVE_ROOT) != 0)
		index_add_path(&copy->placed, ARCHIVE_ROOT)->entry.header.type = ARCHIVE_DIR;
	for_each_item(item, &copy->received) {
		scoped_heap char *path = path_join(copy->top, item->entry.path);
		struct item *placed = index_add_pair(&copy->placed, path, item->entry.target);

		placed->entry.header = item->entry.header;
		placed->hash = item->hash;
		placed->offset = item->offset;
	}
	baseline_set_guest_versions(&copy->baseline, &copy->placed);
}

static bool is_allowed(const struct copy *copy, const char *path_in_archive)
{
	scoped_heap char *path = path_join(copy->top, path_in_archive);
	const struct file *file = baseline_find(&copy->baseline, path);

	return !file || !file->withheld;
}

static bool wants_entry(void *copy, const struct archive_entry *entry)
{
	return is_allowed(copy, entry->path);
}

/* A hard link is withheld with its file. What the host has already is not listed. */
static int save_withheld(struct copy *copy, struct tree *host, struct err *e)
{
	scoped_fd journals = -1;
	scoped_journal journal = JOURNAL_INIT(-1, JOURNAL_WITHHELD);
	uint64_t size = 0;

	for_each_file_but_root(file, &copy->baseline) {
		const struct archive_entry *entry = &file->item->entry;

		if (!file->withheld && entry->header.type == ARCHIVE_HARD_LINK &&
		    !is_allowed(copy, entry->target))
			file->withheld = WITHHELD_LINK;
		if (!file->withheld || versions_match(version_at(host, file->path), file->guest))
			continue;
		if (journals < 0)
			journal.dir = journals = journals_open(copy->root, true, e);
		if (journals < 0)
			return -1;
		size += entry->header.size;
		errno = EFBIG; /* hard links could multiply the size */
		if (size > copy->size_max ||
		    withheld_save(&journal, file, blob_of_item(file->item, copy->archive),
				  copy->withheld) < 0)
			return fail_errno(e, "keep the withheld %s", file->path);
	}
	if (journal_sync(&journal) < 0)
		return fail_errno(e, "sync what is withheld");
	journal_finish(&journal);
	if (journals >= 0)
		journals_trim(journals);
	return 0;
}

static int guard_copy(struct copy *copy, bool is_dir, struct err *e)
{
	scoped_fd dir = open(copy->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	scoped_tree host = TREE_INIT(dir, -1, -1);
	scoped_blobs blobs = { .dir = -1 };
	scoped_guard guard = { .host = &host,
			       .root = copy->root,
			       .top = is_dir ? copy->top : ARCHIVE_ROOT,
			       .baseline = &copy->baseline,
			       .blobs = &blobs,
			       .is_export = true };

	if (dir < 0)
		return fail_errno(e, "open %s", copy->root);
	git_reset_cpu_budget();
	fill_baseline(copy);
	if (guard_withhold_changes(&guard, e) < 0)
		return -1;

	scoped_fd lock = store_lock(copy->root, e);
	if (lock < 0)
		return -1;
	return save_withheld(copy, &host, e);
}

/* @to and @name are as for archive_unpack(). */
static int unpack(struct copy *copy, const char *to, const char *name, struct err *e)
{
	const struct unpack_options options = {
		.uid = -1, .gid = -1, .context = copy, .wants = wants_entry
	};
	scoped_heap char *for_dir = xstrdup(to), *for_name = xstrdup(to);
	struct stat st;

	/* An earlier copy may have put the link there. */
	if (lstat(to, &st) == 0 && S_ISLNK(st.st_mode) && stat(to, &st) == 0 && S_ISDIR(st.st_mode))
		return fail(e, "that is a link; if you trust it, add '/' to follow it");
	if (index_read(&copy->received, copy->archive, copy->size_max, e) < 0)
		return -1;
	for_each_item(item, &copy->received) {
		if (item->entry.header.type >= ARCHIVE_UNCHANGED)
			return fail(e, "the sandbox left out %s", item->entry.path);
	}

	const bool goes_into_dir = stat(to, &st) == 0 && S_ISDIR(st.st_mode);
	copy->root = realpath(goes_into_dir ? to : dirname(for_dir), NULL);
	if (!copy->root)
		return fail_errno(e, "write %s", to);
	copy->top = xstrdup(goes_into_dir ? name : basename(for_name));

	/* A single file needs no guard, since the user has asked for it by name. */
	const enum archive_type type = index_at(&copy->received, 0)->entry.header.type;
	if (type != ARCHIVE_FILE && guard_copy(copy, type == ARCHIVE_DIR, e) < 0)
		return -1;
	if (lseek(copy->archive, 0, SEEK_SET) < 0)
		return fail_errno(e, "read the copy from the store");
	return archive_unpack(copy->archive, to, name, &options, e);
}

int sandbox_copy_out(struct sandbox *sandbox, const char *guest_path, const char *host_path,
		     int signal_fd, struct changes *withheld, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_heap char *name = name_of_copy(guest_path);
	scoped(copy_free) struct copy copy = { .size_max = record.size.disk_mib * MiB,
					       .withheld = withheld };

	copy.archive = fetch_path(&record, guest_path, host_path, signal_fd, e);
	if (copy.archive < 0 || unpack(&copy, host_path, name, e) < 0)
		return wrap(e, "copy %s:%s to %s", record.id, guest_path, host_path);
	return 0;
}

static int export_archive(struct workspace *workspace, int archive, int dir, struct err *e)
{
	scoped_heap char *own = path_at_fd(dir, "."), *path = realpath(own, NULL);
	scoped_merge merge = workspace_merge(workspace, archive);

	if (!path)
		return fail_errno(e, "find the folder");
	merge.dir = dir;
	merge.root = path;
	merge.is_export = merge.is_last = true;
	if (merge_open(&merge, e) < 0)
		return -1;
	return write_back(&merge, e);
}

int workspace_export(struct workspace *workspace, struct sandbox *sandbox,
		     const struct sync_options *options, int dir, struct err *e)
{
	workspace_attach(workspace, sandbox, options);

	scoped_fd archive = sync_fetch(workspace, store_random(), e);
	if (archive < 0 || export_archive(workspace, archive, dir, e) < 0)
		return wrap(e, "bring out the changes to %s", workspace->path);
	return 0;
}

int workspace_copy_out(struct sandbox *sandbox, const char *guest_path, const char *host_path,
		       struct changes *changes, struct err *e)
{
	scoped_workspace *workspace = workspace_new();
	const struct record *record = &workspace->record;

	workspace_attach(workspace, sandbox, NULL);
	workspace->options.changes = changes;

	scoped_fd archive = fetch_path(record, guest_path, host_path, -1, e);
	/* An existing folder may be a link that a sandbox has planted, or hold a repository. */
	if (archive >= 0 && mkdir(host_path, 0777) < 0) {
		(void)fail_errno(e, "create %s", host_path);
		return e->errnum == EEXIST ? advise(e, "name a new folder") : -1;
	}
	if (archive < 0 || workspace_open_dir(workspace, host_path, e) < 0 ||
	    export_archive(workspace, archive, workspace->dir, e) < 0)
		return wrap(e, "copy %s:%s to %s", record->id, guest_path, host_path);
	if (strcmp(guest_path, AGENT_WORKSPACE) == 0)
		(void)renameat(record->dir, RECORD_UNSAVED_WORK, record->dir, RECORD_RECOVERED);
	return 0;
}
