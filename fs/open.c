#include "fs/open.h"

#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/locks.h"
#include "fs/quota.h"
#include "fs/replay.h"
#include "fs/retries.h"

static bool is_for_writing(uint32_t flags)
{
	return (flags & O_ACCMODE) != O_RDONLY;
}

int open_reply(struct node *node, uint32_t flags, struct fuse_open_out *out)
{
	/* A handle has no state. It only tells the locks of one open file from those of another. */
	*out = (struct fuse_open_out){ .fh = ++table->header.serial };
	if (!node->is_stale)
		out->open_flags |= FOPEN_KEEP_CACHE;
	if (node->type == DT_DIR)
		out->open_flags |= FOPEN_CACHE_DIR;
	/* Only the host knows where the file ends, and the page cache would split the write. */
	if (is_for_writing(flags) && (flags & O_APPEND))
		out->open_flags |= FOPEN_DIRECT_IO;
	if (!is_for_writing(flags))
		out->open_flags |= FOPEN_NOFLUSH;
	node->is_stale = false;
	node->opens++;
	return sizeof(*out);
}

static int truncate_on_open(struct request *request, int fd)
{
	struct resize resize = { .node = request->node, .fd = fd };
	int result = request_begin_change(request);

	if (result < 0)
		return result;
	result = quota_begin_resize(&resize, 0, false);
	if (result < 0)
		return result;
	result = checked(ftruncate(fd, 0));
	quota_end_resize(&resize);
	if (request->in.open.open_flags & FUSE_OPEN_KILL_SUIDGID)
		attributes_drop_privileges(request->node, fd);
	attributes_note_own_change(request->node, fd);
	return result;
}

static int open_file(struct request *request, int found, const struct stat *st)
{
	const uint32_t flags = request->in.open.flags;
	const bool writes = is_for_writing(flags) || (flags & O_TRUNC);
	const int fd = descriptors_get_from(request->node, found, st, writes);

	return fd >= 0 && (flags & O_TRUNC) ? truncate_on_open(request, fd) : fd;
}

/* A file that has lost its name can still be opened through /proc, or be found by a second try. */
static int find_unnamed(struct node *node, int *looked_up, struct stat *st)
{
	if (*looked_up < 0)
		return descriptors_peek(node) < 0 ? -ESTALE : descriptors_find(node, st);

	const int result = host_stat(node_mount(node), *looked_up, st);
	if (result < 0)
		return result;
	return fd_take(looked_up);
}

int handle_open(struct request *request)
{
	struct node *node = request->node;
	const bool is_dir = request->header.opcode == FUSE_OPENDIR;
	scoped_fd looked_up = -1;
	const bool is_retry = retries_take(request->header.pid, node, &looked_up);
	struct stat st;

	if (node->type != (is_dir ? DT_DIR : DT_REG))
		return -EINVAL;
	node->lookups++; /* so that it stays, whatever the events say */
	changes_watch(node);
	changes_collect();
	node->lookups--;

	scoped_fd found = host_find_node(node, &st);
	if (found == -ESTALE && is_retry)
		found = find_unnamed(node, &looked_up, &st);
	/* A removed folder may still be a working folder, and then lists as empty. */
	if (found == -ESTALE && is_retry && is_dir && !node->parent && !node_is_top(node))
		return open_reply(node, O_RDONLY, request->out);
	if (found < 0)
		return found;

	const bool has_changed = node->stamp != attributes_stamp(&st);
	if (has_changed)
		changes_note_foreign(node);
	/* The guest may have the wrong size, or have come here by a name that now leads elsewhere.
	 */
	const bool has_old_size = has_changed || !replay_has_reached(node->extras.queued_to);
	if (!is_retry && ((has_old_size && !is_dir) || replay_has_names_pending()))
		return -ESTALE;

	const int result = is_dir ? 0 : open_file(request, found, &st);
	if (result < 0)
		return result;

	const int len = open_reply(node, is_dir ? O_RDONLY : request->in.open.flags, request->out);
	node->is_stale = changes_may_miss(node, &st);
	return len;
}

int handle_flush(struct request *request)
{
	locks_release_owner(request->node, request->in.flush.lock_owner);
	return 0;
}

int handle_release(struct request *request)
{
	struct node *node = request->node;

	if (!request->in.release.fh)
		return 0; /* a replay's */
	locks_release_handle(node, request->in.release.fh);
	/* Closing too seldom only keeps a node, so a request that may be a repeat is ignored. */
	if (request->is_repeat || !node->opens)
		return 0;
	table->header.unique = request->header.unique;
	if (--node->opens == 0) {
		locks_release_all(node);
		descriptors_drop(node);
		node->may_write = false;
		node_release(node);
	}
	return 0;
}
