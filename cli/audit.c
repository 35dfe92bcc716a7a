/* wick audit, and wick audit-limit */
#include "sandbox/audit/writer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "sandbox/audit/limit.h"
#include "sandbox/audit/trim.h"
#include "sandbox/store.h"
#include "sandbox/store/labels.h"
#include "sandbox/store/staging.h"

#define READ_SIZE (256 * KiB)
#define FOLLOW_INTERVAL_MS 100
#define TIME_PATTERN "0000-00-00T00:00:00.000000Z"

struct query {
	const char *sandbox;
	char *const *events;
	json_t *labels;
	char since[AUDIT_TIME_SIZE];
};

/* Where the reading stands. The file stays open, since it may be rotated or replaced. */
struct place {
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

/* Times in the trail's own form compare as text, and so does any beginning of one. */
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

static bool has(json_t *entry, const char *key, const char *wanted)
{
	return !wanted || strcmp(text_or_null_at(entry, key) ?: "", wanted) == 0;
}

static bool has_any(json_t *entry, const char *key, char *const *wanted)
{
	bool is_found = !*wanted;

	for (; *wanted; wanted++)
		is_found |= has(entry, key, *wanted);
	return is_found;
}

static void print_if_wanted(const struct query *query, const char *line, size_t len)
{
	json_auto_t *entry = json_loadb(line, len, JSON_ALLOW_NUL, NULL);
	const char *time = text_or_null_at(entry, "time");

	if (time && strcmp(time, query->since) >= 0 && has(entry, "sandbox", query->sandbox) &&
	    has_any(entry, "event", query->events) &&
	    labels_include(json_object_get(entry, "labels"), query->labels))
		(void)fwrite(line, 1, len, stdout);
}

/* Leaves a last line that is not whole for the next time. */
static int print_new_lines(const struct query *query, struct place *place, struct err *e)
{
	scoped_buffer text = { 0 };
	ssize_t got = 0;

	while (place->fd >= 0 && (got = pread(place->fd, buffer_reserve(&text, READ_SIZE),
					      READ_SIZE, place->offset + (off_t)text.len)) > 0) {
		const char *line = (char *)text.bytes, *end = line + (text.len += got);

		for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1)
			print_if_wanted(query, line, next + 1 - line);
		place->offset += line - (char *)text.bytes;
		buffer_consume(&text, line - (char *)text.bytes);
	}
	return got < 0 ? fail_errno(e, "read the audit trail %s", place->file.name) : 0;
}

/* Returns whether a file comes after the place's. */
static int find_next(int dir, const struct place *place, struct audit_file *next, struct err *e)
{
	const bool has_moved = place->fd >= 0 && !dir_has_name(place->fd, dir, place->file.name);
	scoped_audit_files files = { 0 };

	if (audit_files_list(dir, &files, e) < 0)
		return -1;
	for (size_t i = 0; i < files.count; i++) {
		*next = files.all[i];
		if (audit_file_compare(next, &place->file) > 0)
			return 1;
	}
	/* A day's numbers begin again if the user moves its files away. */
	return files.count && has_moved && strcmp(next->name, place->file.name) == 0 &&
	       !next->is_rotated;
}

/* The place stays as it is if @next has been rotated or removed since it was found. */
static int move_on(int dir, struct place *place, const struct audit_file *next, struct err *e)
{
	scoped_fd fd = openat(dir, next->name, O_RDONLY | O_CLOEXEC);
	struct audit_file again = *next;

	if (fd < 0 && errno != ENOENT)
		return fail_errno(e, "read the audit trail %s", next->name);

	const int is_found = find_next(dir, place, &again, e);
	if (is_found <= 0 || strcmp(again.name, next->name) != 0 || again.number != next->number)
		return is_found;
	fd_drop(&place->fd);
	*place = (struct place){ .file = *next, .fd = fd_take(&fd) };
	return 0;
}

static void place_close(struct place *place)
{
	fd_drop(&place->fd);
}

static int print_trail(const struct query *query, int dir, bool follows, struct err *e)
{
	scoped(place_close) struct place place = { .fd = -1 };

	memcpy(place.file.day, query->since, AUDIT_DATE_LEN);
	for (;;) {
		/* Looked for first, so that the present file is read to its end. */
		struct audit_file next;
		const int has_next = find_next(dir, &place, &next, e);

		if (has_next > 0 && place.fd >= 0)
			audit_file_await_writers(place.fd);
		if (has_next < 0 || print_new_lines(query, &place, e) < 0)
			return -1;
		if (has_next) {
			if (move_on(dir, &place, &next, e) < 0)
				return -1;
		} else if (!follows || fflush(stdout) != 0 ||
			   poll(&(struct pollfd){ STDOUT_FILENO }, 1, FOLLOW_INTERVAL_MS) > 0) {
			return 0;
		}
	}
}

static int audit(const struct options *options, struct err *e)
{
	const char *since = options->text[OPTION_SINCE];
	json_auto_t *labels = labels_make(NULL, options->lists[OPTION_LABEL], e);
	struct query query = { .sandbox = options->operands[0],
			       .events = options->lists[OPTION_EVENT],
			       .labels = labels };

	if (!labels)
		return -1;
	if (since && !parse_age(since, query.since) && !parse_time(since, query.since))
		return fail(e,
			    "--since '%s' is invalid; give an age such as 90s, 15m, 2h or 7d, or a "
			    "time in UTC such as 2030-01-31T12:00",
			    since);

	scoped_fd dir = store_open(STORE_AUDIT, e);
	return dir < 0 ? -1 : print_trail(&query, dir, options->text[OPTION_FOLLOW], e);
}

const struct subcommand audit_command = {
	.name = "audit",
	.summary = "show what sandboxes have done",
	.help = "Usage: wick audit [OPTION]... [SANDBOX]\n"
		"Print the audit trail, as JSON Lines, oldest first.\n"
		"\n"
		"  --event NAME       only these, such as exec, exit or limit; repeatable\n"
		"  --label KEY=VALUE  only those with this label; repeatable\n"
		"  --since WHEN       an age such as 15m, or a time in UTC such as "
		"2030-01-31T12:00\n"
		"  -f, --follow       go on printing new ones\n",
	.options = TAKES(OPTION_EVENT) | TAKES(OPTION_LABEL) | TAKES(OPTION_SINCE) |
		   TAKES(OPTION_FOLLOW) | TAKES(OPTION_JSON),
	.operands_max = 1,
	.run = audit,
};

static int print_limit(int dir, bool as_json, struct err *e)
{
	scoped_audit_limit limit = { 0 };
	scoped_audit_files files = { 0 };

	if (audit_limit_load(dir, &limit, e) < 0 || audit_files_list(dir, &files, e) < 0)
		return -1;

	const struct audit_usage usage = audit_limit_measure(&limit, dir, &files);
	if (as_json)
		return print_json(json_pack("{sI sI sI}", "max_mib",
					    (json_int_t)(limit.max_bytes / MiB), "bytes",
					    (json_int_t)usage.counted, "exempt_bytes",
					    (json_int_t)usage.exempt));
	printf("The audit trail takes %.1f of %" PRIu64 " MiB.\n", (double)usage.counted / MiB,
	       limit.max_bytes / MiB);
	if (usage.exempt)
		printf("Another %.1f MiB are from before it had a limit, and stay until you set "
		       "one.\n",
		       (double)usage.exempt / MiB);
	return 0;
}

static int audit_limit(const struct options *options, struct err *e)
{
	const char *text = options->operands[0];
	uint64_t mib = 0;

	if (text && (!parse_u64(text, strlen(text), AUDIT_LIMIT_MAX_MIB, &mib) || !mib))
		return fail(e, "the limit '%.200s' is invalid; give a number of MiB from 1 to %d",
			    text, AUDIT_LIMIT_MAX_MIB);

	scoped_fd dir = audit_lock(e);
	if (dir < 0)
		return -1;
	if (mib && audit_limit_set(dir, mib, e) < 0)
		return -1;
	if (mib && audit_trim(dir, e) < 0)
		return -1;
	return print_limit(dir, options->text[OPTION_JSON], e);
}

const struct subcommand audit_limit_command = {
	.name = "audit-limit",
	.summary = "show or set how large the audit trail may grow",
	.help = "Usage: wick audit-limit [--json] [MIB]\n"
		"Print the audit trail's size and its limit, which is 1024 MiB by default. With "
		"MIB,\n"
		"set the limit for this store, and at once drop what does not fit.\n",
	.options = TAKES(OPTION_JSON),
	.operands_max = 1,
	.run = audit_limit,
};
