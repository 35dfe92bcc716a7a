/*
 * A parcel is a file tree as a stream, which host and guest both write and read. It is part of the
 * agent's protocol. Each entry is a header, its path, a link's target, and a file's content.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"

#define PARCEL_ENTRIES_MAX 4000000
#define PARCEL_NAMES_MAX (512 * MiB) /* all paths and targets together */
#define PARCEL_DEPTH_MAX 512
#define PARCEL_ROOT "."
/* Begins the name under which a file waits to replace another. */
#define PARCEL_PART_PREFIX ".wick-part-"

enum parcel_type {
	PARCEL_END,
	PARCEL_FOLDER,
	PARCEL_FILE,
	PARCEL_SYMLINK,
	PARCEL_HARD_LINK, /* whose target is the path of an earlier file */
	PARCEL_UNCHANGED, /* a file that the reader has already */
	PARCEL_UNTOUCHED, /* anything that it has already, with all beneath it */
};

struct parcel_header {
	uint8_t type;
	uint8_t is_dense; /* the file has no holes, so its zeros are to be written */
	uint8_t zero[4];
	uint16_t mode; /* only ACCESSPERMS, so nothing arrives set-uid */
	uint16_t path_len, target_len;
	uint32_t mtime_ns;
	int64_t mtime_s;
	uint64_t size;
};

struct parcel_entry {
	struct parcel_header header;
	const char *path; /* the first is PARCEL_ROOT; the others lie beneath it, as in "a/b" */
	const char *target;
};

struct parcel_reader {
	int fd;
	uint64_t entries, name_bytes;
	char path[PATH_MAX], target[PATH_MAX];
};

/*
 * Returns 1 with an entry, or 0 at the end. No path has an empty, "." or ".." name in it. The
 * caller reads a file's content from the descriptor, or seeks past it.
 */
must_check int parcel_next(struct parcel_reader *reader, struct parcel_entry *entry, struct err *e);

/* Moves @size bytes. Either @to may be -1, or @hash NULL. Sets errno on failure. */
must_check int parcel_copy(int from, int to, uint64_t size, uint64_t *hash);
/* The same to the end of a regular file, with holes in place of blocks of zeros. */
must_check int parcel_copy_sparse(int from, int to, uint64_t size);
uint64_t parcel_hash(const char *text);

/* Differs once the file at @path has been written, replaced or given another mode. */
uint64_t parcel_stamp(const char *path, const struct stat *st);
/* False for a file that, at @when_ns, could still change without a new stamp. */
bool parcel_stamp_is_sure(const struct stat *st, uint64_t when_ns);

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
	const char *excludes; /* for parcel_excludes() */
	/* Asked before a path is looked at. */
	bool (*is_untouched)(void *context, const char *path);
};

/*
 * @patterns is NULL, or lines of shell patterns. One with a '/' before its end is for the whole
 * path, and any other for the last name of a path that lies in no ".git".
 */
bool parcel_excludes(const char *patterns, const char *path);
/* The same for the path or any folder that it lies in. */
bool parcel_excludes_within(const char *patterns, const char *path);

/* Follows no link in the tree. Leaves out devices, FIFOs and sockets. */
must_check int parcel_pack(int parent, const char *path, int to, const struct pack_options *options,
			   struct err *e);

/* Writes a parcel entry by entry. It begins with PARCEL_ROOT, and a folder precedes its content. */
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
must_check int packer_add_entry(struct packer *packer, const struct parcel_entry *entry, int from,
				struct err *e);
must_check int packer_finish(struct packer *packer, struct err *e);
void packer_free(struct packer *packer);
#define scoped_packer scoped(packer_free) struct packer

struct unpack_options {
	uid_t uid; /* -1 for the caller's */
	gid_t gid;
	void (*on_file)(void *context, uint64_t stamp); /* or NULL */
	void *context;
	bool updates_folders; /* gives those that exist their modes and times too */
	/* Is asked before each entry is written; or NULL. */
	bool (*wants)(void *context, const struct parcel_entry *entry);
};

/* As cp does, makes @destination; or, if that is a folder, @name in it, which may be ".". */
must_check int parcel_unpack(int from, const char *destination, const char *name,
			     const struct unpack_options *options, struct err *e);
