#include "proto/archive/index.h"

#include <string.h>

#define ENTRY_COST (4 * KiB)

void index_free(struct index *index)
{
	for (size_t i = 0; i < index_count(index); i++)
		free((char *)index_at(index, i)->entry.path);
	buffer_free(&index->items);
}

struct item *index_add(struct index *index, const struct archive_entry *entry)
{
	char *strings = xasprintf("%s%c%s", entry->path, '\0', entry->target);
	const struct item item = { .entry = { .header = entry->header,
					      .path = strings,
					      .target = strings + strlen(strings) + 1 } };

	buffer_append(&index->items, &item, sizeof(item));
	return index_at(index, index_count(index) - 1);
}

/* '/' sorts before all other bytes, so that a directory's descendants stay together. */
static int rank(unsigned char byte)
{
	if (byte == '/')
		return 1;
	return byte ? byte + 1 : 0;
}

int path_compare(const char *a, const char *b)
{
	a += strcmp(a, ARCHIVE_ROOT) == 0;
	b += strcmp(b, ARCHIVE_ROOT) == 0;
	while (*a && *a == *b) {
		a++;
		b++;
	}
	return rank(*a) - rank(*b);
}

static int compare(const void *a, const void *b)
{
	return path_compare(((const struct item *)a)->entry.path,
			    ((const struct item *)b)->entry.path);
}

struct item *index_add_path(struct index *index, const char *path)
{
	return index_add(index, &(struct archive_entry){ .path = path, .target = "" });
}

void index_sort(struct index *index)
{
	if (index_count(index))
		qsort(index->items.bytes, index_count(index), sizeof(struct item), compare);
}

void index_drop_repeats(struct index *index, enum archive_type stronger)
{
	size_t kept = 0;

	for (size_t i = 0; i < index_count(index); i++) {
		struct item *item = index_at(index, i);

		if (!kept || compare(index_at(index, kept - 1), item) != 0) {
			*index_at(index, kept++) = *item;
			continue;
		}
		if (item->entry.header.type == stronger)
			index_at(index, kept - 1)->entry.header.type = stronger;
		free((char *)item->entry.path);
	}
	index->items.len = kept * sizeof(struct item);
}

/* Most callers walk another index, so the match is usually next to the last one. */
struct item *index_find(const struct index *index, const char *path)
{
	const size_t count = index_count(index), last = index->last_found;
	const size_t guesses[] = { last + 1, last, last - 1 };
	struct item *found = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(guesses) && !found; i++) {
		if (guesses[i] < count &&
		    strcmp(index_at(index, guesses[i])->entry.path, path) == 0)
			found = index_at(index, guesses[i]);
	}
	if (!found && count)
		found = bsearch(&(struct item){ .entry.path = path }, index->items.bytes, count,
				sizeof(struct item), compare);
	if (found)
		((struct index *)index)->last_found = found - index_at(index, 0);
	return found;
}

bool path_is_beneath(const char *path, const char *dir)
{
	const size_t len = strlen(dir);

	return strncmp(path, dir, len) == 0 && path[len] == '/';
}

bool path_is_within(const char *path, const char *dir)
{
	return strcmp(dir, ARCHIVE_ROOT) == 0 || strcmp(path, dir) == 0 ||
	       path_is_beneath(path, dir);
}

const char *path_last_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
	const char *slash = strrchr(path, '/');

	if (!slash)
		return xstrdup(ARCHIVE_ROOT);
	return memcpy(xzalloc(slash - path + 1), path, slash - path);
}

char *path_join(const char *dir, const char *name)
{
	if (!*name || strcmp(name, ARCHIVE_ROOT) == 0)
		return xstrdup(dir);
	if (!*dir || strcmp(dir, ARCHIVE_ROOT) == 0)
		return xstrdup(name);

	const size_t len = strlen(dir);
	char *path = xrealloc(NULL, len + strlen(name) + sizeof("/"));
	stpcpy(stpcpy(stpcpy(path, dir), dir[len - 1] == '/' ? "" : "/"), name);
	return path;
}

static bool has_type(const struct item *item, enum archive_type type)
{
	return item && item->entry.header.type == type;
}

static bool has_parent_dir(const struct index *index, const char *path)
{
	scoped_heap char *dir = path_parent(path);

	return has_type(index_find(index, dir), ARCHIVE_DIR);
}

static bool follow_hard_link(const struct index *index, struct item *link)
{
	const struct item *file = index_find(index, link->entry.target);

	if (!has_type(file, ARCHIVE_FILE) || file->offset > link->offset)
		return false;
	link->entry.header.size = file->entry.header.size;
	link->entry.header.mode = file->entry.header.mode;
	link->entry.header.is_dense = file->entry.header.is_dense;
	link->offset = file->offset;
	link->hash = file->hash;
	return true;
}

int index_read(struct index *index, int archive, uint64_t size_max, struct err *e)
{
	struct archive_reader reader = { .fd = archive };
	struct archive_entry entry;
	uint64_t offset = 0, size = 0;
	int result;

	while ((result = archive_next(&reader, &entry, e)) > 0) {
		const struct archive_header *header = &entry.header;
		struct item *item = index_add(index, &entry);

		size += header->size;
		if (size > size_max || reader.entries > size_max / ENTRY_COST)
			return fail(e, "the files are more than the sandbox's disk can hold");
		item->offset = offset + sizeof(*header) + header->path_len + header->target_len;
		offset = item->offset + header->size;
		item->hash = archive_hash(entry.target);
		if (header->size && archive_copy(archive, -1, header->size, &item->hash) < 0)
			return fail(e, "the content of %s was cut short", entry.path);
	}
	if (result < 0)
		return -1;
	index_sort(index);
	for (size_t i = 1; i < index_count(index); i++) {
		struct item *item = index_at(index, i);

		if (compare(item - 1, item) == 0 || !has_parent_dir(index, item->entry.path) ||
		    (has_type(item, ARCHIVE_HARD_LINK) && !follow_hard_link(index, item)))
			return fail(e, "the list of files is no tree at %s", item->entry.path);
	}
	return 0;
}
