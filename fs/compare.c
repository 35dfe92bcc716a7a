#include "fs/compare.h"

#include <sys/inotify.h>

#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/replay.h"
#include "proto/archive/index.h"

#define APPEARS (IN_CREATE | IN_MOVED_TO)
#define DISAPPEARS (IN_DELETE | IN_MOVED_FROM)

static void queue_update(struct node *node, const char *path, const struct stat *st,
			 bool was_written)
{
	const bool has_changed = node->stamp != attributes_stamp(st);
	const bool is_write = node->type == DT_REG && (was_written || has_changed);

	if (was_written || has_changed)
		changes_note_foreign(node);
	if (!replay_was_sent(node->extras.queued_to))
		return;
	replay_add(is_write ? CHANGE_IS_WRITE : CHANGE_IS_METADATA, node->type, node_mount(node),
		   path, NULL);
	node->extras.queued_to = is_write ? replay_position() : 0;
}

static void queue_removal(struct node *node, const char *path)
{
	replay_add(CHANGE_IS_REMOVAL, node->type, node_mount(node), path, NULL);
	node_unname(node);
}

/* @mask says nothing of a file that has appeared since, so its type comes from @st. */
static void queue_unknown(const struct mount *mount, const char *path, const struct stat *st,
			  uint32_t mask)
{
	const uint8_t type = IFTODT(st->st_mode);

	if (mask & APPEARS)
		replay_add(CHANGE_IS_CREATION, type, mount, path, NULL);
	if (type == DT_REG && (mask & (APPEARS | IN_MODIFY)))
		replay_add(CHANGE_IS_WRITE, type, mount, path, NULL);
	else if (mask & IN_ATTRIB)
		replay_add(CHANGE_IS_METADATA, type, mount, path, NULL);
}

void compare_name(struct node *dir, const char *name, uint32_t mask)
{
	const struct mount *mount = node_mount(dir);
	scoped_heap char *dir_path = node_path(dir);
	scoped_heap char *path = dir_path ? path_join(dir_path, name) : NULL;
	struct node *node = node_by_name(dir, name);
	struct stat st;

	if (!path)
		return;
	dir->is_stale |= !!(mask & (APPEARS | DISAPPEARS));
	if (node && (mask & IN_MODIFY))
		changes_note_foreign(node);

	scoped_fd fd = host_find(mount, path, &st);
	if (fd < 0 && fd != -ENOENT)
		return;

	const bool is_shown = fd >= 0 && !guard_hides(dir, path, fd, &st, false);
	if (node && !(is_shown && node_matches(node, &st))) {
		queue_removal(node, path);
		node = NULL;
		mask |= IN_CREATE;
	} else if (fd < 0 && (mask & DISAPPEARS) &&
		   !guard_hides_name(mount, path, mask & IN_ISDIR)) {
		replay_add(CHANGE_IS_REMOVAL, mask & IN_ISDIR ? DT_DIR : DT_REG, mount, path, NULL);
	}
	if (!is_shown)
		return;
	if (!node) {
		queue_unknown(mount, path, &st, mask);
		return;
	}
	/* The guest has found it by itself, or it has its predecessor's number. */
	if ((mask & APPEARS) && !node->is_unnamed)
		replay_add(CHANGE_IS_CREATION, node->type, mount, path, NULL);
	changes_watch(node);
	if (node->stamp != attributes_stamp(&st) || (mask & (IN_MODIFY | IN_ATTRIB | IN_CREATE)))
		queue_update(node, path, &st, mask & (IN_MODIFY | IN_CREATE));
}

bool compare_move(struct node *dir, const char *name, struct node *new_dir, const char *new_name)
{
	struct node *node = node_by_name(dir, name);
	scoped_heap char *from = node ? node_path(node) : NULL, *new_dir_path = node_path(new_dir);
	scoped_heap char *to = new_dir_path ? path_join(new_dir_path, new_name) : NULL;
	struct stat st;

	if (!from || !to || path_is_within(to, from))
		return false;

	scoped_fd fd = host_find(node_mount(dir), to, &st);
	struct node *replaced = node_by_name(new_dir, new_name);
	if (fd < 0 || !node_matches(node, &st) || replaced == node ||
	    (replaced && node_matches(replaced, &st)) || guard_hides(new_dir, to, fd, &st, false))
		return false;
	new_dir->lookups++; /* so that it stays, should the replaced node have been all that kept it
			     */
	if (replaced)
		queue_removal(replaced, to);
	replay_add(CHANGE_IS_RENAME, node->type, node_mount(dir), from, to);
	node_rename(node, new_dir, new_name);
	new_dir->lookups--;
	node->is_unnamed = dir->is_stale = new_dir->is_stale = true;
	node->extras.queued_to = 0; /* an earlier write is queued under the old name */
	return true;
}

static int queue_if_new(void *context, const char *path, int fd, const struct stat *st)
{
	struct node *dir = context;

	if (replay_is_full())
		return -ENOBUFS;
	if (from_timespec(st->st_ctim) >= dir->ctime_ns &&
	    !node_by_name(dir, path_last_name(path)) && !guard_hides(dir, path, fd, st, false))
		queue_unknown(node_mount(dir), path, st, IN_CREATE);
	return 0;
}

void compare_node(struct node *node, bool was_written)
{
	scoped_heap char *path = node_path(node);
	struct stat st;

	if (!path || (node_is_top(node) && !node->lookups))
		return;

	scoped_fd fd = host_find_node(node, &st);
	if (fd >= 0 && !was_written && node->stamp == attributes_stamp(&st))
		return;
	if (fd >= 0 && node->type == DT_DIR)
		(void)!host_list(node_mount(node), path, queue_if_new, node);
	if (node_is_top(node)) {
		if (fd >= 0)
			queue_update(node, path, &st, was_written);
		return;
	}

	struct node *dir = node_parent(node);
	dir->lookups++;
	compare_name(dir, path_last_name(path), was_written ? IN_MODIFY : 0);
	dir->lookups--;
	node_release(dir);
}

void compare_open_file(struct node *node)
{
	struct stat st;

	if (fstat(descriptors_peek(node), &st) == 0 && node->stamp != attributes_stamp(&st))
		compare_node(node, false);
}
