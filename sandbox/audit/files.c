#include "sandbox/audit/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/fd.h"

#define WRITER_TIMEOUT_NS (5 * NS_PER_S)
#define WRITER_INTERVAL_US 1000

static bool parse_name(const char *name, struct audit_file *file)
{
	const size_t len = strlen(name), bare_len = AUDIT_DATE_LEN + strlen(AUDIT_SUFFIX);
	uint64_t number = UINT32_MAX;

	if (len < bare_len || len >= sizeof(file->name) ||
	    strspn(name, "0123456789-") != AUDIT_DATE_LEN || name[AUDIT_DATE_LEN] != '.' ||
	    strcmp(name + len - strlen(AUDIT_SUFFIX), AUDIT_SUFFIX) != 0)
		return false;
	if (len > bare_len &&
	    !parse_u64(name + AUDIT_DATE_LEN + 1, len - bare_len - 1, UINT32_MAX - 1, &number))
		return false;
	*file = (struct audit_file){ .number = number, .is_rotated = len > bare_len };
	memcpy(file->name, name, len + 1);
	memcpy(file->day, name, AUDIT_DATE_LEN);
	return true;
}

int audit_file_compare(const void *first, const void *second)
{
	const struct audit_file *a = first, *b = second;
	const int order = strcmp(a->day, b->day);

	return order ?: (a->number > b->number) - (a->number < b->number);
}

int audit_files_list(int dir, struct audit_files *files, struct err *e)
{
	scoped_listing *listing = listing_open(dir, ".");
	struct buffer found = { 0 };
	struct audit_file file;

	if (!listing)
		return fail_errno(e, "list the audit trail");
	for (const char *name; (name = listing_next(listing));) {
		if (parse_name(name, &file))
			buffer_append(&found, &file, sizeof(file));
	}

	struct audit_file *all = (struct audit_file *)found.bytes;
	*files = (struct audit_files){ .all = all, .count = found.len / sizeof(file) };
	if (files->count)
		qsort(all, files->count, sizeof(file), audit_file_compare);
	for (size_t i = 0; i < files->count; i++) {
		const bool is_first = !i || strcmp(all[i - 1].day, all[i].day) != 0;

		if (!all[i].is_rotated)
			all[i].number = is_first ? 1 : all[i - 1].number + 1;
	}
	return 0;
}

void audit_files_free(struct audit_files *files)
{
	free(files->all);
	*files = (struct audit_files){ 0 };
}

int audit_file_rotate(int dir, struct audit_file *file, struct err *e)
{
	struct audit_file rotated = *file;

	rotated.is_rotated = true;
	(void)snprintf(rotated.name, sizeof(rotated.name), "%s.%06" PRIu32 AUDIT_SUFFIX, file->day,
		       file->number);
	if (renameat(dir, file->name, dir, rotated.name) < 0)
		return fail_errno(e, "rotate %s", file->name);

	scoped_fd next = openat(dir, file->name, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	if (next < 0)
		return fail_errno(e, "create %s", file->name);
	*file = rotated;
	return 0;
}

/*
 * A read lease is refused while anyone has the file open for writing. Unlike the writers' lock,
 * the lease also reveals those that have not locked the file yet.
 */
void audit_file_await_writers(int fd)
{
	const uint64_t deadline = monotonic_ns() + WRITER_TIMEOUT_NS;

	fcntl(fd, F_SETSIG, SIGURG); /* or an open during the lease would kill us with SIGIO */
	while (fcntl(fd, F_SETLEASE, F_RDLCK) < 0) {
		if (errno != EAGAIN || monotonic_ns() >= deadline)
			return;
		usleep(WRITER_INTERVAL_US);
	}
	fcntl(fd, F_SETLEASE, F_UNLCK);
}
