/*
 * Each line has an owner: its sandbox, whose network events count apart from its others. Owners
 * that hold more than their share lose their own oldest lines, the largest owner first. Only if
 * that is not enough do the oldest lines of all go. So a guest's flood costs nothing but itself.
 */
#include "sandbox/audit_trim.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/audit.h"
#include "sandbox/audit_limit.h"
#include "sandbox/outcome.h"
#include "sandbox/store.h"

#define SHARES 64 /* in the limit */
#define ROUNDS_MAX 8
#define USAGES_MIN 4096 /* before the first merge */
#define PART_PREFIX ".part-"
#define CLOCK_MARGIN_NS (60 * NS_PER_S)

struct usage {
	uint64_t owner; /* a hash */
	uint64_t bytes;
};

/* What is to be dropped of one owner's lines, or of the oldest. */
struct cut {
	uint64_t owner;
	uint64_t bytes_due;
	/* Of the present file. */
	uint64_t lines, bytes;
	char *first_line, last_time[AUDIT_TIME_SIZE];
};

struct trim {
	int folder;
	uint64_t seed;
	struct audit_limit limit;
	struct audit_files files;
	struct cut *cuts; /* ordered by owner, and then one more for the oldest lines */
	size_t owner_count;
};

struct reader {
	FILE *file;
	uint64_t exempt, offset;
	char *line;
	size_t len, capacity;
	bool is_exempt; /* the line */
};

static void reader_close(struct reader *reader)
{
	if (reader->file)
		(void)fclose(reader->file);
	free(reader->line);
}

/* A file that the user has deleted meanwhile is empty. */
static int reader_open(struct reader *reader, const struct trim *trim, size_t index, struct err *e)
{
	const char *name = trim->files.all[index].name;
	scoped_heap char *path = path_through(trim->folder, name);

	reader->exempt = audit_limit_exempts(&trim->limit, &trim->files, index);
	reader->file = fopen(path, "re");
	return reader->file || errno == ENOENT ? 0 : fail_errno(e, "read %s", name);
}

static bool reader_next(struct reader *reader)
{
	const ssize_t len = reader->file ? getline(&reader->line, &reader->capacity, reader->file) :
					   -1;

	if (len < 0)
		return false;
	reader->is_exempt = reader->offset < reader->exempt;
	reader->len = len;
	reader->offset += len;
	return true;
}

/* For a pass that copies nothing. It may begin within a line, which then counts as nobody's. */
static void reader_skip_exempt(struct reader *reader)
{
	if (reader->file && fseeko(reader->file, (off_t)reader->exempt, SEEK_SET) == 0)
		reader->offset = reader->exempt;
}

struct span {
	const char *text;
	size_t len;
};

/*
 * The value of a line's first member with this quoted name, up to any quote. That suffices for the
 * members that each line begins with, and is far quicker than parsing it.
 */
static struct span find_member(const char *line, const char *quoted_name)
{
	const char *at = strstr(line, quoted_name);

	if (!at)
		return (struct span){ .text = "" };
	at += strlen(quoted_name);
	at += strspn(at, ": \"");
	return (struct span){ .text = at, .len = strcspn(at, "\"") };
}

static bool span_is(struct span span, const char *text)
{
	return span.len == strlen(text) && memcmp(span.text, text, span.len) == 0;
}

static uint64_t owner_of(const struct trim *trim, const char *line)
{
	const bool is_network = span_is(find_member(line, "\"event\""), "network");
	const struct span sandbox = find_member(line, "\"sandbox\"");
	const uint64_t owner = XXH64(sandbox.text, sandbox.len, trim->seed + is_network);

	if (!span_is(sandbox, AUDIT_BUILD_ID))
		return owner;

	const struct span build = find_member(line, "\"build\"");
	return XXH64(build.text, build.len, owner);
}

/* For both a usage and a cut, which begin with their owner. */
static int compare_owners(const void *a, const void *b)
{
	const uint64_t *first = a, *second = b;

	return (*first > *second) - (*first < *second);
}

/* Leaves one for each owner, in order. Returns how many that is. */
static size_t merge_usages(struct buffer *buffer)
{
	struct usage *all = (struct usage *)buffer->bytes;
	const size_t count = buffer->len / sizeof(*all);
	size_t merged = 0;

	if (count)
		qsort(all, count, sizeof(*all), compare_owners);
	for (size_t i = 0; i < count; i++) {
		if (merged && all[merged - 1].owner == all[i].owner)
			all[merged - 1].bytes += all[i].bytes;
		else
			all[merged++] = all[i];
	}
	buffer->len = merged * sizeof(*all);
	return merged;
}

/* A trail can have a million owners, for whom an array takes far less memory than a table. */
static int count_usages(const struct trim *trim, struct buffer *usages, struct err *e)
{
	size_t merge_at = USAGES_MIN;

	for (size_t i = 0; i < trim->files.count; i++) {
		scoped(reader_close) struct reader reader = { 0 };

		if (reader_open(&reader, trim, i, e) < 0)
			return -1;
		for (reader_skip_exempt(&reader); reader_next(&reader);) {
			const struct usage usage = { .owner = owner_of(trim, reader.line),
						     .bytes = reader.len };

			buffer_append(usages, &usage, sizeof(usage));
			if (usages->len / sizeof(usage) >= merge_at)
				merge_at = USAGES_MIN + 2 * merge_usages(usages);
		}
	}
	merge_usages(usages);
	return 0;
}

static uint64_t bytes_above(const struct buffer *usages, uint64_t cap)
{
	const struct usage *all = (const struct usage *)usages->bytes;
	uint64_t sum = 0;

	for (size_t i = 0; i < usages->len / sizeof(*all); i++)
		sum += all[i].bytes - min_u64(all[i].bytes, cap);
	return sum;
}

/* The highest cap on each owner that frees @excess bytes, but no lower one than @share. */
static uint64_t find_cap(const struct buffer *usages, uint64_t share, uint64_t excess)
{
	uint64_t low = share, high = bytes_above(usages, 0);

	while (low < high) {
		const uint64_t middle = high - (high - low) / 2;

		if (bytes_above(usages, middle) >= excess)
			low = middle;
		else
			high = middle - 1;
	}
	return low;
}

static int plan_cuts(struct trim *trim, struct err *e)
{
	const uint64_t target = trim->limit.max_bytes / 4 * 3;
	scoped_buffer usages = { 0 };
	struct buffer cuts = { 0 };

	if (count_usages(trim, &usages, e) < 0)
		return -1;

	const struct usage *all = (struct usage *)usages.bytes;
	const uint64_t total = bytes_above(&usages, 0), excess = total - min_u64(total, target);
	const uint64_t cap = find_cap(&usages, trim->limit.max_bytes / SHARES, excess);
	for (size_t i = 0; i < usages.len / sizeof(*all); i++) {
		const struct cut cut = { .owner = all[i].owner, .bytes_due = all[i].bytes - cap };

		if (all[i].bytes > cap)
			buffer_append(&cuts, &cut, sizeof(cut));
	}
	trim->owner_count = cuts.len / sizeof(struct cut);

	const struct cut oldest = { .bytes_due = excess -
						 min_u64(excess, bytes_above(&usages, cap)) };
	buffer_append(&cuts, &oldest, sizeof(oldest));
	trim->cuts = (struct cut *)cuts.bytes;
	return 0;
}

/* Returns the cut that the reader's line falls to, or NULL if it stays. */
static struct cut *find_cut(const struct trim *trim, const struct reader *reader)
{
	struct cut *oldest = &trim->cuts[trim->owner_count];

	if (reader->is_exempt)
		return NULL;

	const uint64_t owner = owner_of(trim, reader->line);
	struct cut *own = bsearch(&owner, trim->cuts, trim->owner_count, sizeof(*own),
				  compare_owners);
	if (own && own->bytes_due)
		return own;
	return oldest->bytes_due ? oldest : NULL;
}

static void count_dropped(struct cut *cut, const struct reader *reader)
{
	const struct span time = find_member(reader->line, "\"time\"");

	cut->bytes_due -= min_u64(cut->bytes_due, reader->len);
	cut->lines++;
	cut->bytes += reader->len;
	if (!cut->first_line)
		cut->first_line = xstrdup(reader->line);
	(void)snprintf(cut->last_time, sizeof(cut->last_time), "%.*s", (int)time.len, time.text);
}

/* An owner's loss is recorded under its own name and labels, where a query for its lines finds it.
 */
static int record_cut(struct cut *cut, bool has_owner, struct err *e)
{
	json_auto_t *first = json_loads(cut->first_line, JSON_ALLOW_NUL, NULL);
	const char *sandbox = has_owner ? text_or_null_at(first, "sandbox") : NULL;
	const bool is_network = strcmp(text_at(first, "event"), "network") == 0;
	struct record record = { .folder = -1, .json = has_owner ? first : NULL };
	json_t *details = json_pack("{ss ss* sI sI ss so}", "reason", has_owner ? "share" : "age",
				    "of", has_owner && is_network ? "network" : NULL, "lines",
				    (json_int_t)cut->lines, "bytes", (json_int_t)cut->bytes,
				    "first_time", text_at(first, "time"), "last_time",
				    json_string(cut->last_time) ?: json_string(""));

	(void)snprintf(record.id, sizeof(record.id), "%s", sandbox ?: AUDIT_TRAIL_ID);
	free(cut->first_line);
	*cut = (struct cut){ .owner = cut->owner, .bytes_due = cut->bytes_due };
	return audit_write(&record, "drop", details, e);
}

static int record_cuts(struct trim *trim, struct err *e)
{
	for (size_t i = 0; i <= trim->owner_count; i++) {
		if (trim->cuts[i].lines && record_cut(&trim->cuts[i], i < trim->owner_count, e) < 0)
			return -1;
	}
	return 0;
}

/* Returns the size of the copy, which is on the disk by then, or -1. */
static off_t copy_kept_lines(struct trim *trim, struct reader *reader, const char *to_name,
			     struct err *e)
{
	scoped_fd to = openat(trim->folder, to_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	scoped_buffer kept = { 0 };

	if (to < 0)
		return fail_errno(e, "create a copy");
	while (reader_next(reader)) {
		struct cut *cut = find_cut(trim, reader);

		if (cut)
			count_dropped(cut, reader);
		else
			buffer_append(&kept, reader->line, reader->len);
		if (kept.len < MiB)
			continue;
		if (write_all(to, kept.bytes, kept.len) < 0)
			return fail_errno(e, "write a copy");
		kept.len = 0;
	}
	if (!feof(reader->file))
		return fail_errno(e, "read it");
	if (write_all(to, kept.bytes, kept.len) < 0 || fsync(to) < 0)
		return fail_errno(e, "write a copy");
	return lseek(to, 0, SEEK_CUR);
}

/* The highest number of a day stays while DATE.jsonl exists, so that no number is used again. */
static bool holds_last_number(const struct audit_files *files, size_t index)
{
	const struct audit_file *file = &files->all[index], *next = file + 1;

	return index + 1 < files->count && !next->is_rotated && strcmp(next->day, file->day) == 0;
}

/* The loss is recorded first, so that a crash cannot hide it. */
static int replace_file(struct trim *trim, struct reader *reader, size_t index, const char *part,
			struct err *e)
{
	struct audit_file *file = &trim->files.all[index];
	const off_t size = copy_kept_lines(trim, reader, part, e);

	if (size < 0 || record_cuts(trim, e) < 0)
		return -1;
	if (!size && !file->is_rotated)
		return unlinkat(trim->folder, file->name, 0) < 0 ? fail_errno(e, "remove it") : 0;
	if (renameat(trim->folder, part, trim->folder, file->name) < 0)
		return fail_errno(e, "replace it");
	return 0;
}

static bool may_get_more_lines(const struct audit_file *file)
{
	char recent[AUDIT_TIME_SIZE];

	audit_format_time(recent, realtime_ns() - CLOCK_MARGIN_NS);
	return !file->is_rotated && strncmp(file->day, recent, AUDIT_DATE_LEN) >= 0;
}

static int trim_file(struct trim *trim, size_t index, struct err *e)
{
	struct audit_file *file = &trim->files.all[index];
	scoped(reader_close) struct reader reader = { 0 };
	bool loses_lines = false;

	if (reader_open(&reader, trim, index, e) < 0)
		return -1;
	for (reader_skip_exempt(&reader); !loses_lines && reader_next(&reader);)
		loses_lines = find_cut(trim, &reader);
	if (!loses_lines)
		return 0;
	if (may_get_more_lines(file) && audit_file_rotate(trim->folder, file, e) < 0)
		return -1;
	audit_file_await_writers(fileno(reader.file));
	if (fseeko(reader.file, 0, SEEK_SET) < 0)
		return fail_errno(e, "read %s", file->name);
	reader.offset = 0;

	scoped_heap char *part = xasprintf(PART_PREFIX "%" PRIx64, trim->seed);
	const int result = replace_file(trim, &reader, index, part, e);
	unlinkat(trim->folder, part, 0);
	return result < 0 ? wrap(e, "%s", file->name) : 0;
}

static bool has_bytes_due(const struct trim *trim)
{
	for (size_t i = 0; i <= trim->owner_count; i++) {
		if (trim->cuts[i].bytes_due)
			return true;
	}
	return false;
}

/* What a trim that was killed has left. */
static void remove_parts(int folder)
{
	scoped_listing *listing = listing_open(folder, ".");

	for (const char *name; (name = listing_next(listing));) {
		if (strncmp(name, PART_PREFIX, strlen(PART_PREFIX)) == 0)
			unlinkat(folder, name, 0);
	}
}

static int remove_empty_files(int folder, struct err *e)
{
	scoped_audit_files files = { 0 };
	struct stat st;

	if (audit_files_list(folder, &files, e) < 0)
		return -1;
	for (size_t i = 0; i < files.count; i++) {
		const char *name = files.all[i].name;

		if (files.all[i].is_rotated && !holds_last_number(&files, i) &&
		    fstatat(folder, name, &st, 0) == 0 && !st.st_size)
			unlinkat(folder, name, 0);
	}
	return 0;
}

static void trim_free(struct trim *trim)
{
	for (size_t i = 0; trim->cuts && i <= trim->owner_count; i++)
		free(trim->cuts[i].first_line);
	free(trim->cuts);
	audit_files_free(&trim->files);
	audit_limit_free(&trim->limit);
}

/* Returns whether it had to. */
static int trim_once(int folder, struct err *e)
{
	scoped(trim_free) struct trim trim = { .folder = folder, .seed = store_random() };

	if (audit_limit_load(folder, &trim.limit, e) < 0 ||
	    audit_files_list(folder, &trim.files, e) < 0)
		return -1;
	if (!audit_limit_is_near(&trim.limit,
				 audit_limit_measure(&trim.limit, folder, &trim.files)))
		return 0;
	if (plan_cuts(&trim, e) < 0)
		return -1;
	for (size_t i = 0; i < trim.files.count && has_bytes_due(&trim); i++) {
		if (trim_file(&trim, i, e) < 0)
			return -1;
	}
	return remove_empty_files(folder, e) < 0 ? -1 : 1;
}

/* Writers go on meanwhile, and start no other trim while we have the lock. */
int audit_trim(int folder, struct err *e)
{
	int result = 1;

	remove_parts(folder);
	for (int round = 0; round < ROUNDS_MAX && result > 0; round++)
		result = trim_once(folder, e);
	return result < 0 ? wrap(e, "trim the audit trail") : 0;
}

void audit_trim_unattended(void)
{
	const struct record trail = { .folder = -1, .id = AUDIT_TRAIL_ID };
	struct err e;
	scoped_fd folder = audit_lock(&e);

	if (folder >= 0 && audit_trim(folder, &e) < 0)
		audit_note(&trail, "trim", json_pack("{so}", "error", json_printable(e.text)));
}
