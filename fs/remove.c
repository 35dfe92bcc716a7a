/* The requests that take a name away: unlink, rmdir and rename. */
#include <stdio.h>
#include <string.h>

#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/quota.h"
#include "fs/request.h"
#include "fs/retries.h"
#include "fs/state.h"
#include "proto/volume.h"

/* A name, and what it has now. */
struct entry {
	struct place place;
	int fd; /* O_PATH, or an error */
	struct stat st;
	struct node *node; /* or NULL */
};

#define ENTRY_INIT { .place = PLACE_INIT, .fd = -1 }

static void entry_close(struct entry *entry)
{
	place_close(&entry->place);
	fd_drop(&entry->fd);
}
#define scoped_entry scoped(entry_close) struct entry

static int entry_open(struct entry *entry, struct node *dir, const char *name)
{
	const int result = place_open(&entry->place, dir, name);

	if (result < 0)
		return result;
	entry->fd = place_find(&entry->place, &entry->st);
	entry->node = node_by_name(dir, name);
	return entry->fd == -ENOENT || entry->fd >= 0 ? 0 : entry->fd;
}

static bool exists(const struct entry *entry)
{
	return entry->fd >= 0;
}

static bool is_hidden(const struct entry *entry)
{
	return exists(entry) &&
	       guard_hides(entry->place.dir, entry->place.path, entry->fd, &entry->st, true);
}

/* An open file's descriptor may have made room for others, and without a name it could not return.
 */
static int keep_if_open(const struct entry *entry)
{
	if (!entry->node || !entry->node->opens)
		return 0;

	const int fd = descriptors_get(entry->node, false);
	if (fd >= 0)
		state_store_before_removal(entry->node);
	/* A volume counts a removed file by this descriptor, and a lock would keep it uncounted. */
	return fd == -ENFILE && node_mount(entry->node)->is_volume ? fd : 0;
}

/* A file may also be open as a node that lost its own name earlier. */
static void charge_or_close(const struct stat *removed)
{
	for (struct node *node = NULL; (node = node_unnamed_by_inode(removed, node));)
		descriptors_note_unnamed(node);
	retries_drop_file(removed);
}

static void note_removed(const struct entry *entry)
{
	const struct mount *mount = node_mount(entry->place.dir);
	const bool frees_content = S_ISDIR(entry->st.st_mode) || entry->st.st_nlink == 1;

	if (entry->node)
		node_unname(entry->node);
	if (!exists(entry) || !mount->is_volume)
		return;
	if (frees_content)
		charge_or_close(&entry->st);
	quota_refund(mount, VOLUME_BLOCK + (frees_content ? quota_content_cost(&entry->st) : 0));
}

static int remove_on_host(const struct entry *entry, bool is_dir)
{
	const struct place *place = &entry->place;
	scoped_dir_change change = quota_begin_dir_change(node_mount(place->dir), place->dir_fd);
	int result = keep_if_open(entry);

	if (result < 0)
		return result;
	changes_expect(place->dir, place->name, IN_DELETE);
	if (!is_dir && guard_is_config(place))
		return guard_change_config(place, -1);
	result = guard_check_removal(place, &entry->st);
	if (result < 0)
		return result;
	return checked(unlinkat(place->dir_fd, place->name, is_dir ? AT_REMOVEDIR : 0));
}

int handle_remove(struct request *request)
{
	const bool is_dir = request->header.opcode == FUSE_RMDIR;
	scoped_entry entry = ENTRY_INIT;
	int result = request_begin_change(request);

	if (result < 0)
		return result;
	result = entry_open(&entry, request->node, request->name);
	if (result < 0)
		return result;
	if (is_hidden(&entry) || (!exists(&entry) && !request->is_repeat))
		return -ENOENT;
	result = exists(&entry) ? remove_on_host(&entry, is_dir) : 0;
	if (result == 0)
		note_removed(&entry);
	return result;
}

/* The keeper writes the new config as another file, which the guest then finds by its name. */
static int replace_config(const struct entry *from, const struct entry *to)
{
	scoped_fd content = S_ISREG(from->st.st_mode) ? host_reopen(from->fd, O_RDONLY) : -EPERM;
	int result = content < 0 ? content : guard_check_removal(&from->place, &from->st);

	if (result < 0)
		return result;
	result = guard_change_config(&to->place, content);
	if (result < 0)
		return result;
	return checked(unlinkat(from->place.dir_fd, from->place.name, 0));
}

static int rename_on_host(const struct entry *from, const struct entry *to, unsigned flags)
{
	const struct mount *mount = node_mount(from->place.dir);
	int result;

	if (!flags && guard_is_config(&to->place))
		return replace_config(from, to);
	result = guard_check_rename(&from->place, from->fd, &from->st, &to->place);
	if (result == 0 && (flags & RENAME_EXCHANGE) && exists(to))
		result = guard_check_rename(&to->place, to->fd, &to->st, &from->place);
	else if (result == 0 && exists(to))
		result = guard_check_replacement(&to->place, &to->st);
	if (result < 0)
		return result;
	result = quota_check_limit(mount);
	if (result < 0)
		return result;

	const int other_fd = to->place.dir == from->place.dir ? -1 : to->place.dir_fd;
	scoped_dir_change change = quota_begin_dir_change(mount, from->place.dir_fd);
	scoped_dir_change other_change = quota_begin_dir_change(mount, other_fd);
	return checked(renameat2(from->place.dir_fd, from->place.name, to->place.dir_fd,
				 to->place.name, flags));
}

static bool is_within(const struct node *node, const struct node *dir)
{
	for (size_t depth = 0; node && node != dir && depth < NODE_PATH_MAX; depth++)
		node = node_parent(node);
	return node;
}

static void move_node(const struct entry *from, const struct place *to)
{
	struct node *node = from->node ? node_by_name(from->place.dir, from->place.name) : NULL;

	if (!node)
		return;
	if (is_within(to->dir, node)) {
		/* The host has moved folders, and the table has yet to follow. */
		node_unname(node);
		return;
	}
	node_rename(node, to->dir, to->name);
}

static void note_moved(const struct entry *moved, const struct place *to)
{
	struct node *node = node_by_name(to->dir, to->name);

	if (node && exists(moved) && node_matches(node, &moved->st)) {
		attributes_note_host_change(node, &moved->st);
		attributes_note_own_change(node, moved->fd);
		guard_note_own(node, to->path);
		node_release(node);
	}
}

static void note_renamed(const struct entry *from, const struct entry *to, unsigned flags)
{
	if (!(flags & RENAME_EXCHANGE)) {
		note_removed(to);
		move_node(from, &to->place);
	} else if (from->node && to->node) {
		node_swap_names(from->node, to->node);
	} else {
		move_node(from, &to->place);
		move_node(to, &from->place);
	}
	note_moved(from, &to->place);
	if (flags & RENAME_EXCHANGE)
		note_moved(to, &from->place);
}

/* The file is at its new place, but the table may still have it at the old one. */
static bool was_done_before(const struct entry *from, struct entry *to, unsigned flags)
{
	if (!exists(to) || to->st.st_ino != table->header.progress)
		return false;
	if (from->node && node_matches(from->node, &to->st) && from->node != to->node) {
		fd_drop(&to->fd); /* it is not what was replaced, so nothing is refunded for it */
		note_renamed(from, to, flags);
	}
	return true;
}

static bool differ_only_in_case(const struct entry *a, const struct entry *b)
{
	return strcmp(a->place.path, b->place.path) != 0 &&
	       strcasecmp(a->place.path, b->place.path) == 0 &&
	       (a->st.st_nlink == 1 || S_ISDIR(a->st.st_mode));
}

static int rename_entry(struct request *request, struct node *new_dir, unsigned flags)
{
	scoped_entry from = ENTRY_INIT, to = ENTRY_INIT;
	int result = entry_open(&from, request->node, request->name);

	if (result < 0)
		return result;
	result = entry_open(&to, new_dir, request->second);
	if (result < 0)
		return result;
	if (request->is_repeat && was_done_before(&from, &to, flags))
		return 0;
	if (!exists(&from) || is_hidden(&from))
		return -ENOENT;
	if (is_hidden(&to))
		return -EPERM;
	if (exists(&to) && from.st.st_dev == to.st.st_dev && from.st.st_ino == to.st.st_ino) {
		if (!differ_only_in_case(&from, &to))
			return flags & RENAME_NOREPLACE ? -EEXIST : 0;
		fd_drop(&to.fd); /* the host ignores case, and nothing is replaced */
	}
	result = keep_if_open(&to);
	if (result < 0)
		return result;
	changes_watch(new_dir);
	changes_expect(request->node, request->name, IN_MOVE | IN_DELETE);
	changes_expect(new_dir, request->second, IN_MOVE);
	table->header.progress = from.st.st_ino;
	result = rename_on_host(&from, &to, flags);
	if (result < 0 || (from.node && from.node == to.node))
		return result;
	if (!flags && guard_is_config(&to.place)) {
		note_removed(&to);
		note_removed(&from);
	} else {
		note_renamed(&from, &to, flags);
	}
	return 0;
}

int handle_rename(struct request *request)
{
	struct node *new_dir = node_by_id(request->in.rename.newdir);
	const unsigned flags = request->in.rename.flags;

	if (!new_dir)
		return -ESTALE;
	if (node_index(new_dir) < NODE_FIRST_MOUNT || new_dir->mount != request->node->mount)
		return -EXDEV;
	if (new_dir->type != DT_DIR)
		return -ENOTDIR;
	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;

	int result = request_begin_change(request);
	if (result < 0)
		return result;
	new_dir->lookups++; /* so that it stays, whatever becomes of its children */
	result = rename_entry(request, new_dir, flags);
	new_dir->lookups--;
	node_release(new_dir);
	return result;
}
