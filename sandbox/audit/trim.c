/* Drops lines from an audit trail that nears its limit, and records in it what was dropped. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/audit/limit.h"
#include "sandbox/audit/trim_plan.h"
#include "sandbox/audit/writer.h"
#include "sandbox/store.h"

#define ROUNDS_MAX 8
#define SPACE_MARGIN (64 * MiB)
#define PART_PREFIX ".part-"
#define CLOCK_MARGIN_NS (60 * NS_PER_S)

/* The lines that a quota has dropped from the present file. */
struct loss {
	uint64_t lines, bytes;
	struct buffer first_line, last_line;
};

struct trim {
	int dir;
	struct audit_files files;
	struct audit_usage usage;
	struct audit_plan plan;
	struct loss *losses; /* one for each of the plan's quotas */
};

struct reader {
	FILE *file;
	uint64_t exempt, offset;
	char *line;
	size_t len, capacity;
	bool line_is_exempt;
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
	scoped_heap char *path = path_at_fd(trim->dir, name);

	reader->exempt = trim->files.all[index].exempt;
	reader->file = fopen(path, "re");
	return reader->file || errno == ENOENT ? 0 : fail_errno(e, "read %s", name);
}

static bool reader_next(struct reader *reader)
{
	if (!reader->file)
		return false;

	const ssize_t len = getline(&reader->line, &reader->capacity, reader->file);
	if (len < 0)
		return false;
	reader->line_is_exempt = reader->offset < reader->exempt;
	reader->len = len;
	reader->offset += len;
	return true;
}

/* For a pass that copies nothing. The pass may begin within a line, which then has no owner. */
static void reader_skip_exempt(struct reader *reader)
{
	if (reader->file && fseeko(reader->file, (off_t)reader->exempt, SEEK_SET) == 0)
		reader->offset = reader->exempt;
}

static uint64_t free_space(int dir)
{
	struct statvfs st;

	return fstatvfs(dir, &st) < 0 ? UINT64_MAX : (uint64_t)st.f_bavail * st.f_frsize;
}

static int make_plan(struct trim *trim, struct err *e)
{
	uint64_t largest = 0;

	for (size_t i = 0; i < trim->files.count; i++) {
		scoped(reader_close) struct reader reader = { 0 };

		if (reader_open(&reader, trim, i, e) < 0)
			return -1;
		for (reader_skip_exempt(&reader); reader_next(&reader);)
			audit_plan_count(&trim->plan, reader.line, reader.len);
		if (reader.offset > reader.exempt)
			largest = max_u64(largest, reader.offset);
	}
	audit_plan_finish(&trim->plan, trim->usage.max_bytes,
			  free_space(trim->dir) < largest + SPACE_MARGIN);
	trim->losses = xzalloc(trim->plan.quota_count * sizeof(*trim->losses));
	return 0;
}

/* Returns how many bytes the plan would drop from the reader's file, and leaves the plan as it is.
 */
static uint64_t count_bytes_to_drop(const struct trim *trim, struct reader *reader)
{
	const size_t size = trim->plan.quota_count * sizeof(*trim->plan.quotas);
	scoped_heap struct drop_quota *quotas = memcpy(xzalloc(size), trim->plan.quotas, size);
	struct audit_plan trial = trim->plan;
	uint64_t bytes = 0;

	trial.quotas = quotas;
	for (reader_skip_exempt(reader); reader_next(reader);) {
		if (audit_plan_drop(&trial, reader->line, reader->len))
			bytes += reader->len;
	}
	return bytes;
}

static void loss_add(struct loss *loss, const struct reader *reader)
{
	if (!loss->lines)
		buffer_append(&loss->first_line, reader->line, reader->len);
	loss->last_line.len = 0;
	buffer_append(&loss->last_line, reader->line, reader->len);
	loss->lines++;
	loss->bytes += reader->len;
}

static void loss_clear(struct loss *loss)
{
	buffer_free(&loss->first_line);
	buffer_free(&loss->last_line);
	*loss = (struct loss){ 0 };
}

static json_t *parse_line(const struct buffer *line)
{
	return json_loadb((char *)line->bytes, line->len, JSON_ALLOW_NUL, NULL);
}

/* A sandbox's loss has its name and labels, so that a query for its lines finds it. */
static int record_loss(const struct loss *loss, enum quota_scope scope, struct err *e)
{
	json_auto_t *first = parse_line(&loss->first_line), *last = parse_line(&loss->last_line);
	const bool is_share = scope == QUOTA_OF_SANDBOX;
	const bool is_network = strcmp(text_at(first, "event"), "network") == 0;
	const char *sandbox = is_share ? text_or_null_at(first, "sandbox") : NULL;
	struct record record = { .dir = -1, .json = is_share ? first : NULL };
	json_t *details = json_pack("{ss ss* sI sI ss ss}", "reason", is_share ? "share" : "age",
				    "of", is_share && is_network ? "network" : NULL, "lines",
				    (json_int_t)loss->lines, "bytes", (json_int_t)loss->bytes,
				    "first_time", text_at(first, "time"), "last_time",
				    text_at(last, "time"));

	(void)snprintf(record.id, sizeof(record.id), "%s", sandbox ?: AUDIT_TRAIL_ID);
	return audit_write(&record, "drop", details, e);
}

static int record_losses(struct trim *trim, struct err *e)
{
	for (size_t i = 0; i < trim->plan.quota_count; i++) {
		struct loss *loss = &trim->losses[i];

		if (loss->lines && record_loss(loss, trim->plan.quotas[i].scope, e) < 0)
			return -1;
		loss_clear(loss);
	}
	return 0;
}

/* Returns the size of the copy, which is on the disk by then, or -1. */
static off_t copy_kept_lines(struct trim *trim, struct reader *reader, const char *to_name,
			     struct err *e)
{
	scoped_fd to = openat(trim->dir, to_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	scoped_buffer kept = { 0 };

	if (to < 0)
		return fail_errno(e, "create a copy");
	while (reader_next(reader)) {
		const struct drop_quota *quota = NULL;

		if (!reader->line_is_exempt)
			quota = audit_plan_drop(&trim->plan, reader->line, reader->len);
		if (quota)
			loss_add(&trim->losses[quota - trim->plan.quotas], reader);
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

	if (size < 0 || record_losses(trim, e) < 0)
		return -1;
	if (!size && !file->is_rotated)
		return unlinkat(trim->dir, file->name, 0) < 0 ? fail_errno(e, "remove it") : 0;
	if (renameat(trim->dir, part, trim->dir, file->name) < 0)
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

	if (reader_open(&reader, trim, index, e) < 0)
		return -1;

	const uint64_t lost = count_bytes_to_drop(trim, &reader), kept = reader.offset - lost;
	if (!lost)
		return 0;
	if (kept > free_space(trim->dir))
		return fail(e,
			    "%s: its shorter copy needs %" PRIu64
			    " MiB; free that much of the disk",
			    file->name, DIV_ROUND_UP(kept, MiB));
	if (may_get_more_lines(file) && audit_file_rotate(trim->dir, file, e) < 0)
		return -1;
	audit_file_await_writers(fileno(reader.file));
	if (fseeko(reader.file, 0, SEEK_SET) < 0)
		return fail_errno(e, "read %s", file->name);
	reader.offset = 0;

	scoped_heap char *part = xasprintf(PART_PREFIX "%" PRIx64, trim->plan.seed);
	const int result = replace_file(trim, &reader, index, part, e);
	unlinkat(trim->dir, part, 0);
	return result < 0 ? wrap(e, "%s", file->name) : 0;
}

/* Removes the copies that a killed trim has left. */
static void remove_parts(int dir)
{
	scoped_listing *listing = listing_open(dir, ".");

	for (const char *name; (name = listing_next(listing));) {
		if (strncmp(name, PART_PREFIX, strlen(PART_PREFIX)) == 0)
			unlinkat(dir, name, 0);
	}
}

static int remove_empty_files(int dir, struct err *e)
{
	scoped_audit_files files = { 0 };
	struct stat st;

	if (audit_files_list(dir, &files, e) < 0)
		return -1;
	for (size_t i = 0; i < files.count; i++) {
		const char *name = files.all[i].name;

		if (files.all[i].is_rotated && !holds_last_number(&files, i) &&
		    fstatat(dir, name, &st, 0) == 0 && !st.st_size)
			unlinkat(dir, name, 0);
	}
	return 0;
}

static void trim_free(struct trim *trim)
{
	for (size_t i = 0; trim->losses && i < trim->plan.quota_count; i++)
		loss_clear(&trim->losses[i]);
	free(trim->losses);
	audit_plan_free(&trim->plan);
	audit_files_free(&trim->files);
}

/* Returns 1 if the trail needed a trim. */
static int trim_once(int dir, struct err *e)
{
	scoped(trim_free) struct trim trim = { .dir = dir, .plan.seed = store_random() };

	if (audit_limit_measure(dir, &trim.files, &trim.usage, e) < 0)
		return -1;
	if (!audit_limit_is_near(trim.usage))
		return 0;
	if (make_plan(&trim, e) < 0)
		return -1;
	for (size_t i = 0; i < trim.files.count && !audit_plan_is_done(&trim.plan); i++) {
		if (trim_file(&trim, i, e) < 0)
			return -1;
	}
	return remove_empty_files(dir, e) < 0 ? -1 : 1;
}

/* Writers go on meanwhile, and start no other trim while we have the lock. */
static int audit_trim(int dir, struct err *e)
{
	int result = 1;

	remove_parts(dir);
	for (int round = 0; round < ROUNDS_MAX && result > 0; round++)
		result = trim_once(dir, e);
	return result < 0 ? wrap(e, "trim the audit trail") : 0;
}

void audit_trim_unattended(void)
{
	const struct record trail = { .dir = -1, .id = AUDIT_TRAIL_ID };
	struct err e;
	scoped_fd dir = audit_lock(0, &e);

	if (dir >= 0 && audit_trim(dir, &e) < 0)
		audit_try_write(&trail, "trim", json_pack("{so}", "error", json_printable(e.text)));
}

int audit_measure(uint32_t new_mib, struct audit_usage *usage, struct err *e)
{
	scoped_audit_files files = { 0 };
	scoped_fd dir = audit_lock(0, e);

	if (dir < 0)
		return -1;
	if (new_mib && (audit_limit_set(dir, new_mib, e) < 0 || audit_trim(dir, e) < 0))
		return -1;
	return audit_limit_measure(dir, &files, usage, e);
}
