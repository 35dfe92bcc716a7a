/* Loops over, and additions to, the arrays that the workspace's code keeps in buffers. */
#pragma once

#include <string.h>

#include "proto/archive/file_version.h"

/* Returns the element after @last, whose size is @size, or for NULL the first; or NULL. */
static inline void *array_next(const struct buffer *array, const void *last, size_t size)
{
	const size_t at = last ? (const uint8_t *)last - array->bytes + size : 0;

	return at < array->len ? array->bytes + at : NULL;
}

/* The same for strings that each end with a NUL. A last one without its NUL is left out. */
static inline const char *strings_next(const struct buffer *strings, const char *last)
{
	const uint8_t *next = array_next(strings, last, last ? strlen(last) + 1 : 0);

	return next && memchr(next, 0, strings->bytes + strings->len - next) ? (char *)next : NULL;
}

/* The buffer must not grow during one of these loops. */
#define for_each_in(type, each, array) \
	for (typeof(type) *(each) = NULL; ((each) = array_next(array, each, sizeof(type)));)
#define for_each_item(each, index) for_each_in(struct item, each, &(index)->items)
#define for_each_string(each, strings) \
	for (const char *(each) = NULL; ((each) = strings_next(strings, each));)

/* Appends a string with its NUL. */
#define strings_printf(strings, ...) \
	(buffer_printf(strings, __VA_ARGS__), buffer_append_u8(strings, '\0'))

/* For an index that serves as a map of strings. */
static inline struct item *index_add_pair(struct index *index, const char *key, const char *value)
{
	return index_add(index, &(struct archive_entry){ .path = key, .target = value });
}

static inline struct item *index_add_version(struct index *index, const char *path,
					     struct version version)
{
	struct item *item = index_add_path(index, path);

	item->entry.header = (struct archive_header){ .type = version.type, .mode = version.mode };
	item->hash = version.hash;
	return item;
}

static inline bool has_content(struct version version)
{
	return version.type == ARCHIVE_FILE || version.type == ARCHIVE_SYMLINK;
}
