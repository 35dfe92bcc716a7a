/* Applies the host's changes to the workspace, without overwriting any that a command has made. */
#include "guest/agent/builtins/workspace.h"

#include <fcntl.h>

#include "base/fd.h"
#include "base/file.h"
#include "proto/archive/file_version.h"

#define IS_SKIPPED 0x100	 /* in addition to the EXPECTATION_ flags */
#define TICK_NS (20 * NS_PER_MS) /* the longest tick of the clock for file times */

struct update {
	struct tree tree;
	struct index expected;
	struct timespec mtime;
	struct buffer *stamps;
};

static void update_close(struct update *update)
{
	tree_close(&update->tree);
	index_free(&update->expected);
}

static int read_expectations(struct index *expected)
{
	scoped_fd copy = file_in_memory("", 0);
	scoped_buffer list = { 0 };
	struct agent_expectation next;
	uint64_t len;

	if (copy < 0 || archive_copy(STDIN_FILENO, copy, sizeof(len), NULL) < 0 ||
	    pread_all(copy, &len, sizeof(len), 0) < 0 ||
	    archive_copy(STDIN_FILENO, copy, len, NULL) < 0 ||
	    file_read_whole(copy, sizeof(len) + len, &list) < 0)
		return -1;

	struct message rest = { .bytes = list.bytes + sizeof(len), .len = len };
	for (const char *path;
	     message_take(&rest, &next, sizeof(next)) && (path = message_take_text(&rest));) {
		const struct archive_entry entry = { .header = { .type = next.type,
								 .mode = next.mode },
						     .path = path,
						     .target = "" };
		struct item *item = index_add(expected, &entry);

		item->hash = next.hash;
		item->flags = next.flags;
	}
	return 0;
}

static bool is_as_expected(struct update *update, const struct item *expected)
{
	return !(expected->flags & IS_SKIPPED) &&
	       versions_match(version_at(&update->tree, expected->entry.path),
			      version_of(expected));
}

static void remove_paths(struct update *update)
{
	for (size_t i = index_count(&update->expected); i--;) {
		struct item *item = index_at(&update->expected, i);
		const bool is_dir = item->entry.header.type == ARCHIVE_DIR;

		if (!(item->flags & EXPECTATION_REMOVES))
			continue;
		if (is_as_expected(update, item) &&
		    tree_remove(&update->tree, item->entry.path, is_dir) == 0) {
			item->entry.header = (struct archive_header){ .type = ABSENT };
			item->hash = 0;
		} else {
			item->flags |= IS_SKIPPED;
		}
	}
}

static bool links_to_skipped_file(const struct update *update, const struct archive_entry *entry)
{
	if (entry->header.type != ARCHIVE_HARD_LINK)
		return false;

	const struct item *file = index_find(&update->expected, entry->target);
	return file && (file->flags & IS_SKIPPED);
}

/* A file gets the current time, so that build tools notice the change. */
static int apply_entry(struct update *update, struct archive_entry *entry)
{
	struct item *expected = index_find(&update->expected, entry->path);
	const char *name;
	struct stat st;

	if (!expected)
		return 0;

	const bool is_blocked = tree_find(&update->tree, entry->path, &name) < 0 && errno != ENOENT;
	if (is_blocked || !is_as_expected(update, expected) ||
	    links_to_skipped_file(update, entry)) {
		expected->flags |= IS_SKIPPED;
		return archive_copy(STDIN_FILENO, -1, entry->header.size, NULL);
	}
	entry->header.mtime_s = update->mtime.tv_sec;
	entry->header.mtime_ns = update->mtime.tv_nsec;
	if (expected->entry.header.type == ARCHIVE_DIR)
		tree_defer_mode(&update->tree, entry);
	if (tree_put(&update->tree, entry, STDIN_FILENO) < 0)
		return -1;
	/* Any other time means that a command has written to the file already. */
	if (entry->header.type == ARCHIVE_FILE && tree_stat(&update->tree, entry->path, &st) == 0 &&
	    from_timespec(st.st_mtim) == from_timespec(update->mtime))
		buffer_append(update->stamps, &(uint64_t){ archive_stamp(entry->path, &st) },
			      sizeof(uint64_t));
	return 0;
}

static int apply_archive(struct update *update, struct err *e)
{
	struct archive_reader reader = { .fd = STDIN_FILENO };
	struct archive_entry entry;
	int result;

	while ((result = archive_next(&reader, &entry, e)) > 0) {
		if (apply_entry(update, &entry) < 0)
			return fail_errno(e, "write %s", entry.path);
	}
	if (result < 0)
		return -1;
	return tree_apply_modes(&update->tree, e);
}

static bool vital_paths_match(struct update *update)
{
	for (size_t i = 0; i < index_count(&update->expected); i++) {
		const struct item *item = index_at(&update->expected, i);

		if ((item->flags & EXPECTATION_IS_VITAL) && !is_as_expected(update, item))
			return false;
	}
	return true;
}

int update_apply(struct buffer *stamps, struct err *e)
{
	scoped_fd root = open(AGENT_WORKSPACE, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_buffer skipped = { 0 };
	struct stat owner;

	if (root < 0 || fstat(root, &owner) < 0)
		return fail_errno(e, "open " AGENT_WORKSPACE);

	scoped(update_close) struct update update = {
		.tree = TREE_INIT(root, owner.st_uid, owner.st_gid),
		.mtime = to_timespec(realtime_ns() - TICK_NS),
		.stamps = stamps,
	};
	if (read_expectations(&update.expected) < 0)
		return fail_errno(e, "read the list of changes");
	if (!vital_paths_match(&update))
		return builtin_reply(ARCHIVE_ROOT, sizeof(ARCHIVE_ROOT), e);
	remove_paths(&update);
	if (apply_archive(&update, e) < 0)
		return -1;
	for (size_t i = 0; i < index_count(&update.expected); i++) {
		const struct item *item = index_at(&update.expected, i);

		if (item->flags & IS_SKIPPED)
			buffer_append(&skipped, item->entry.path, strlen(item->entry.path) + 1);
	}
	return builtin_reply(skipped.bytes, skipped.len, e);
}
