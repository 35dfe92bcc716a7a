#include "sandbox/mounts/live_folder.h"

#include <fcntl.h>
#include <string.h>

#include "base/fd.h"
#include "proto/archive/index.h"

/* The source was a real path, so any link in it has been put there since. */
static int open_without_links(const char *path)
{
	scoped_fd top = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	scoped_tree host = TREE_INIT(top, -1, -1);
	const char *name;
	const int parent = tree_find(&host, path[1] ? path + 1 : ARCHIVE_ROOT, &name);

	return parent < 0 ? -1 :
			    openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int live_folder_open(struct live_folder *folder, const struct record *record, size_t index,
		     struct err *e)
{
	folder->record = record;
	folder->index = index;
	folder->mount = mounts_at(record, index);
	folder->excludes = mounts_excludes(record);
	folder->includes = mounts_includes(record);
	if (!folder->mount.source || *folder->mount.source != '/')
		return fail(e, "%s is not a live folder", folder->mount.path);
	folder->root = xstrdup(folder->mount.source);
	if (folder->mount.is_file) {
		char *slash = strrchr(folder->root, '/');

		slash[slash == folder->root] = '\0';
	}
	folder->tree.root = open_without_links(folder->root);
	if (folder->tree.root < 0 || fstat(folder->tree.root, &folder->owner) < 0)
		return fail_errno(e, "open %s", folder->root);
	return 0;
}

void live_folder_close(struct live_folder *folder)
{
	tree_close(&folder->tree);
	fd_drop(&folder->tree.root);
	free(folder->root);
}

int live_folder_check_path(const struct live_folder *folder, const char *path, struct err *e)
{
	scoped_heap char *names = xstrdup(path);
	bool is_valid = !folder->mount.is_file;

	for (char *rest = names, *name; (name = strsep(&rest, "/"));)
		is_valid &= *name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
	if (!is_valid || archive_excludes_within(folder->excludes, path))
		return fail(e, "it is not in the live folder");
	return 0;
}
