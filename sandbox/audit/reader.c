/* Prints the lines of the audit trail that a query asks for, across rotations and trims. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/audit.h"
#include "sandbox/audit/files.h"
#include "sandbox/store/record.h"
#include "sandbox/store/staging.h"

#define READ_SIZE (256 * KiB)
#define FOLLOW_INTERVAL_MS 100
#define TIME_PATTERN "0000-00-00T00:00:00.000000Z"

struct filter {
	const struct audit_query *query;
	FILE *to;
	json_t *labels;
	char since[AUDIT_TIME_SIZE];
};

/* The reader's position. The file stays open, since it may be rotated or replaced. */
struct cursor {
	struct audit_file file;
	int fd;
	off_t offset;
};

static bool parse_age(const char *text, char since[AUDIT_TIME_SIZE])
{
	static const char units[] = "smhd";
	static const uint64_t seconds[] = { 1, 60, 3600, 86400 };
	const size_t len = strlen(text);
	const char *unit = len ? strchr(units, text[len - 1]) : NULL;
	const uint64_t now = realtime_ns();
	uint64_t count;

	if (!unit || !parse_u64(text, len - 1, UINT32_MAX, &count))
		return false;
	audit_format_time(since,
			  now - min_u64(count * seconds[unit - units], now / NS_PER_S) * NS_PER_S);
	return true;
}

/* Times in the trail's own form compare as text, and so do their prefixes. */
static bool parse_time(const char *text, char since[AUDIT_TIME_SIZE])
{
	size_t len = strlen(text);

	len -= len && text[len - 1] == 'Z';
	if (len < AUDIT_DATE_LEN || len >= strlen(TIME_PATTERN))
		return false;
	for (size_t i = 0; i < len; i++) {
		if (TIME_PATTERN[i] == '0' ? text[i] < '0' || text[i] > '9' :
					     text[i] != TIME_PATTERN[i])
			return false;
		since[i] = text[i];
	}
	return true;
}

static bool has_any(json_t *entry, const char *key, char *const *wanted)
{
	bool is_found = !wanted || !*wanted;

	for (; !is_found && *wanted; wanted++)
		is_found = strcmp(text_at(entry, key), *wanted) == 0;
	return is_found;
}

static void print_if_wanted(const struct filter *filter, const char *line, size_t len)
{
	json_auto_t *entry = json_loadb(line, len, JSON_ALLOW_NUL, NULL);
	const char *time = text_or_null_at(entry, "time");

	if (time && strcmp(time, filter->since) >= 0 &&
	    has_any(entry, "sandbox", (char *[]){ (char *)filter->query->sandbox, NULL }) &&
	    has_any(entry, "event", filter->query->events) &&
	    labels_include(json_object_get(entry, "labels"), filter->labels))
		(void)fwrite(line, 1, len, filter->to);
}

/* Leaves a last line that is not whole for the next time. */
static int print_new_lines(const struct filter *filter, struct cursor *cursor, struct err *e)
{
	scoped_buffer text = { 0 };
	ssize_t got = 0;

	while (cursor->fd >= 0 && (got = pread(cursor->fd, buffer_reserve(&text, READ_SIZE),
					       READ_SIZE, cursor->offset + (off_t)text.len)) > 0) {
		const char *line = (char *)text.bytes, *end = line + (text.len += got);

		for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1)
			print_if_wanted(filter, line, next + 1 - line);
		cursor->offset += line - (char *)text.bytes;
		buffer_consume(&text, line - (char *)text.bytes);
	}
	return got < 0 ? fail_errno(e, "read the audit trail %s", cursor->file.name) : 0;
}

/* Returns whether a file comes after the cursor's. */
static int find_next(int dir, const struct cursor *cursor, struct audit_file *next, struct err *e)
{
	const bool has_moved = cursor->fd >= 0 && !dir_has_name(cursor->fd, dir, cursor->file.name);
	scoped_audit_files files = { 0 };

	if (audit_files_list(dir, &files, e) < 0)
		return -1;
	for (size_t i = 0; i < files.count; i++) {
		*next = files.all[i];
		if (audit_file_compare(next, &cursor->file) > 0)
			return 1;
	}
	/* A day's numbers begin again if the user moves its files away. */
	return files.count && has_moved && strcmp(next->name, cursor->file.name) == 0 &&
	       !next->is_rotated;
}

/* The cursor stays as it is if @next has been rotated or removed since it was found. */
static int advance(int dir, struct cursor *cursor, const struct audit_file *next, struct err *e)
{
	scoped_fd fd = openat(dir, next->name, O_RDONLY | O_CLOEXEC);
	struct audit_file again = *next;

	if (fd < 0 && errno != ENOENT)
		return fail_errno(e, "read the audit trail %s", next->name);

	const int is_found = find_next(dir, cursor, &again, e);
	if (is_found <= 0 || strcmp(again.name, next->name) != 0 || again.number != next->number)
		return is_found;
	fd_drop(&cursor->fd);
	*cursor = (struct cursor){ .file = *next, .fd = fd_take(&fd) };
	return 0;
}

static void cursor_close(struct cursor *cursor)
{
	fd_drop(&cursor->fd);
}

static int print_trail(const struct filter *filter, int dir, struct err *e)
{
	scoped(cursor_close) struct cursor cursor = { .fd = -1 };
	struct pollfd output = { .fd = fileno(filter->to) }; /* which reports a hang-up */

	memcpy(cursor.file.day, filter->since, AUDIT_DATE_LEN);
	for (;;) {
		/* The next file is looked for first, so that the present one is read to its end. */
		struct audit_file next;
		const int has_next = find_next(dir, &cursor, &next, e);

		if (has_next > 0 && cursor.fd >= 0)
			audit_file_await_writers(cursor.fd);
		if (has_next < 0 || print_new_lines(filter, &cursor, e) < 0)
			return -1;
		if (has_next && advance(dir, &cursor, &next, e) < 0)
			return -1;
		if (!has_next && (!filter->query->follows || fflush(filter->to) != 0 ||
				  poll(&output, 1, FOLLOW_INTERVAL_MS) > 0))
			return 0;
	}
}

int audit_print(const struct audit_query *query, FILE *to, struct err *e)
{
	json_auto_t *labels = labels_make(NULL, query->labels, e);
	struct filter filter = { .query = query, .to = to, .labels = labels };
	const char *since = query->since;

	if (!labels)
		return -1;
	if (since && !parse_age(since, filter.since) && !parse_time(since, filter.since))
		return fail_as(
			e, ERR_INVALID,
			"--since '%s' is invalid; give an age such as 90s, 15m, 2h or 7d, or "
			"a time in UTC such as 2030-01-31T12:00",
			since);

	scoped_fd dir = store_open(STORE_AUDIT, e);
	if (dir < 0)
		return -1;
	return print_trail(&filter, dir, e);
}
