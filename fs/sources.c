#include "fs/sources.h"

#include "fs/changes.h"
#include "fs/host_files.h"
#include "fs/keeper.h"

static struct source {
	int fd; /* which stays while the mount does without it */
	bool has_moved;
	uint64_t ctime_ns; /* of a file, when it was last known to be at its path */
} sources[FS_MOUNTS_MAX];

void sources_open(void)
{
	for (size_t i = 0; i < server.mount_count; i++) {
		scoped_heap char *path = xasprintf("%s/%zu", server.root, i);
		struct mount *mount = &server.mounts[i];
		struct stat st = { 0 };

		mount->fd = open(path, O_PATH | O_CLOEXEC);
		fstat(mount->fd, &st);
		mount->dev = st.st_dev;
		sources[i] = (struct source){ .fd = mount->fd };
	}
}

void sources_close(void)
{
	for (size_t i = 0; i < server.mount_count; i++)
		fd_drop(&sources[i].fd);
}

void source_note_moved(const struct mount *mount)
{
	sources[mount_index(mount)].has_moved = true;
}

void source_verify(struct mount *mount)
{
	struct source *source = &sources[mount_index(mount)];
	struct stat st = { 0 };

	fstat(source->fd, &st);

	const uint64_t ctime_ns = mount->is_file ? from_timespec(st.st_ctim) : 0;
	if (st.st_nlink && mount->fd >= 0 && !source->has_moved && source->ctime_ns == ctime_ns)
		return;
	mount->fd = keeper_ask(FS_ASK_SOURCE, mount, "", -1, NULL) ? source->fd : -1;
	source->has_moved = false;
	source->ctime_ns = ctime_ns;
	if (mount->fd < 0)
		changes_poll_soon();
}
