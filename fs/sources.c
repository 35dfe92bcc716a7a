#include "fs/sources.h"

#include "fs/changes.h"
#include "fs/host_files.h"
#include "fs/keeper.h"

/* An editor may move a file away before it writes the new one. */
#define FILE_GRACE_NS NS_PER_S

static struct source {
	int fd; /* which stays while the mount does without it */
	bool has_moved;
	uint64_t gone_at;  /* or 0 */
	uint64_t ctime_ns; /* of a file, when it was last known to be at its path */
} sources[FS_MOUNTS_MAX];

void sources_open(void)
{
	for (size_t i = 0; i < server.mount_count; i++) {
		scoped_heap char *path = xasprintf("%s/%zu", server.root, i);
		struct mount *mount = &server.mounts[i];
		struct stat st = { 0 };

		mount->fd = open(path, O_PATH | O_CLOEXEC);
		if (mount->fd >= 0)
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
	if (st.st_nlink && !source->gone_at && !source->has_moved && source->ctime_ns == ctime_ns)
		return;

	const uint64_t now = monotonic_ns(), gone_at = source->gone_at ?: now;
	const bool is_in_grace = mount->is_file && now - gone_at < FILE_GRACE_NS;
	const bool is_there = keeper_ask(FS_ASK_SOURCE, mount, is_in_grace ? "" : FS_WANTS_REASON,
					 -1, NULL);

	mount->fd = is_there || is_in_grace ? source->fd : -1;
	source->gone_at = is_there ? 0 : gone_at;
	source->has_moved = false;
	source->ctime_ns = ctime_ns;
	if (!is_there)
		changes_poll_soon();
}
