#include "sandbox/network/denials.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "proto/usage_counters.h"

/* There is none until the guest has made its first call. */
static bool read_part(const struct sandbox *sandbox, size_t offset, void *to, size_t len)
{
	scoped_fd fd = openat(sandbox_dir(sandbox), RECORD_USAGE_COUNTERS, O_RDONLY | O_CLOEXEC);

	return fd >= 0 && pread_all(fd, to, len, (off_t)offset) == 0;
}

uint64_t sandbox_denials_cursor(struct sandbox *sandbox)
{
	uint64_t cursor;

	return read_part(sandbox, offsetof(struct usage_counters, last_notice), &cursor,
			 sizeof(cursor)) ?
		       cursor :
		       0;
}

static int compare_numbers(const void *a, const void *b)
{
	const struct denial *first = a, *second = b;

	return (first->number > second->number) - (first->number < second->number);
}

void sandbox_print_denials(struct sandbox *sandbox, uint64_t cursor, int fd)
{
	const size_t size = DENIALS_MAX * sizeof(struct denial);
	scoped_heap struct denial *notices = xrealloc(NULL, size);

	if (!read_part(sandbox, offsetof(struct usage_counters, notices), notices, size))
		return;
	qsort(notices, DENIALS_MAX, sizeof(*notices), compare_numbers);
	for (struct denial *notice = notices; notice < notices + DENIALS_MAX; notice++) {
		const size_t len = strnlen(notice->text, sizeof(notice->text));

		text_sanitize(notice->text, len);
		if (notice->number > cursor)
			dprintf(fd, "wick: %.*s\n", (int)len, notice->text);
	}
	if (notices[0].number > cursor + 1)
		dprintf(fd, "wick: those were the latest; 'wick audit --event network' has more\n");
}

int denials_open_counters(const struct record *record, struct err *e)
{
	const int fd = openat(record->dir, RECORD_USAGE_COUNTERS, O_RDWR | O_CREAT | O_CLOEXEC,
			      0600);

	return fd < 0 ? fail_errno(e, "open the sandbox's usage counters") : fd;
}

void denials_add(const struct record *record, const char *text)
{
	struct err ignored;
	scoped_fd fd = denials_open_counters(record, &ignored);
	struct usage_counters *usage_counters = usage_counters_map(fd, &ignored);

	if (!usage_counters)
		return;
	usage_counters_add_denial(usage_counters, text);
	usage_counters_unmap(usage_counters);
}
