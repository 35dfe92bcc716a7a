#include "sandbox/network/denials.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "proto/usage_counters.h"

/* There is none until the guest has made its first call. */
static bool read_part(const struct record *record, size_t offset, void *to, size_t len)
{
	scoped_fd fd = openat(record->folder, RECORD_LEDGER, O_RDONLY | O_CLOEXEC);

	return fd >= 0 && pread_all(fd, to, len, (off_t)offset) == 0;
}

uint64_t notices_mark(const struct record *record)
{
	uint64_t mark;

	return read_part(record, offsetof(struct ledger, last_notice), &mark, sizeof(mark)) ? mark :
											      0;
}

static int compare_numbers(const void *a, const void *b)
{
	const struct ledger_notice *first = a, *second = b;

	return (first->number > second->number) - (first->number < second->number);
}

void notices_tell(const struct record *record, uint64_t mark, int fd)
{
	const size_t size = LEDGER_NOTICES * sizeof(struct ledger_notice);
	scoped_heap struct ledger_notice *notices = xrealloc(NULL, size);

	if (!read_part(record, offsetof(struct ledger, notices), notices, size))
		return;
	qsort(notices, LEDGER_NOTICES, sizeof(*notices), compare_numbers);
	for (struct ledger_notice *notice = notices; notice < notices + LEDGER_NOTICES; notice++) {
		const size_t len = strnlen(notice->text, sizeof(notice->text));

		text_sanitize(notice->text, len);
		if (notice->number > mark)
			dprintf(fd, "wick: %.*s\n", (int)len, notice->text);
	}
	if (notices[0].number > mark + 1)
		dprintf(fd, "wick: those were the latest; 'wick audit --event network' has more\n");
}

int notices_open_ledger(const struct record *record, struct err *e)
{
	const int fd = openat(record->folder, RECORD_LEDGER, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	return fd < 0 ? fail_errno(e, "open the sandbox's ledger") : fd;
}

void notices_add(const struct record *record, const char *text)
{
	struct err ignored;
	scoped_fd fd = notices_open_ledger(record, &ignored);
	struct ledger *ledger = ledger_map(fd, &ignored);

	if (!ledger)
		return;
	ledger_note(ledger, text);
	ledger_unmap(ledger);
}
