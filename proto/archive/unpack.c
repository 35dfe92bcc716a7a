/* Unpacks an archive beneath a directory. */
#include <fcntl.h>
#include <libgen.h>
#include <string.h>

#include "base/fd.h"
#include "proto/archive/confined_tree.h"

static char *under_root(const char *root, const char *path)
{
	return strcmp(path, ARCHIVE_ROOT) == 0 ? xstrdup(root) : xasprintf("%s/%s", root, path);
}

static int unpack_entry(struct tree *tree, const char *root, const struct archive_entry *entry,
			int from, const struct unpack_options *options, struct err *e)
{
	const bool is_hard_link = entry->header.type == ARCHIVE_HARD_LINK;
	scoped_heap char *path = under_root(root, entry->path),
			 *linked = under_root(root, entry->target);
	const struct archive_entry moved = { .header = entry->header,
					     .path = path,
					     .target = is_hard_link ? linked : entry->target };
	struct stat st;

	if (options->wants && !options->wants(options->context, entry)) {
		if (archive_copy(from, -1, entry->header.size, NULL) < 0)
			return fail_errno(e, "pass over %s", path);
		return 0;
	}
	if (options->updates_dirs && entry->header.type == ARCHIVE_DIR)
		tree_defer_mode(tree, &moved);
	if (tree_put(tree, &moved, from) < 0)
		return fail_errno(e, "write %s", path);
	if (options->on_file && entry->header.type == ARCHIVE_FILE &&
	    tree_stat(tree, path, &st) == 0)
		options->on_file(options->context, archive_stamp(entry->path, &st));
	return 0;
}

int archive_unpack(int from, const char *destination, const char *name,
		   const struct unpack_options *options, struct err *e)
{
	scoped_heap char *for_dir = xstrdup(destination), *for_name = xstrdup(destination);
	scoped_fd dir = openat(AT_FDCWD, destination, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bool must_be_dir = false;

	if (dir < 0 && *destination) {
		must_be_dir = destination[strlen(destination) - 1] == '/';
		name = basename(for_name);
		dir = openat(AT_FDCWD, dirname(for_dir), O_PATH | O_DIRECTORY | O_CLOEXEC);
	}
	if (dir < 0)
		return fail_errno(e, "write %s", destination);

	scoped_tree tree = TREE_INIT(dir, options->uid, options->gid);
	struct archive_reader reader = { .fd = from };
	struct archive_entry entry;
	int result;

	while ((result = archive_next(&reader, &entry, e)) > 0) {
		if (must_be_dir && reader.entries == 1 && entry.header.type != ARCHIVE_DIR)
			return fail(e, "write to %s: there is no such folder; make it first",
				    destination);
		if (unpack_entry(&tree, name, &entry, from, options, e) < 0)
			return -1;
	}
	if (result < 0)
		return -1;
	return tree_apply_modes(&tree, e);
}
