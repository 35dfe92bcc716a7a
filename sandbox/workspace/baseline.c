#include "sandbox/workspace/baseline.h"

#include "proto/channel.h"

#define MAGIC "WICKWORK"
#define FORMAT_VERSION 2
#define NO_SYNC UINT64_MAX /* a number that the guest does not know, so that it sends all */

struct header {
	char magic[8];
	uint64_t version, sync_number;
};

enum { HAS_SEEN = 1, HAS_WRITTEN = 2, IS_DIVERGED = 4, HAS_CONFLICT = 8, IS_SECRET = 16 };

struct stored_version {
	uint16_t type, flags;
	uint32_t mode;
	uint64_t hash;
};

/* Followed by the path, a NUL, and the versions that the base's flags announce. */
struct stored_file {
	struct stored_version base;
	uint64_t stamp;
};

/* The file has the paths of both sides. */
#define FILE_MAX (2 * (ARCHIVE_NAMES_MAX + ARCHIVE_ENTRIES_MAX * 4 * sizeof(struct stored_version)))

void baseline_free(struct baseline *baseline)
{
	for_each_file(file, baseline)
		free(file->path);
	buffer_free(&baseline->files);
	*baseline = (struct baseline){ 0 };
}

static int compare(const void *a, const void *b)
{
	return path_compare(((const struct file *)a)->path, ((const struct file *)b)->path);
}

/* Most callers go in order, so the match is usually next after the last one. */
struct file *baseline_find(const struct baseline *baseline, const char *path)
{
	const size_t count = baseline->sorted_count, guess = baseline->last_found + 1;
	struct file *found = NULL;

	if (guess < count && strcmp(baseline_at(baseline, guess)->path, path) == 0)
		found = baseline_at(baseline, guess);
	else if (count)
		found = bsearch(&(struct file){ .path = (char *)path }, baseline->files.bytes,
				count, sizeof(*found), compare);
	if (found)
		((struct baseline *)baseline)->last_found = found - baseline_at(baseline, 0);
	return found;
}

struct file *baseline_past(const struct baseline *baseline, struct file *dir)
{
	struct file *file = dir + 1;

	while (file < baseline_at(baseline, baseline->sorted_count) &&
	       path_is_within(file->path, dir->path))
		file++;
	return file;
}

struct file *baseline_get(struct baseline *baseline, const char *path)
{
	struct file *found = baseline_find(baseline, path);

	if (found)
		return found;
	buffer_append(&baseline->files, &(struct file){ .path = xstrdup(path) },
		      sizeof(struct file));
	return baseline_end(baseline) - 1;
}

void baseline_put(struct baseline *baseline, const struct file *other)
{
	struct file *file = baseline_get(baseline, other->path);
	char *path = file->path;

	*file = *other;
	file->path = path;
}

void baseline_sort(struct baseline *baseline)
{
	if (baseline->sorted_count == baseline_count(baseline))
		return;
	baseline->sorted_count = baseline_count(baseline);
	qsort(baseline->files.bytes, baseline->sorted_count, sizeof(struct file), compare);
}

static void keep_seen(struct baseline *baseline, const struct item *item)
{
	struct file *first = baseline_find(baseline, item->entry.path);

	if (first)
		first->guest = first->seen;
	if (item->entry.header.type != ARCHIVE_UNTOUCHED)
		return;
	for_each_file_within(file, baseline, first)
		file->guest = file->seen;
}

void baseline_set_guest_versions(struct baseline *baseline, const struct index *received)
{
	for_each_file(file, baseline)
		file->guest = NO_VERSION;
	for_each_item(item, received) {
		if (item->entry.header.type >= ARCHIVE_UNCHANGED) {
			keep_seen(baseline, item);
			continue;
		}

		struct file *file = baseline_get(baseline, item->entry.path);
		file->guest = version_of(item);
		file->item = item;
	}
	baseline_sort(baseline);

	/* The mode of the workspace's own folder is never synced. */
	struct file *root = baseline_at(baseline, 0);
	file_set_synced(root, root->guest, 0);
}

static bool is_worth_keeping(const struct file *file)
{
	return file->base.type != ABSENT || file->seen.type != ABSENT || file->is_written ||
	       file->is_diverged || file->is_secret;
}

void baseline_end_sync(struct baseline *baseline)
{
	size_t kept = 0;

	baseline_sort(baseline);
	for (size_t i = 0; i < baseline_count(baseline); i++) {
		const struct file file = *baseline_at(baseline, i);

		if (!is_worth_keeping(&file)) {
			free(file.path);
			continue;
		}
		*baseline_at(baseline, kept++) = (struct file){
			.path = file.path,
			.base = file.base,
			.seen = file.seen,
			.written = file.written,
			.stamp = file.stamp,
			.is_written = file.is_written,
			.is_diverged = file.is_diverged,
			.has_conflict = file.has_conflict,
			.is_secret = file.is_secret,
		};
	}
	baseline->files.len = kept * sizeof(struct file);
	baseline->sorted_count = kept;
}

void file_set_synced(struct file *file, struct version version, uint64_t stamp)
{
	file->base = file->seen = file->guest = version;
	file->stamp = stamp;
	file->has_conflict = false;
}

struct version file_on_host(const struct file *file, struct tree *host)
{
	return version_in_tree(host, file->path, file->stamp, file->base);
}

static struct stored_version to_stored(struct version version, unsigned flags)
{
	return (struct stored_version){
		.type = version.type, .flags = flags, .mode = version.mode, .hash = version.hash
	};
}

static struct version from_stored(struct stored_version stored)
{
	return (struct version){ .type = stored.type, .mode = stored.mode, .hash = stored.hash };
}

static void append_version(struct buffer *to, struct version version)
{
	const struct stored_version stored = to_stored(version, 0);

	buffer_append(to, &stored, sizeof(stored));
}

static void append_file(struct buffer *to, const struct file *file)
{
	const bool has_seen = !versions_match(file->seen, file->base);
	const unsigned flags = (has_seen ? HAS_SEEN : 0) | (file->is_written ? HAS_WRITTEN : 0) |
			       (file->is_diverged ? IS_DIVERGED : 0) |
			       (file->has_conflict ? HAS_CONFLICT : 0) |
			       (file->is_secret ? IS_SECRET : 0);
	const struct stored_file stored = { .base = to_stored(file->base, flags),
					    .stamp = file->stamp };

	buffer_append(to, &stored, sizeof(stored));
	buffer_append(to, file->path, strlen(file->path) + 1);
	if (has_seen)
		append_version(to, file->seen);
	if (file->is_written)
		append_version(to, file->written);
}

int baseline_save(const struct baseline *baseline, int dir, const char *name,
		  enum durability durability, struct err *e)
{
	const struct header header = { .magic = MAGIC,
				       .version = FORMAT_VERSION,
				       .sync_number = baseline->sync_number };
	scoped_buffer bytes = { 0 };

	buffer_append(&bytes, &header, sizeof(header));
	for_each_file(file, baseline) {
		if (is_worth_keeping(file))
			append_file(&bytes, file);
	}
	if (file_replace(dir, name, bytes.bytes, bytes.len, durability) < 0)
		return fail_errno(e, "write the workspace's list of files to the store");
	return 0;
}

static bool parse_file(struct message *rest, struct baseline *baseline)
{
	struct stored_version seen, written = { 0 };
	struct stored_file stored;

	if (!message_take(rest, &stored, sizeof(stored)))
		return false;

	const char *path = message_take_text(rest);
	const unsigned flags = stored.base.flags;
	seen = stored.base;
	if (!path || ((flags & HAS_SEEN) && !message_take(rest, &seen, sizeof(seen))) ||
	    ((flags & HAS_WRITTEN) && !message_take(rest, &written, sizeof(written))))
		return false;

	const struct file file = {
		.path = xstrdup(path),
		.base = from_stored(stored.base),
		.seen = from_stored(seen),
		.written = from_stored(written),
		.stamp = stored.stamp,
		.is_written = flags & HAS_WRITTEN,
		.is_diverged = flags & IS_DIVERGED,
		.has_conflict = flags & HAS_CONFLICT,
		.is_secret = flags & IS_SECRET,
	};
	buffer_append(&baseline->files, &file, sizeof(file));
	return true;
}

int baseline_load(struct baseline *baseline, int dir, const char *name, struct err *e)
{
	scoped_buffer bytes = { 0 };
	struct header header;
	struct stat st;

	baseline_free(baseline);
	if (file_read_at(dir, name, FILE_MAX, &bytes) < 0 || fstatat(dir, name, &st, 0) < 0)
		return fail_errno(e, "read the workspace's list of files");
	baseline->saved_ns = from_timespec(st.st_mtim);
	baseline->loaded_ns = realtime_ns();

	struct message rest = { .bytes = bytes.bytes, .len = bytes.len };
	bool is_sound = message_take(&rest, &header, sizeof(header)) &&
			memcmp(header.magic, MAGIC, sizeof(header.magic)) == 0 &&
			header.version <= FORMAT_VERSION;
	while (is_sound && rest.len)
		is_sound = parse_file(&rest, baseline);
	if (!is_sound)
		return fail(e, "the workspace's list of files is damaged, or from a later release");
	baseline->sorted_count = baseline_count(baseline);
	/* Version 1 has no flags, so it does not know which of the guest's versions are pending. */
	baseline->sync_number = header.version == 1 ? NO_SYNC : header.sync_number;
	return 0;
}
