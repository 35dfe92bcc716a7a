/* wick audit */
#include "sandbox/audit.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "sandbox/labels.h"
#include "sandbox/store.h"

#define READ_SIZE (256 * KiB)
#define FOLLOW_INTERVAL_MS 100
#define TIME_PATTERN "0000-00-00T00:00:00.000000Z"

struct query {
	const char *sandbox, *event;
	json_t *labels;
	char since[AUDIT_TIME_SIZE];
};

/* Where the reading stands. */
struct place {
	char *day; /* the file's name */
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

static void print_if_wanted(const struct query *query, const char *line, size_t len)
{
	json_auto_t *entry = json_loadb(line, len, JSON_ALLOW_NUL, NULL);
	const char *time = text_or_null_at(entry, "time");

	if (time && strcmp(time, query->since) >= 0 && has(entry, "sandbox", query->sandbox) &&
	    has(entry, "event", query->event) &&
	    labels_include(json_object_get(entry, "labels"), query->labels))
		(void)fwrite(line, 1, len, stdout);
}

/* Leaves a last line that is not whole for the next time. */
static int print_new_lines(const struct query *query, int folder, struct place *place,
			   struct err *e)
{
	scoped_fd fd = openat(folder, place->day, O_RDONLY | O_CLOEXEC);
	scoped_buffer text = { 0 };
	ssize_t got = fd < 0 ? -1 : 0;

	while (fd >= 0 && (got = pread(fd, buffer_reserve(&text, READ_SIZE), READ_SIZE,
				       place->offset + (off_t)text.len)) > 0) {
		const char *line = (char *)text.bytes, *end = line + (text.len += got);

		for (const char *next; (next = memchr(line, '\n', end - line)); line = next + 1)
			print_if_wanted(query, line, next + 1 - line);
		place->offset += line - (char *)text.bytes;
		buffer_consume(&text, line - (char *)text.bytes);
	}
	return got < 0 && errno != ENOENT ? fail_errno(e, "read the audit trail %s", place->day) :
					    0;
}

static char *day_after(int folder, const char *day)
{
	scoped_listing *listing = listing_open(folder, ".");
	char *next = NULL;

	for (const char *name; (name = listing_next(listing));) {
		if (strlen(name) <= AUDIT_DATE_LEN ||
		    strcmp(name + AUDIT_DATE_LEN, AUDIT_SUFFIX) != 0 || strcmp(name, day) <= 0 ||
		    (next && strcmp(name, next) >= 0))
			continue;
		free(next);
		next = xstrdup(name);
	}
	return next;
}

static int print_trail(const struct query *query, int folder, bool follows, struct err *e)
{
	scoped_heap char *day = xasprintf("%.*s", (int)AUDIT_DATE_LEN, query->since);

	for (struct place place = { day };;) {
		/* Looked for first, so that the day before is read to its end. */
		scoped_heap char *next = day_after(folder, day);

		if (print_new_lines(query, folder, &place, e) < 0)
			return -1;
		if (next) {
			free(day);
			day = xstrdup(next);
			place = (struct place){ day };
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
	struct query query = { options->operands[0], options->text[OPTION_EVENT], labels };

	if (!labels)
		return -1;
	if (since && !parse_age(since, query.since) && !parse_time(since, query.since))
		return fail(e,
			    "--since '%s' is invalid; give an age such as 90s, 15m, 2h or 7d, or a "
			    "time in UTC such as 2030-01-31T12:00",
			    since);

	scoped_fd folder = store_open(STORE_AUDIT, e);
	return folder < 0 ? -1 : print_trail(&query, folder, options->text[OPTION_FOLLOW], e);
}

const struct subcommand audit_command = {
	.name = "audit",
	.summary = "show what sandboxes have done",
	.help = "Usage: wick audit [OPTION]... [SANDBOX]\n"
		"Print the audit trail, as JSON Lines, oldest first.\n"
		"\n"
		"  --event NAME       only these, such as exec, exit or limit\n"
		"  --label KEY=VALUE  only those with this label; repeatable\n"
		"  --since WHEN       an age such as 15m, or a time in UTC such as "
		"2030-01-31T12:00\n"
		"  -f, --follow       go on printing new ones\n",
	.options = BIT(OPTION_EVENT) | BIT(OPTION_LABEL) | BIT(OPTION_SINCE) | BIT(OPTION_FOLLOW) |
		   BIT(OPTION_JSON),
	.operands_max = 1,
	.run = audit,
};
