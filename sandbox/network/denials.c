/* Prints what the proxy and the file server have denied, which the usage counters' file keeps. */
#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "proto/network_usage.h"
#include "sandbox/store/record.h"

/* The file is missing until the guest has made its first call. */
static bool read_part(const struct sandbox *sandbox, size_t offset, void *to, size_t len)
{
	scoped_fd fd = openat(sandbox_dir(sandbox), RECORD_USAGE_COUNTERS, O_RDONLY | O_CLOEXEC);

	return fd >= 0 && pread_all(fd, to, len, (off_t)offset) == 0;
}

uint64_t sandbox_denials_cursor(struct sandbox *sandbox)
{
	const size_t offset = offsetof(struct usage_counters, last_denial);
	uint64_t cursor;

	return read_part(sandbox, offset, &cursor, sizeof(cursor)) ? cursor : 0;
}

static int compare_numbers(const void *a, const void *b)
{
	const struct denial *first = a, *second = b;

	return (first->number > second->number) - (first->number < second->number);
}

/* Whether a text after @cursor has probably lost its slot. @denials are in order. */
static bool has_overflowed(const struct denial *denials, uint64_t cursor)
{
	size_t count = 0, urls = 0;
	bool has_room = false;

	for (const struct denial *denial = denials; denial < denials + DENIALS_MAX; denial++) {
		const bool is_new = denial->number > cursor, is_url = denial_is_new_url(denial);

		count += is_new;
		urls += is_new && is_url;
		has_room |= !is_new && !is_url;
	}
	return denials[DENIALS_MAX - 1].number > cursor + count &&
	       (!has_room || urls >= DENIALS_MAX / 2);
}

void sandbox_print_denials(struct sandbox *sandbox, uint64_t cursor, int fd)
{
	const size_t size = DENIALS_MAX * sizeof(struct denial);
	scoped_heap struct denial *denials = xrealloc(NULL, size);

	if (!read_part(sandbox, offsetof(struct usage_counters, denials), denials, size))
		return;
	qsort(denials, DENIALS_MAX, sizeof(*denials), compare_numbers);
	for (struct denial *denial = denials; denial < denials + DENIALS_MAX; denial++) {
		const size_t len = strnlen(denial->text, sizeof(denial->text));

		text_sanitize(denial->text, len);
		if (denial->number > cursor)
			dprintf(fd, "wick: %.*s\n", (int)len, denial->text);
	}
	if (has_overflowed(denials, cursor))
		dprintf(fd, "wick: those were the latest; 'wick audit' has more\n");
}
