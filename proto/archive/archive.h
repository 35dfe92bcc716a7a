/*
 * An archive is a file tree as a stream, in which host and guest exchange files. It is part of the
 * agent's protocol. Each entry is a header, a path, a link's target, and a file's content.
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
/* The prefix of a temporary file that will be renamed over another. */
#define ARCHIVE_PART_PREFIX ".wick-part-"

enum archive_type {
	ARCHIVE_END,
	ARCHIVE_DIR,
	ARCHIVE_FILE,
	ARCHIVE_SYMLINK,
	ARCHIVE_HARD_LINK, /* whose target is the path of an earlier file */
	ARCHIVE_UNCHANGED, /* a file that the reader has already */
	ARCHIVE_UNTOUCHED, /* a whole subtree that the reader has already */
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

/* Copies and hashes @size bytes. @to may be -1, and @hash NULL. Sets errno on failure. */
must_check int archive_copy(int from, int to, uint64_t size, uint64_t *hash);
/* Appends @size bytes to a regular file, with holes in place of blocks of zeros. */
must_check int archive_copy_sparse(int from, int to, uint64_t size);
uint64_t archive_hash(const char *text);

/* A stamp is a hash of @path and its metadata, so it changes with a write, a rename or a chmod. */
uint64_t archive_stamp(const char *path, const struct stat *st);
/* Returns false if, at @when_ns, the file was so new that a write might keep its stamp. */
bool archive_stamp_is_sure(const struct stat *st, uint64_t when_ns);

/* A set of hashes or stamps is a buffer of uint64_t. Sort it before a search. */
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
	/* Called before a path is examined; true packs it as ARCHIVE_UNTOUCHED. */
	bool (*is_untouched)(void *context, const char *path);
};

/*
 * @patterns is NULL, or lines of shell patterns. A pattern with a '/' before its end matches the
 * whole path. Any other matches the last component, except inside ".git".
 */
bool archive_excludes(const char *patterns, const char *path);
/* Whether @path or any of its ancestors is excluded. */
bool archive_excludes_within(const char *patterns, const char *path);

/* Follows no link in the tree. Leaves out devices, FIFOs and sockets. */
must_check int archive_pack(int parent, const char *path, int to,
			    const struct pack_options *options, struct err *e);

/* Writes an archive entry by entry. ARCHIVE_ROOT comes first, and parents before children. */
struct packer {
	const struct pack_options *options;
	int to;
	struct buffer output;
	uint64_t size, entries;
	void *linked_files;
};

/* Packs @name as @path, without recursing. A file that no longer exists is left out. */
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
	bool updates_dirs; /* set the modes and times of existing directories too */
	/* Called before each entry is written; false skips the entry. May be NULL. */
	bool (*wants)(void *context, const struct archive_entry *entry);
};

/* Like cp, creates @destination or, if that is a directory, @name in it. @name may be ".". */
must_check int archive_unpack(int from, const char *destination, const char *name,
			      const struct unpack_options *options, struct err *e);
