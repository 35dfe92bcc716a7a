#include "fs/state_file.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <xxhash.h>

#include "base/buffer.h"
#include "fs/attributes.h"
#include "fs/descriptors.h"
#include "fs/keeper.h"
#include "fs/volume_files.h"

#define MAGIC "WICKMNTS"
#define VERSION 1
#define NODE_FIXED_SIZE offsetof(struct node, name)
#define CHUNK (256 * KiB)
#define REMOVED_FILES_MAX GiB

struct file_header {
	char magic[8];
	uint64_t version;
	uint64_t table_len, checksum;
};

/* Followed by the content. */
struct removed_file {
	uint32_t node, mode, uid, gid;
	uint64_t mtime_ns, size;
};

_Static_assert(NODE_FIXED_SIZE == 64 && sizeof(struct table_header) == 64 &&
		       sizeof(struct lock_holder) == 792,
	       "these are stored, so a change needs a new version");

/* The table may be larger than the heap, so it passes through in chunks. */
struct stream {
	int fd;
	uint64_t offset, end;
	struct buffer chunk;
	size_t used; /* of the chunk, when reading */
	XXH64_state_t *hash;
	bool has_failed;
};

static void stream_close(struct stream *stream)
{
	buffer_free(&stream->chunk);
	XXH64_freeState(stream->hash);
}

static struct stream stream_open(int fd)
{
	struct stream stream = { .fd = fd,
				 .offset = sizeof(struct file_header),
				 .hash = XXH64_createState() };

	if (!stream.hash)
		abort();
	XXH64_reset(stream.hash, 0);
	return stream;
}

static void flush(struct stream *stream)
{
	struct buffer *chunk = &stream->chunk;

	XXH64_update(stream->hash, chunk->bytes, chunk->len);
	stream->has_failed = stream->has_failed || pwrite_all(stream->fd, chunk->bytes, chunk->len,
							      (off_t)stream->offset) < 0;
	stream->offset += chunk->len;
	chunk->len = 0;
}

static void put(struct stream *stream, const void *bytes, size_t len)
{
	buffer_append(&stream->chunk, bytes, len);
	if (stream->chunk.len >= CHUNK)
		flush(stream);
}

static void get(struct stream *stream, void *to, size_t len)
{
	struct buffer *chunk = &stream->chunk;

	if (chunk->len - stream->used < len) {
		const size_t more = min_u64(max_u64(len, CHUNK), stream->end - stream->offset);

		buffer_consume(chunk, stream->used);
		stream->used = 0;

		void *room = buffer_reserve(chunk, more + 1);
		if (chunk->len + more < len ||
		    pread_all(stream->fd, room, more, (off_t)stream->offset) < 0) {
			stream->has_failed = true;
			return;
		}
		XXH64_update(stream->hash, room, more);
		chunk->len += more;
		stream->offset += more;
	}
	if (len)
		memcpy(to, chunk->bytes + stream->used, len);
	stream->used += len;
}

static int copy(int from, uint64_t offset, int to, uint64_t len)
{
	for (off_t at = (off_t)offset; len;) {
		const ssize_t sent = sendfile(to, from, &at, len);

		if (sent <= 0) {
			errno = sent ? errno : ENODATA;
			return -1;
		}
		len -= sent;
	}
	return 0;
}

static int save_removed_files(int to)
{
	uint64_t room = REMOVED_FILES_MAX;
	size_t cursor = 0;
	struct stat st;

	for (const struct node *node; (node = descriptors_next(&cursor));) {
		const int fd = descriptors_peek(node);

		if (node->type != DT_REG || !descriptors_are_last_way_to(node) ||
		    host_stat(node_mount(node), fd, &st) < 0)
			continue;
		if ((uint64_t)st.st_size > room) {
			refuse(EFBIG, "save the removed file", node_mount(node), node->name,
			       "such files may have 1 GiB in all, so it is lost to the saved "
			       "sandbox");
			continue;
		}
		room -= st.st_size;

		const struct removed_file file = {
			.node = node_index(node),
			.mode = st.st_mode,
			.uid = st.st_uid,
			.gid = st.st_gid,
			.mtime_ns = from_timespec(st.st_mtim),
			.size = st.st_size,
		};
		if (write_all(to, &file, sizeof(file)) < 0 || copy(fd, 0, to, file.size) < 0)
			return -1;
	}
	return 0;
}

int state_file_save(int fd, struct err *e)
{
	scoped(stream_close) struct stream stream = stream_open(fd);
	struct file_header header = { .magic = MAGIC, .version = VERSION };

	put(&stream, &table->header, sizeof(table->header));
	put(&stream, table->holders, table->header.holder_count * sizeof(*table->holders));
	for (uint64_t at = table->header.queue_start; at != table->header.queue_end; at++)
		put(&stream, &table->queue[at % QUEUE_SIZE], 1);
	for (size_t i = 0; i < table->header.node_count; i++) {
		const struct node *node = &table->nodes[i];
		const uint8_t len = node->is_used ? strlen(node->name) : 0;

		put(&stream, node, NODE_FIXED_SIZE);
		put(&stream, &len, sizeof(len));
		put(&stream, node->name, len);
	}
	flush(&stream);
	header.table_len = stream.offset - sizeof(header);
	header.checksum = XXH64_digest(stream.hash);
	if (stream.has_failed || pwrite_all(fd, &header, sizeof(header), 0) < 0 ||
	    lseek(fd, (off_t)stream.offset, SEEK_SET) < 0 || save_removed_files(fd) < 0 ||
	    fsync(fd) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}

/* Only a file on the mount's own disk may grow again. */
static int make_unnamed_file(struct node *node)
{
	const struct mount *mount = node_mount(node);
	int fd = -1;

	if (!mount->is_read_only)
		fd = openat(mount->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	node->may_write &= fd >= 0;
	return fd < 0 ? memfd_create("removed", MFD_CLOEXEC) : fd;
}

static void load_removed_file(int from, uint64_t offset, const struct removed_file *file)
{
	struct node *node = file->node < table->header.node_count ?
				    node_by_id(node_id(&table->nodes[file->node])) :
				    NULL;
	const struct stat owner = { .st_mode = file->mode,
				    .st_uid = file->uid,
				    .st_gid = file->gid };
	const struct timespec times[] = { to_timespec(file->mtime_ns),
					  to_timespec(file->mtime_ns) };

	if (!node || node_is_top(node) || node->type != DT_REG || !node->opens)
		return;

	scoped_fd fd = make_unnamed_file(node);
	if (fd < 0 || copy(from, offset, fd, file->size) < 0)
		return;
	if (node_mount(node)->is_volume)
		(void)!volume_store(fd, &owner);
	(void)!fchmodat(AT_FDCWD, own_fd_path(fd), file->mode & 0777, 0);
	futimens(fd, times);
	attributes_note_own_change(node, fd);
	(void)!descriptors_put(node, fd_take(&fd), node->may_write);
}

/* The root and the mounts are as nodes_reset() made them, but for what the guest knows of them. */
static void load_node(struct stream *stream, struct node *node)
{
	const struct node fixed = *node;
	uint8_t len = 0;

	get(stream, node, NODE_FIXED_SIZE);
	get(stream, &len, sizeof(len));
	get(stream, node->name, len);
	node->name[len] = '\0';
	if (node_is_top(node)) {
		node->generation = node->parent = node->target = 0;
		node->is_used = fixed.is_used;
		node->mount = fixed.mount;
		node->type = fixed.type;
	}
}

static bool load_table(int fd, const struct file_header *header)
{
	scoped(stream_close) struct stream stream = stream_open(fd);
	struct table_header saved = { 0 };

	stream.end = stream.offset + header->table_len;
	get(&stream, &saved, sizeof(saved));
	if (saved.node_count < NODE_FIRST_FILE || saved.node_count > server.nodes_max ||
	    saved.holder_count > LOCK_HOLDERS_MAX ||
	    saved.queue_end - saved.queue_start > QUEUE_SIZE)
		return false;
	get(&stream, table->holders, saved.holder_count * sizeof(*table->holders));
	for (uint64_t at = saved.queue_start; at != saved.queue_end; at++)
		get(&stream, &table->queue[at % QUEUE_SIZE], 1);
	for (size_t i = 0; i < saved.node_count && !stream.has_failed; i++)
		load_node(&stream, &table->nodes[i]);
	if (stream.has_failed || XXH64_digest(stream.hash) != header->checksum)
		return false;
	saved.is_whole = false;
	table->header = saved;
	return true;
}

bool state_file_load(int fd)
{
	struct file_header header;
	struct removed_file file;

	nodes_reset();
	if (pread_all(fd, &header, sizeof(header), 0) < 0)
		return false;
	if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0 || header.version != VERSION ||
	    header.table_len > INT64_MAX / 2 || !load_table(fd, &header)) {
		nodes_reset();
		refuse(EIO, "restore the open files of", server.mounts, ".",
		       "the saved list is damaged, or from a later release; open them again");
		return false;
	}
	nodes_index();
	for (uint64_t at = sizeof(header) + header.table_len, room = REMOVED_FILES_MAX;
	     pread_all(fd, &file, sizeof(file), (off_t)at) == 0 && file.size <= room;
	     at += sizeof(file) + file.size, room -= file.size)
		load_removed_file(fd, at + sizeof(file), &file);
	return true;
}
