#include "sandbox/journal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"

#define MAGIC "WICKUNDO"

struct journal_header {
	char magic[8];
	uint64_t version;
};

/* Followed by the path, and the old target or content. */
struct step {
	struct parcel_header old; /* whose type may be ABSENT */
	uint32_t next_type, next_mode;
	uint64_t next_hash;
};

static char *part_name(const char *name)
{
	return xasprintf("%s.part", name);
}

static char *done_name(const char *name)
{
	return xasprintf("%s.done", name);
}

static int remove_if_there(int folder, const char *name)
{
	return unlinkat(folder, name, 0) < 0 && errno != ENOENT ? -1 : 0;
}

static int begin(struct journal *journal, const char *name)
{
	const struct journal_header header = { MAGIC, JOURNAL_VERSION };

	journal->fd = openat(journal->folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	return journal->fd < 0 ? -1 : write_all(journal->fd, &header, sizeof(header));
}

static int write_step(int to, struct tree *host, const char *path, struct version next)
{
	struct step step = {
		{ ABSENT, .path_len = strlen(path) }, next.type, next.mode, next.hash
	};
	char target[PATH_MAX] = "";
	const char *name;
	const int folder = tree_find(host, path, &name);
	scoped_buffer head = { 0 };
	scoped_fd content = -1;
	struct stat st;

	if (folder >= 0 && fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
		if (S_ISREG(st.st_mode))
			content = openat(folder, name,
					 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		if ((S_ISREG(st.st_mode) && content < 0) ||
		    (S_ISLNK(st.st_mode) &&
		     readlinkat(folder, name, target, sizeof(target) - 1) < 0))
			return -1;
		step.old = (struct parcel_header){ version_type_of(&st),
						   .mode = st.st_mode & ACCESSPERMS,
						   .path_len = strlen(path),
						   .target_len = strlen(target),
						   .mtime_ns = st.st_mtim.tv_nsec,
						   .mtime_s = st.st_mtim.tv_sec,
						   .size = content < 0 ? 0 : st.st_size };
	}
	buffer_append(&head, &step, sizeof(step));
	buffer_printf(&head, "%s%s", path, target);
	return write_all(to, head.bytes, head.len) ?: parcel_copy(content, to, step.old.size, NULL);
}

struct undoing {
	int from;
	struct tree *host;
	off_t end; /* of its last whole step */
	struct index olds;
	struct buffer nexts; /* a struct version for each */
	struct journal journal;
	const char *suffix;
	struct change_listener listener;
};

static void undoing_close(struct undoing *undoing)
{
	fd_drop(&undoing->from);
	index_free(&undoing->olds);
	buffer_free(&undoing->nexts);
	journal_close(&undoing->journal);
}

static bool read_text(int fd, char text[PATH_MAX], size_t len)
{
	if (len >= PATH_MAX)
		return false;
	text[len] = '\0';
	return read(fd, text, len) == (ssize_t)len;
}

/* A step that was cut short was never taken. */
static int read_steps(struct undoing *undoing, struct err *e)
{
	char path[PATH_MAX], target[PATH_MAX];
	struct journal_header header = { 0 };
	const int fd = undoing->from;
	struct step step;

	if (read(fd, &header, sizeof(header)) == sizeof(header) &&
	    (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
	     header.version != JOURNAL_VERSION))
		return fail(e, "its journal is damaged, or from a later release; upgrade Wick");
	while (read(fd, &step, sizeof(step)) == sizeof(step) &&
	       read_text(fd, path, step.old.path_len) &&
	       read_text(fd, target, step.old.target_len)) {
		const off_t offset = lseek(fd, 0, SEEK_CUR);
		uint64_t hash = parcel_hash(target);

		if (step.old.size && parcel_copy(fd, -1, step.old.size, &hash) < 0)
			break;

		struct item *old = index_add(&undoing->olds,
					     &(struct parcel_entry){ step.old, path, target });
		old->offset = offset;
		old->hash = step.old.type == ABSENT ? 0 : hash;
		undoing->end = offset + (off_t)step.old.size;
		buffer_append(&undoing->nexts,
			      &(struct version){ step.next_type, step.next_mode, step.next_hash },
			      sizeof(struct version));
	}
	return 0;
}

/* Opens the stored journal, if it has a step, to add more. Sets errno on failure. */
static int resume(struct journal *journal)
{
	scoped(undoing_close) struct undoing earlier = {
		openat(journal->folder, journal->name, O_RDWR | O_CLOEXEC), .journal.fd = -1
	};

	if (earlier.from < 0 || read_steps(&earlier, &(struct err){ 0 }) < 0 || !earlier.end)
		return 0;
	if (ftruncate(earlier.from, earlier.end) < 0)
		return -1;
	journal->fd = fd_take(&earlier.from);
	journal->end = lseek(journal->fd, earlier.end, SEEK_SET);
	return 0;
}

/*
 * A finished journal stays until this one has a step, and an unfinished one goes on. An unfinished
 * undoing of either goes.
 */
static int note_first(struct journal *journal, struct tree *host, const char *path,
		      struct version next)
{
	scoped_heap char *draft = xasprintf("%s.new", journal->name),
			 *part = part_name(journal->name), *done = done_name(journal->name);

	if (faccessat(journal->folder, done, F_OK, 0) < 0 && resume(journal) < 0)
		return -1;
	if (journal->fd >= 0)
		return remove_if_there(journal->folder, part) ?:
			       write_step(journal->fd, host, path, next);
	if (begin(journal, draft) < 0 || write_step(journal->fd, host, path, next) < 0 ||
	    remove_if_there(journal->folder, part) < 0 ||
	    renameat(journal->folder, draft, journal->folder, journal->name) < 0 ||
	    remove_if_there(journal->folder, done) < 0) {
		const int cause = errno;

		fd_drop(&journal->fd);
		unlinkat(journal->folder, draft, 0);
		errno = cause;
		return -1;
	}
	return 0;
}

int journal_note(struct journal *journal, struct tree *host, const char *path, struct version next)
{
	if ((journal->fd < 0 ? note_first(journal, host, path, next) :
			       write_step(journal->fd, host, path, next)) == 0) {
		journal->end = lseek(journal->fd, 0, SEEK_CUR);
		return 0;
	}

	const int cause = errno;
	(void)!ftruncate(journal->fd, journal->end);
	lseek(journal->fd, journal->end, SEEK_SET);
	errno = cause;
	return -1;
}

int journal_sync(const struct journal *journal)
{
	return journal->fd < 0 ? 0 : fdatasync(journal->fd) ?: fsync(journal->folder);
}

/* If this fails, the next undo only reaches further back. */
void journal_finish(int folder, const char *name)
{
	scoped_heap char *done = done_name(name);
	scoped_fd mark = openat(folder, done, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

void journal_close(struct journal *journal)
{
	fd_drop(&journal->fd);
}

static void tell(const struct undoing *undoing, enum change change, const char *path,
		 bool is_folder, const char *saved_as)
{
	scoped_heap char *shown = xasprintf("%s%s", path, is_folder ? "/" : "");

	undoing->listener.on_change(undoing->listener.context, change, shown, saved_as);
}

static int put_back(struct undoing *undoing, const struct item *old, const char *path)
{
	const struct parcel_entry entry = { old->entry.header, path, old->entry.target };

	if (journal_note(&undoing->journal, undoing->host, path, version_of(old)) < 0 ||
	    lseek(undoing->from, (off_t)old->offset, SEEK_SET) < 0)
		return -1;
	return tree_put(undoing->host, &entry, undoing->from);
}

static int undo_step(struct undoing *undoing, const struct item *old, struct version next)
{
	const char *path = old->entry.path;
	const struct version was = version_of(old),
			     now = version_on_host(undoing->host, path, NULL);
	const bool is_folder = now.type == PARCEL_FOLDER, was_folder = was.type == PARCEL_FOLDER;
	/* A folder gets its mode last, so it may not have it yet. */
	const bool is_as_left = versions_match(now, next) ||
				(is_folder && next.type == PARCEL_FOLDER);
	scoped_heap char *beside = xasprintf("%s%s", path, undoing->suffix);

	if (versions_match(now, was))
		return 0;
	if (was.type == ABSENT && is_as_left) {
		if (journal_note(&undoing->journal, undoing->host, path, was) < 0 ||
		    tree_remove(undoing->host, path, is_folder) < 0)
			return errno == ENOTEMPTY ? 0 : -1;
		tell(undoing, CHANGE_DELETED, path, is_folder, NULL);
	} else if (was.type == ABSENT) {
		tell(undoing, CHANGE_CONFLICT, path, is_folder, NULL);
	} else if (is_as_left || now.type == ABSENT || (is_folder && was_folder)) {
		if (put_back(undoing, old, path) < 0)
			return -1;
		if (is_folder)
			tree_defer_mode(undoing->host, &old->entry);
		tell(undoing, now.type == ABSENT ? CHANGE_ADDED : CHANGE_MODIFIED, path, was_folder,
		     NULL);
	} else {
		if (put_back(undoing, old, beside) < 0)
			return -1;
		tell(undoing, CHANGE_CONFLICT, path, was_folder, beside);
	}
	return 0;
}

/* Or nothing could be taken out of one that the guest has made read-only. */
static void open_up_folders(const struct undoing *undoing)
{
	const struct version *nexts = (struct version *)undoing->nexts.bytes;

	for (size_t i = 0; i < index_count(&undoing->olds); i++) {
		const char *name;
		const int parent =
			nexts[i].type == PARCEL_FOLDER && (nexts[i].mode & S_IRWXU) != S_IRWXU ?
				tree_find(undoing->host, index_at(&undoing->olds, i)->entry.path,
					  &name) :
				-1;
		struct stat st;

		if (parent >= 0 && fstatat(parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISDIR(st.st_mode))
			(void)!fchmodat(parent, name, st.st_mode | S_IRWXU, AT_SYMLINK_NOFOLLOW);
	}
}

int journal_undo(int folder, const char *name, struct tree *host, const char *suffix,
		 struct change_listener listener, struct err *e)
{
	scoped_heap char *next_name = part_name(name);
	scoped(undoing_close) struct undoing undoing = { openat(folder, name, O_RDONLY | O_CLOEXEC),
							 host,
							 .journal = JOURNAL_INIT(folder, next_name),
							 suffix, listener };
	size_t failures = 0;

	if (undoing.from < 0)
		return fail_errno(e, "open its journal");
	if (read_steps(&undoing, e) < 0)
		return -1;
	/* What an earlier try has taken out of the folder may be nowhere else. */
	if (resume(&undoing.journal) < 0)
		return fail_errno(e, "write its journal");
	open_up_folders(&undoing);
	for (size_t i = index_count(&undoing.olds); i--;) {
		const struct item *old = index_at(&undoing.olds, i);

		if (undo_step(&undoing, old, ((struct version *)undoing.nexts.bytes)[i]) < 0 &&
		    !failures++)
			(void)fail_errno(e, "put back %s", old->entry.path);
	}
	if (tree_apply_modes(host, failures ? &(struct err){ 0 } : e) < 0 || failures)
		return advise(e, "mend that, and run 'wick undo' again");
	if (undoing.journal.fd >= 0 &&
	    (syncfs(host->root) < 0 || journal_sync(&undoing.journal) < 0 ||
	     renameat(folder, next_name, folder, name) < 0))
		return fail_errno(e, "write its journal");
	journal_finish(folder, name);
	return 0;
}
