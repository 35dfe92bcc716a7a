#include "fs/replay.h"

#include <string.h>

#include "base/buffer.h"
#include "base/ring.h"
#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/connection.h"
#include "fs/locks.h"
#include "fs/lookups.h"
#include "fs/prefetch.h"
#include "proto/archive/index.h"

#define QUEUE_SPARE (8 * MOUNT_CHANGES_READ) /* for the changes of the event that fills it */
#define FREE_INODES_NS NS_PER_S
#define FOR_EVER_S (INT32_MAX / 1000)

/* The changes themselves are in the table. A position counts from the queue's very start. */
static struct queue {
	uint64_t replayed, last_name_change;
	size_t last_len;
	bool is_awaited;
	struct reply_address reader;
	uint64_t next_freeing; /* a time */
} queue;

void replay_close(void)
{
	queue = (struct queue){ 0 };
}

static uint64_t queued(void)
{
	return table->header.queue_end - table->header.queue_start;
}

/* The agent may still be busy with what an earlier server gave it. */
void replay_restore(void)
{
	if (queued() > QUEUE_SIZE)
		table->header.queue_start = table->header.queue_end;
	queue.last_name_change = replay_position();
}

uint64_t replay_position(void)
{
	return table->header.queue_end;
}

bool replay_was_sent(uint64_t position)
{
	return table->header.queue_start >= position;
}

bool replay_has_reached(uint64_t position)
{
	return queue.replayed >= position || !table->nodes[NODE_CHANGES].opens;
}

bool replay_has_names_pending(void)
{
	return queue.replayed < queue.last_name_change || changes_are_overdue();
}

bool replay_is_full(void)
{
	return queued() >= QUEUE_SIZE - QUEUE_SPARE;
}

static struct ring ring_of_queue(void)
{
	return (struct ring){ .bytes = table->queue,
			      .capacity = QUEUE_SIZE,
			      .start = table->header.queue_start,
			      .end = table->header.queue_end };
}

static bool peek(uint64_t position, void *to, size_t len)
{
	const struct ring ring = ring_of_queue();
	struct iovec storage[2];
	struct iov_cursor cursor = ring_peek(&ring, position, storage);

	return iov_read(&cursor, to, len);
}

static void append_path(struct buffer *to, const struct mount *mount, const char *path)
{
	if (strcmp(path, ".") == 0)
		buffer_printf(to, "%u", mount_index(mount));
	else
		buffer_printf(to, "%u/%s", mount_index(mount), path);
	buffer_append_u8(to, '\0');
}

/* A program that writes much causes the same change again and again. */
static bool is_last_in_queue(const struct buffer *record)
{
	scoped_heap uint8_t *last = NULL;

	if (record->len != queue.last_len || record->len > queued())
		return false;
	last = xzalloc(record->len);
	return peek(replay_position() - record->len, last, record->len) &&
	       memcmp(last, record->bytes, record->len) == 0;
}

static void add(struct mount_change change, const struct buffer *paths)
{
	struct ring ring = ring_of_queue();
	scoped_buffer record = { 0 };

	change.len = paths->len;
	buffer_append(&record, &change, sizeof(change));
	if (paths->len)
		buffer_append(&record, paths->bytes, paths->len);
	if (record.len > MOUNT_CHANGES_READ || is_last_in_queue(&record) ||
	    !ring_append(&ring, record.bytes, record.len))
		return;
	__atomic_store_n(&table->header.queue_end, ring.end, __ATOMIC_RELEASE);
	queue.last_len = record.len;
}

void replay_add(enum mount_change_kind kind, uint8_t type, const struct mount *mount,
		const char *path, const char *second)
{
	scoped_buffer paths = { 0 };

	append_path(&paths, mount, path);
	if (second)
		append_path(&paths, mount, second);
	add((struct mount_change){ .kind = kind, .type = type }, &paths);
	if (kind == CHANGE_IS_REMOVAL || kind == CHANGE_IS_RENAME)
		queue.last_name_change = replay_position();
}

void replay_flush(void)
{
	static uint8_t batch[MOUNT_CHANGES_READ];
	const size_t size = min_u64(queued(), sizeof(batch));
	struct mount_change change;
	size_t len = 0;

	if (!queue.is_awaited || !size || !peek(table->header.queue_start, batch, size))
		return;
	for (; size - len >= sizeof(change); len += sizeof(change) + change.len) {
		memcpy(&change, batch + len, sizeof(change));
		if (change.len > size - len - sizeof(change))
			break;
	}
	if (len) {
		connection_reply(&queue.reader, (int)len, batch);
		queue.is_awaited = false;
	}
	table->header.queue_start += len ?: queued(); /* only a damaged queue has no whole change */
}

static void ask(struct mount_change change)
{
	if (!replay_is_full())
		add(change, &(struct buffer){ 0 });
	replay_flush();
}

void replay_ask_to_free_inodes(void)
{
	const uint64_t now = monotonic_ns();

	if (now < queue.next_freeing)
		return;
	queue.next_freeing = now + FREE_INODES_NS;
	ask((struct mount_change){ .kind = CHANGE_FREES_INODES });
}

void replay_ask_for_signals(uint32_t thread)
{
	ask((struct mount_change){ .kind = CHANGE_CHECKS_SIGNALS, .thread = thread });
}

bool replay_ask_to_list(const struct node *dir)
{
	scoped_heap char *path = node_path(dir);

	if (!path || !table->nodes[NODE_CHANGES].opens || queued() > MOUNT_CHANGES_READ)
		return false;
	replay_add(CHANGE_LISTS_DIR, DT_DIR, node_mount(dir), path, NULL);
	replay_flush();
	return true;
}

static int await_changes(const struct request *request)
{
	if (queue.is_awaited)
		return -EBUSY;
	queue.is_awaited = true;
	queue.reader = request->address;
	queue.replayed = table->header.queue_start;
	prefetch_wake();
	changes_resume();
	locks_wake();
	replay_flush();
	return REPLY_LATER;
}

static int take_signal(const struct request *request)
{
	uint32_t thread;

	if (request->data_len != sizeof(thread))
		return -EINVAL;
	memcpy(&thread, request->data, sizeof(thread));
	locks_interrupt(thread);
	*(struct fuse_write_out *)request->out = (struct fuse_write_out){ .size = sizeof(thread) };
	return sizeof(struct fuse_write_out);
}

static struct fuse_attr own_attributes(uint32_t index, uint8_t type)
{
	return (struct fuse_attr){ .ino = index, .mode = DTTOIF(type) | 0700, .nlink = 1 };
}

/* A source that has gone can still be mounted, and comes to life if it returns. */
static int look_up_source(const char *name, struct fuse_entry_out *out)
{
	struct stat st;
	uint64_t index;

	if (!parse_u64(name, strlen(name), FS_MOUNTS_MAX, &index) || index >= server.mount_count)
		return -ENOENT;

	struct node *top = mount_node(&server.mounts[index]);
	scoped_fd fd = host_find_node(top, &st);
	if (fd < 0)
		st = (struct stat){ .st_mode = DTTOIF(top->type) | 0755, .st_nlink = 1 };
	node_set_inode(top, &st);
	return attributes_reply_entry(top, fd, &st, out);
}

static int handle_root(struct request *request)
{
	const struct fuse_setattr_in *owner = &request->in.setattr;

	if (request->header.opcode == FUSE_SETATTR) {
		table->header.uid = owner->uid;
		table->header.gid = owner->gid;
	} else if (request->header.opcode != FUSE_LOOKUP) {
		return -EPERM;
	} else if (strcmp(request->name, MOUNT_CHANGES) != 0) {
		return look_up_source(request->name, request->out);
	} else {
		*(struct fuse_entry_out *)request->out =
			(struct fuse_entry_out){ .nodeid = NODE_CHANGES,
						 .entry_valid = FOR_EVER_S,
						 .attr_valid = FOR_EVER_S,
						 .attr = own_attributes(NODE_CHANGES, DT_REG) };
		return sizeof(struct fuse_entry_out);
	}
	request->header.opcode = FUSE_GETATTR;
	return replay_handle_own_file(request);
}

int replay_handle_own_file(struct request *request)
{
	struct node *node = request->node;

	if (request->header.opcode == FUSE_GETATTR) {
		*(struct fuse_attr_out *)request->out = (struct fuse_attr_out){
			.attr_valid = FOR_EVER_S,
			.attr = own_attributes(node_index(node), node->type)
		};
		return sizeof(struct fuse_attr_out);
	}
	if (node_index(node) == NODE_ROOT)
		return handle_root(request);

	switch (request->header.opcode) {
	case FUSE_OPEN:
		node->opens = 1;
		*(struct fuse_open_out *)request->out = (struct fuse_open_out){
			.open_flags = FOPEN_DIRECT_IO | FOPEN_STREAM | FOPEN_NOFLUSH
		};
		return sizeof(struct fuse_open_out);
	case FUSE_RELEASE:
		node->opens = 0;
		locks_wake();
		return 0;
	case FUSE_READ:
		return await_changes(request);
	case FUSE_WRITE:
		return take_signal(request);
	default:
		return -EPERM;
	}
}

bool replay_is_one(const struct request *request)
{
	const uint32_t gid = request->header.gid, opcode = request->header.opcode;

	if (gid < REPLAY_CREATION || gid > REPLAY_WRITE)
		return false;
	return request->name ? opcode != FUSE_LOOKUP || gid != REPLAY_WRITE :
			       opcode == FUSE_OPEN || opcode == FUSE_SETATTR;
}

/* Linux removes or renames only what it has found. Nothing of this entry may be cached. */
static int look_up_removed(const struct request *request)
{
	const uint32_t gid = request->header.gid;
	const bool is_dir = gid == REPLAY_DIR_REMOVAL || gid == REPLAY_DIR_RENAME;
	const bool is_rename = gid == REPLAY_FILE_RENAME || gid == REPLAY_DIR_RENAME;

	if (gid == REPLAY_CREATION || (is_rename && node_by_name(request->node, request->name)))
		return -ENOENT;
	*(struct fuse_entry_out *)request->out = (struct fuse_entry_out){
		.nodeid = ++table->header.serial << 32 | NODE_REMOVED,
		.attr_valid = 1,
		.attr = own_attributes(NODE_REMOVED, is_dir ? DT_DIR : DT_REG)
	};
	return sizeof(struct fuse_entry_out);
}

/* The guest may have found a newer file of this name already, which must not die in its place. */
static int pretend_to_take_name(const struct request *request)
{
	const struct node *node = node_by_name(request->node, request->name);

	return node && !node->is_unnamed ? -EEXIST : 0;
}

static int pretend_to_rename(const struct request *request)
{
	const struct node *dir = node_by_id(request->in.rename.newdir);
	struct node *moved = dir ? node_by_name(dir, request->second) : NULL;
	const int result = pretend_to_take_name(request);

	if (moved && result == 0)
		moved->is_unnamed = false;
	return result;
}

int replay_handle(struct request *request)
{
	switch (request->header.opcode) {
	case FUSE_LOOKUP:
		return look_up_removed(request);
	case FUSE_UNLINK:
	case FUSE_RMDIR:
		return pretend_to_take_name(request);
	case FUSE_RENAME:
		return pretend_to_rename(request);
	case FUSE_MKNOD:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
		return lookups_reply(request->node, request->name, 0, request->out);
	case FUSE_SETATTR:
		return handle_getattr(request);
	case FUSE_OPEN:
		request->node->is_stale = false; /* without FOPEN_KEEP_CACHE */
		*(struct fuse_open_out *)request->out =
			(struct fuse_open_out){ .open_flags = FOPEN_NOFLUSH };
		return sizeof(struct fuse_open_out);
	default:
		return -EPERM;
	}
}
