/* A sorted list of a tree's entries, in which each directory is followed by its descendants. */
#pragma once

#include "base/buffer.h"
#include "proto/archive/archive.h"

struct item {
	struct archive_entry entry; /* whose strings it owns */
	uint64_t hash;		    /* of the content or target */
	uint64_t offset;	    /* of a file's content in its archive */
	uint64_t stamp;
	unsigned flags; /* for the index's user */
};

struct index {
	struct buffer items;
	size_t last_found;
};

void index_free(struct index *index);
#define scoped_index scoped(index_free) struct index

static inline size_t index_count(const struct index *index)
{
	return index->items.len / sizeof(struct item);
}

static inline struct item *index_at(const struct index *index, size_t at)
{
	return (struct item *)index->items.bytes + at;
}

/* Copies the entry. Sort the index before a search, which only one thread may do. */
struct item *index_add(struct index *index, const struct archive_entry *entry);
/* Adds only a path, for an index that serves as a set. */
struct item *index_add_path(struct index *index, const char *path);
void index_sort(struct index *index);
/* Removes repeated paths from a sorted index. Among repeats, the @stronger type wins. */
void index_drop_repeats(struct index *index, enum archive_type stronger);
struct item *index_find(const struct index *index, const char *path);

/*
 * Reads a whole archive from a file, and checks that it is a tree: no path repeats, each has a
 * parent directory, and each hard link is to a file, whose size, offset and hash it gets. The
 * archive may hold no more than a disk of @size_max bytes could.
 */
must_check int index_read(struct index *index, int archive, uint64_t size_max, struct err *e);

/* The order of an index. */
int path_compare(const char *a, const char *b);
bool path_is_beneath(const char *path, const char *dir);
/* Whether @path is @dir, or lies beneath it. */
bool path_is_within(const char *path, const char *dir);
const char *path_last_name(const char *path);
/* These take and return ARCHIVE_ROOT for the top directory. */
char *path_parent(const char *path);
char *path_join(const char *dir, const char *name);
