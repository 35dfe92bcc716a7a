#include "sandbox/workspace/journal.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/store/staging.h"

#define MAGIC "WICKUNDO"
#define FORMAT_VERSION 2
#define UNFINISHED ".part"
#define NUMBER_DIGITS 10
#define TOTAL_SIZE_MAX (4 * GiB) /* for one folder, besides the newest journal of each kind */
#define TTL_S (30L * 24 * 3600)

static const char *const extensions[] = { ".write", ".undo", ".held" };

struct journal_header {
	char magic[8];
	uint64_t version;
};

/* Followed by the path, and the old target or content. */
struct stored_entry {
	struct archive_header old; /* whose type may be ABSENT */
	uint32_t next_type, next_mode;
	uint64_t next_hash;
};

/* Every journal, oldest first. */
static void list_all(int journals, struct index *all)
{
	scoped_listing *listing = listing_open(journals, ".");

	for (const char *name; (name = listing_next(listing));) {
		if (strspn(name, "0123456789") == NUMBER_DIGITS)
			index_add_path(all, name);
	}
	index_sort(all);
}

static const char *newest_of(const struct index *all)
{
	return index_count(all) ? index_at(all, index_count(all) - 1)->entry.path : "";
}

static char *next_name(int journals, enum journal_kind kind, bool is_finished)
{
	scoped_index all = { 0 };

	list_all(journals, &all);
	return xasprintf("%0*llu%s%s", NUMBER_DIGITS, strtoull(newest_of(&all), NULL, 10) + 1,
			 extensions[kind], is_finished ? "" : UNFINISHED);
}

static bool is_of_kind(const char *name, enum journal_kind kind)
{
	return strncmp(name + NUMBER_DIGITS, extensions[kind], strlen(extensions[kind])) == 0;
}

void journals_list(int journals, enum journal_kind kind, struct buffer *names)
{
	scoped_index all = { 0 };

	list_all(journals, &all);
	for (size_t i = index_count(&all); i--;) {
		const char *name = index_at(&all, i)->entry.path;

		if (is_of_kind(name, kind))
			strings_printf(names, "%s", name);
	}
}

/* In version 1, a folder's one journal is HASH, beside HASH.done and an unfinished undo's. */
static void migrate(int parent, const char *hash, int journals)
{
	scoped_heap char *done = xasprintf("%s.done", hash), *undo = xasprintf("%s.part", hash);

	if (faccessat(parent, hash, F_OK, 0) < 0)
		return;

	scoped_heap char *name = next_name(journals, JOURNAL_WRITE,
					   faccessat(parent, done, F_OK, 0) == 0);
	if (renameat(parent, hash, journals, name) < 0)
		return;

	scoped_heap char *undo_name = next_name(journals, JOURNAL_UNDO, false);
	(void)renameat(parent, undo, journals, undo_name);
	unlinkat(parent, done, 0);
}

int journals_open(const char *path, bool creates, struct err *e)
{
	scoped_fd parent = store_open(STORE_JOURNALS, e);
	char hash[STAGING_NAME_SIZE];

	if (parent < 0)
		return -1;
	staging_name(hash, archive_hash(path));

	scoped_heap char *name = xasprintf("%s.d", hash);
	if ((creates || faccessat(parent, hash, F_OK, 0) == 0) &&
	    mkdirat(parent, name, 0700) == 0 && fsync(parent) < 0)
		return fail_errno(e, "make the folder's journals");

	const int journals = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (journals < 0)
		return fail_errno(e, "open the folder's journals");
	migrate(parent, hash, journals);
	return journals;
}

int journals_open_locked(const char *path, int *lock, struct err *e)
{
	*lock = store_lock(path, e);
	if (*lock < 0)
		return -1;
	return journals_open(path, false, e);
}

static bool has_expired(const struct stat *st)
{
	return st->st_mtime + TTL_S < time(NULL);
}

static void remove_unused_dirs(int journals)
{
	scoped_listing *parent = listing_open(journals, "..");
	struct stat own, st;

	for (const char *name; fstat(journals, &own) == 0 && (name = listing_next(parent));) {
		if (fstatat(listing_fd(parent), name, &st, 0) == 0 && has_expired(&st) &&
		    st.st_ino != own.st_ino)
			dir_remove(listing_fd(parent), name, 1);
	}
}

void journals_trim(int journals)
{
	bool has_kind[ARRAY_SIZE(extensions)] = { 0 };
	scoped_index all = { 0 };
	uint64_t size = 0;
	struct stat st;

	remove_unused_dirs(journals);
	list_all(journals, &all);
	for (size_t i = index_count(&all); i--;) {
		const char *name = index_at(&all, i)->entry.path;
		bool is_newest = false;

		if (fstatat(journals, name, &st, 0) < 0)
			continue;
		for (enum journal_kind kind = 0; kind < ARRAY_SIZE(extensions); kind++) {
			is_newest |= is_of_kind(name, kind) && !has_kind[kind];
			has_kind[kind] |= is_of_kind(name, kind);
		}
		size += is_newest ? 0 : st.st_blocks * S_BLKSIZE;
		if (has_expired(&st) || (size > TOTAL_SIZE_MAX && !is_newest))
			unlinkat(journals, name, 0);
	}
}

static bool read_text(int fd, char text[PATH_MAX], size_t len)
{
	if (len >= PATH_MAX)
		return false;
	text[len] = '\0';
	return read(fd, text, len) == (ssize_t)len;
}

/* The change of an entry that was cut short was never made. */
static bool read_entry(struct journal_entries *entries, off_t size, bool hashes)
{
	char path[PATH_MAX], target[PATH_MAX];
	struct stored_entry stored;
	const int fd = entries->fd;

	if (read(fd, &stored, sizeof(stored)) != sizeof(stored) || !stored.old.path_len ||
	    !read_text(fd, path, stored.old.path_len) ||
	    !read_text(fd, target, stored.old.target_len))
		return false;

	const off_t offset = lseek(fd, 0, SEEK_CUR);
	uint64_t hash = archive_hash(target);
	if (!range_fits(offset, stored.old.size, size) ||
	    (hashes && stored.old.size && archive_copy(fd, -1, stored.old.size, &hash) < 0))
		return false;

	const struct version next = { .type = stored.next_type,
				      .mode = stored.next_mode,
				      .hash = stored.next_hash };
	struct item *old = index_add_pair(&entries->before, path, target);
	old->entry.header = stored.old;
	old->offset = offset;
	old->hash = stored.old.type == ABSENT ? 0 : hash;
	entries->end = lseek(fd, offset + (off_t)stored.old.size, SEEK_SET);
	buffer_append(&entries->after, &next, sizeof(next));
	return true;
}

int journal_read(struct journal_entries *entries, int journals, const char *name, bool hashes,
		 struct err *e)
{
	struct journal_header header;
	struct stat st;

	entries->fd = openat(journals, name, O_RDWR | O_CLOEXEC);
	if (entries->fd < 0 || fstat(entries->fd, &st) < 0)
		return fail_errno(e, "open its journal");
	/* A journal that a power loss has left without its header covers nothing. */
	if (read(entries->fd, &header, sizeof(header)) != sizeof(header) || !header.magic[0])
		return 0;
	if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 ||
	    header.version > FORMAT_VERSION)
		return fail(e, "its journal is damaged, or from a later release; upgrade Wick");
	while (read_entry(entries, st.st_size, hashes))
		continue;
	return 0;
}

void journal_entries_free(struct journal_entries *entries)
{
	fd_drop(&entries->fd);
	index_free(&entries->before);
	buffer_free(&entries->after);
}

static bool resume(struct journal *journal)
{
	scoped_journal_entries earlier = JOURNAL_ENTRIES_INIT;
	scoped_index all = { 0 };

	list_all(journal->dir, &all);

	const char *name = newest_of(&all);
	if (!strstr(name, UNFINISHED) || !is_of_kind(name, journal->kind) ||
	    journal_read(&earlier, journal->dir, name, false, &(struct err){ 0 }) < 0 ||
	    !earlier.end || ftruncate(earlier.fd, earlier.end) < 0)
		return false;
	journal->name = xstrdup(name);
	journal->fd = fd_take(&earlier.fd);
	journal->end = earlier.end;
	return true;
}

static int begin(struct journal *journal)
{
	const struct journal_header header = { .magic = MAGIC, .version = FORMAT_VERSION };

	if (!resume(journal)) {
		free(journal->name);
		journal->name = next_name(journal->dir, journal->kind, false);
		journal->fd = openat(journal->dir, journal->name,
				     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		journal->end = sizeof(header);
	}
	if (journal->fd >= 0 && pwrite_all(journal->fd, &header, sizeof(header), 0) == 0)
		return lseek(journal->fd, journal->end, SEEK_SET) < 0 ? -1 : 0;
	fd_drop(&journal->fd);
	return -1;
}

static int append(struct journal *journal, const struct archive_entry *entry, int from,
		  struct version next)
{
	struct stored_entry stored = { .old = entry->header,
				       .next_type = next.type,
				       .next_mode = next.mode,
				       .next_hash = next.hash };
	scoped_buffer head = { 0 };

	if (journal->fd < 0 && begin(journal) < 0)
		return -1;
	stored.old.path_len = strlen(entry->path);
	stored.old.target_len = strlen(entry->target);
	buffer_append(&head, &stored, sizeof(stored));
	buffer_printf(&head, "%s%s", entry->path, entry->target);
	if (write_all(journal->fd, head.bytes, head.len) == 0 &&
	    archive_copy_sparse(from, journal->fd, stored.old.size) == 0) {
		journal->end = lseek(journal->fd, 0, SEEK_CUR);
		journal->has_unsynced = true;
		return 0;
	}

	const int cause = errno;
	(void)!ftruncate(journal->fd, journal->end);
	lseek(journal->fd, journal->end, SEEK_SET);
	errno = cause;
	return -1;
}

int journal_back_up(struct journal *journal, struct tree *host, const char *path,
		    struct version next)
{
	struct archive_entry entry = { .header.type = ABSENT, .path = path, .target = "" };
	struct stat st;

	if (tree_stat(host, path, &st) < 0)
		return append(journal, &entry, -1, next);

	scoped_fd content = S_ISREG(st.st_mode) ? tree_open(host, path) : -1;
	scoped_heap char *target = S_ISLNK(st.st_mode) ? tree_read_link(host, path) : xstrdup("");
	if (!target || (S_ISREG(st.st_mode) && (content < 0 || fstat(content, &st) < 0)))
		return -1;
	entry.target = target;
	entry.header = (struct archive_header){
		.type = version_type_of(&st),
		.is_dense = st.st_blocks * S_BLKSIZE >= st.st_size,
		.mode = st.st_mode & ACCESSPERMS,
		.mtime_ns = st.st_mtim.tv_nsec,
		.mtime_s = st.st_mtim.tv_sec,
		.size = content < 0 ? 0 : st.st_size,
	};
	return append(journal, &entry, content, next);
}

int journal_add_blob(struct journal *journal, const char *path, struct version version,
		     struct blob blob)
{
	struct archive_entry entry;
	char target[PATH_MAX];

	if (blob_to_entry(blob, version, path, &entry, target) < 0)
		return -1;
	return append(journal, &entry, blob.fd, NO_VERSION);
}

int journal_add_marker(struct journal *journal, uint8_t type, const char *path, const char *target)
{
	const struct archive_entry entry = { .header.type = type, .path = path, .target = target };

	return append(journal, &entry, -1, NO_VERSION);
}

int journal_sync(struct journal *journal)
{
	if (journal->has_unsynced && (fdatasync(journal->fd) < 0 || fsync(journal->dir) < 0))
		return -1;
	journal->has_unsynced = false;
	return 0;
}

/* If this fails, the next undo only reaches further back. */
void journal_finish(struct journal *journal)
{
	if (journal->fd < 0)
		return;

	scoped_heap char *name =
		xasprintf("%.*s", (int)(strlen(journal->name) - strlen(UNFINISHED)), journal->name);
	(void)renameat(journal->dir, journal->name, journal->dir, name);
}

void journal_close(struct journal *journal)
{
	if (journal->name && journal->end == sizeof(struct journal_header))
		unlinkat(journal->dir, journal->name, 0);
	fd_drop(&journal->fd);
	free(journal->name);
}
