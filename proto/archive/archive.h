/*
 * An archive is a file tree as a stream, which host and guest both write and read. It is part of
 * the agent's protocol. Each entry is a header, its path, a link's target, and a file's content.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"

#define ARCHIVE_ENTRIES_MAX 4000000
#define ARCHIVE_NAMES_MAX (512 * MiB) /* all paths and targets together */
#define ARCHIVE_DEPTH_MAX 512
#define ARCHIVE_ROOT "."
/* Begins the name under which a file waits to replace another. */
#define ARCHIVE_PART_PREFIX ".wick-part-"

enum archive_type {
	ARCHIVE_END,
	ARCHIVE_DIR,
	ARCHIVE_FILE,
	ARCHIVE_SYMLINK,
	ARCHIVE_HARD_LINK, /* whose target is the path of an earlier file */
	ARCHIVE_UNCHANGED, /* a file that the reader has already */
	ARCHIVE_UNTOUCHED, /* anything that it has already, with all beneath it */
};

struct archive_header {
	uint8_t type;
	uint8_t is_dense; /* the file has no holes, so its zeros are to be written */
	uint8_t zero[4];
	uint16_t mode; /* only ACCESSPERMS, so nothing arrives set-uid */
	uint16_t path_len, target_len;
	uint32_t mtime_ns;
	int64_t mtime_s;
	uint64_t size;
};

struct archive_entry {
	struct archive_header header;
	const char *path; /* the first is ARCHIVE_ROOT; the others lie beneath it, as in "a/b" */
	const char *target;
};

struct archive_reader {
	int fd;
	uint64_t entries, name_bytes;
	char path[PATH_MAX], target[PATH_MAX];
};

/*
 * Returns 1 with an entry, or 0 at the end. No path has an empty, "." or ".." name in it. The
 * caller reads a file's content from the descriptor, or seeks past it.
 */
must_check int archive_next(struct archive_reader *reader, struct archive_entry *entry,
			    struct err *e);

/* Moves @size bytes. Either @to may be -1, or @hash NULL. Sets errno on failure. */
must_check int archive_copy(int from, int to, uint64_t size, uint64_t *hash);
/* The same to the end of a regular file, with holes in place of blocks of zeros. */
must_check int archive_copy_sparse(int from, int to, uint64_t size);
uint64_t archive_hash(const char *text);

/* Differs once the file at @path has been written, replaced or given another mode. */
uint64_t archive_stamp(const char *path, const struct stat *st);
/* False for a file that, at @when_ns, could still change without a new stamp. */
bool archive_stamp_is_sure(const struct stat *st, uint64_t when_ns);

/* A set of hashes or stamps is a buffer of them. Sort it before a search. */
void hashes_sort(struct buffer *hashes);
bool hashes_include(const struct buffer *hashes, uint64_t hash);

struct pack_options {
	uint64_t size_max; /* of all content */
	/* These may be NULL. */
	bool (*is_unchanged)(void *context, uint64_t stamp);
	/* @hash is of the content or target. */
	void (*on_entry)(void *context, const char *path, const struct stat *st, uint64_t hash);
	void *context;
	const char *excludes; /* for archive_excludes() */
	/* Asked before a path is looked at. */
	bool (*is_untouched)(void *context, const char *path);
};

/*
 * @patterns is NULL, or lines of shell patterns. One with a '/' before its end is for the whole
 * path, and any other for the last name of a path that lies in no ".git".
 */
bool archive_excludes(const char *patterns, const char *path);
/* The same for the path or any folder that it lies in. */
bool archive_excludes_within(const char *patterns, const char *path);

/* Follows no link in the tree. Leaves out devices, FIFOs and sockets. */
must_check int archive_pack(int parent, const char *path, int to,
			    const struct pack_options *options, struct err *e);

/* Writes an archive entry by entry. It begins with ARCHIVE_ROOT, and a folder precedes its content.
 */
struct packer {
	const struct pack_options *options;
	int to;
	struct buffer output;
	uint64_t size, entries;
	void *linked_files;
};

/* Packs what is at @name as @path, and nothing beneath it. One that has gone is left out. */
must_check int packer_add(struct packer *packer, int parent, const char *name, const char *path,
			  struct err *e);
/* A file's content is read from @from. */
must_check int packer_add_entry(struct packer *packer, const struct archive_entry *entry, int from,
				struct err *e);
must_check int packer_finish(struct packer *packer, struct err *e);
void packer_free(struct packer *packer);
#define scoped_packer scoped(packer_free) struct packer

struct unpack_options {
	uid_t uid; /* -1 for the caller's */
	gid_t gid;
	void (*on_file)(void *context, uint64_t stamp); /* or NULL */
	void *context;
	bool updates_dirs; /* gives those that exist their modes and times too */
	/* Is asked before each entry is written; or NULL. */
	bool (*wants)(void *context, const struct archive_entry *entry);
};

/* As cp does, makes @destination; or, if that is a folder, @name in it, which may be ".". */
must_check int archive_unpack(int from, const char *destination, const char *name,
			      const struct unpack_options *options, struct err *e);
