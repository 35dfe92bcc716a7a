#include "fs/lookups.h"

#include <string.h>

#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/descriptors.h"
#include "fs/guard.h"
#include "fs/prefetch.h"
#include "fs/replay.h"
#include "fs/request.h"
#include "fs/retries.h"
#include "proto/archive/index.h"

/* A number may have passed to a new file, so the node's own name must still lead to it. */
static struct node *find_hard_link(const struct mount *mount, const struct stat *st)
{
	struct node *node = st->st_nlink > 1 && !S_ISDIR(st->st_mode) ? node_by_inode(mount, st) :
									NULL;
	struct stat own;
	scoped_fd fd = node ? host_find_node(node, &own) : -1;

	return fd < 0 ? NULL : node;
}

struct node *lookups_enter(struct node *dir, const char *name, const struct stat *st)
{
	struct node *node = node_by_name(dir, name);

	if (node && node_matches(node, st))
		return node;
	dir->lookups++; /* so that it stays, should this have been all that kept it */
	if (node)
		node_unname(node);
	dir->lookups--;
	if (nodes_are_scarce())
		replay_ask_to_free_inodes();
	node = find_hard_link(node_mount(dir), st);
	if (node)
		return node_add_name(node, dir, name) ? node : NULL;
	return node_add(dir, name, st);
}

static int reply_found(struct node *dir, const char *name, int fd, const struct stat *st,
		       struct fuse_entry_out *out)
{
	struct node *node = lookups_enter(dir, name, st);

	if (!node)
		return -ENFILE;
	changes_watch(node);
	return attributes_reply_entry(node, fd, st, out);
}

int lookups_reply(struct node *dir, const char *name, uint32_t thread, struct fuse_entry_out *out)
{
	scoped_heap char *dir_path = node_path(dir);
	scoped_heap char *path = dir_path ? path_join(dir_path, name) : NULL;
	struct stat st;

	if (!path)
		return -ENOENT;
	changes_watch(dir);

	scoped_fd fd = host_find(node_mount(dir), path, &st);
	if (fd < 0 || guard_hides(dir, path, fd, &st, thread != 0)) {
		retries_note_lookup(thread, NULL, NULL);
		return fd < 0 ? fd : -ENOENT;
	}

	const int result = reply_found(dir, name, fd, &st, out);
	if (result >= 0)
		retries_note_lookup(thread, node_by_id(out->nodeid), &fd);
	return result;
}

/* A missing name is never cached, since only this request can show that the host has made it. */
int handle_lookup(struct request *request)
{
	struct fuse_entry_out *out = request->out;

	if (prefetch_take(request))
		return REPLY_LATER;

	const int result = lookups_reply(request->node, request->name, request->header.pid, out);
	if (result >= 0 && S_ISREG(out->attr.mode) && node_by_id(out->nodeid)->lookups == 1)
		request->node->extras.misses++;
	return result;
}

static void forget(uint64_t id, uint64_t count)
{
	struct node *node = node_by_id(id);

	if (node) {
		node->lookups -= min_u64(node->lookups, count);
		node_release(node);
	}
}

/* Forgetting too little only keeps a node, so a request that may be a repeat is ignored. */
static bool may_forget(const struct request *request)
{
	table->header.unique = request->header.unique;
	return !request->is_repeat;
}

int handle_forget(struct request *request)
{
	if (may_forget(request))
		forget(request->header.nodeid, request->in.forget.nlookup);
	return 0;
}

int handle_batch_forget(struct request *request)
{
	struct fuse_forget_one one;
	const size_t count = min_u64(request->in.batch_forget.count,
				     request->data_len / sizeof(one));

	for (size_t i = may_forget(request) ? 0 : count; i < count; i++) {
		memcpy(&one, request->data + i * sizeof(one), sizeof(one));
		forget(one.nodeid, one.nlookup);
	}
	return 0;
}

/* Most files need no descriptor for their attributes, or for the guard. */
static bool stat_if_plain(const struct place *place, struct stat *st)
{
	const struct mount *mount = node_mount(place->dir);

	return !mount->is_volume && guard_shows_by_name(mount, place->path) &&
	       fstatat(place->dir_fd, place->name, st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       st->st_dev == mount->dev;
}

/* Returns false for a name that the guest is not to see. */
static bool describe_entry(const struct place *place, struct fuse_direntplus *out)
{
	struct stat st;
	const bool is_plain = stat_if_plain(place, &st);
	scoped_fd fd = is_plain ? -1 : place_find(place, &st);

	if (!is_plain && (fd < 0 || guard_hides(place->dir, place->path, fd, &st, false)))
		return false;
	out->dirent.type = IFTODT(st.st_mode);
	if (!prefetch_holds(place->dir, place->name) &&
	    reply_found(place->dir, place->name, fd, &st, &out->entry_out) >= 0)
		out->dirent.ino = out->entry_out.attr.ino;
	return true;
}

/* Returns the entry's length in the reply. */
static size_t add_entry(struct node *dir, int dir_fd, const char *dir_path,
			const struct dirent64 *entry, struct fuse_direntplus *out)
{
	const size_t len = strlen(entry->d_name);
	const size_t size = FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET_DIRENTPLUS + len);
	const bool is_dots = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
	scoped_heap char *path = path_join(dir_path, entry->d_name);
	const struct place place = {
		.dir = dir, .name = entry->d_name, .path = path, .dir_fd = dir_fd
	};

	memset(out, 0, size);
	out->dirent.ino = entry->d_ino ^ (uint64_t)dir->mount << 56;
	out->dirent.off = entry->d_off;
	out->dirent.namelen = len;
	out->dirent.type = DT_DIR;
	memcpy(out->dirent.name, entry->d_name, len);
	return is_dots || describe_entry(&place, out) ? size : 0;
}

int handle_readdirplus(struct request *request)
{
	static uint64_t entries[KiB / sizeof(uint64_t)];
	struct node *dir = request->node;
	const size_t room = min_u64(request->in.read.size, REPLY_BUFFER);
	scoped_heap char *path = node_path(dir);
	const int fd = dir->type == DT_DIR ? descriptors_get(dir, false) : -ENOTDIR;
	size_t used = 0;
	int len;

	if (!path || fd < 0)
		return path ? fd : -ENOENT;
	changes_watch(dir);
	dir->extras.is_listed = true;
	if (lseek(fd, (off_t)request->in.read.offset, SEEK_SET) < 0)
		return -errno;
	while ((len = checked(getdents64(fd, entries, sizeof(entries)))) > 0) {
		for (const struct dirent64 *entry = (void *)entries;
		     (char *)entry < (char *)entries + len;
		     entry = (void *)((char *)entry + entry->d_reclen)) {
			const size_t name_len = strlen(entry->d_name);

			if (FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET_DIRENTPLUS + name_len) > room - used)
				return used ? (int)used : -EINVAL;
			if (name_len <= NAME_MAX)
				used += add_entry(dir, fd, path, entry,
						  (void *)((char *)request->out + used));
		}
	}
	return used ? (int)used : len;
}
