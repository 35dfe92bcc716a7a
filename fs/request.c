/* Checks a request's shape, and calls its handler. */
#include "fs/request.h"

#include <string.h>

#include "fs/changes.h"
#include "fs/connection.h"
#include "fs/quota.h"
#include "fs/replay.h"
#include "fs/retries.h"
#include "fs/sources.h"
#include "fs/state.h"

#define MINOR_VERSION 38
#define BACKGROUND_REQUESTS 64
#define DIRECT_IO_ALLOW_MMAP BIT(36) /* from version 39, which no Linux 6.1 header has */
#define FEATURES                                                                           \
	(FUSE_ASYNC_READ | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_ATOMIC_O_TRUNC |     \
	 FUSE_BIG_WRITES | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO |   \
	 FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_HANDLE_KILLPRIV_V2 | FUSE_INIT_EXT | \
	 DIRECT_IO_ALLOW_MMAP)

enum {
	NAME = 1 << 0, /* so the node must be a folder */
	SECOND_NAME = 1 << 1,
	TARGET = 1 << 2,
	NO_NODE = 1 << 3,
	NO_REPLY = 1 << 4,
};

static int handle_init(struct request *request)
{
	const struct fuse_init_in *in = &request->in.init;
	const uint64_t flags = (in->flags | (uint64_t)in->flags2 << 32) & FEATURES;

	if (in->major != FUSE_KERNEL_VERSION)
		return -EPROTO;
	state_reset();
	*(struct fuse_init_out *)request->out = (struct fuse_init_out){
		.major = FUSE_KERNEL_VERSION,
		.minor = MINOR_VERSION,
		.max_readahead = UINT32_MAX,
		.flags = flags,
		.flags2 = flags >> 32,
		.max_background = BACKGROUND_REQUESTS,
		.congestion_threshold = BACKGROUND_REQUESTS,
		.max_write = REQUEST_DATA_MAX,
		.time_gran = 1,
		.max_pages = REQUEST_DATA_MAX / (4 * KiB),
	};
	return sizeof(struct fuse_init_out);
}

static int handle_destroy(struct request *request)
{
	return 0;
}

#define IN(member) sizeof(((struct request *)NULL)->in.member)

/* The guest does without the rest, which includes extended attributes and O_TMPFILE. */
static const struct operation {
	handler_fn *handle;
	uint16_t in_size, flags;
} operations[] = {
	[FUSE_INIT] = { handle_init, IN(init), NO_NODE },
	[FUSE_DESTROY] = { handle_destroy, 0, NO_NODE },
	[FUSE_LOOKUP] = { handle_lookup, 0, NAME },
	[FUSE_FORGET] = { handle_forget, IN(forget), NO_NODE | NO_REPLY },
	[FUSE_BATCH_FORGET] = { handle_batch_forget, IN(batch_forget), NO_NODE | NO_REPLY },
	[FUSE_READDIRPLUS] = { handle_readdirplus, IN(read) },
	[FUSE_GETATTR] = { handle_getattr },
	[FUSE_SETATTR] = { handle_setattr, IN(setattr) },
	[FUSE_READLINK] = { handle_readlink },
	[FUSE_STATFS] = { handle_statfs },
	[FUSE_MKNOD] = { handle_mknod, IN(mknod), NAME },
	[FUSE_MKDIR] = { handle_mkdir, IN(mkdir), NAME },
	[FUSE_SYMLINK] = { handle_symlink, 0, NAME | TARGET },
	[FUSE_CREATE] = { handle_create, IN(create), NAME },
	[FUSE_LINK] = { handle_link, IN(link), NAME },
	[FUSE_UNLINK] = { handle_remove, 0, NAME },
	[FUSE_RMDIR] = { handle_remove, 0, NAME },
	[FUSE_RENAME] = { handle_rename, sizeof(struct fuse_rename_in), NAME | SECOND_NAME },
	[FUSE_RENAME2] = { handle_rename, IN(rename), NAME | SECOND_NAME },
	[FUSE_OPEN] = { handle_open, IN(open) },
	[FUSE_OPENDIR] = { handle_open, IN(open) },
	[FUSE_RELEASE] = { handle_release, IN(release) },
	[FUSE_RELEASEDIR] = { handle_release, IN(release) },
	[FUSE_FLUSH] = { handle_flush, IN(flush) },
	[FUSE_READ] = { handle_read, IN(read) },
	[FUSE_WRITE] = { handle_write, IN(write) },
	[FUSE_FSYNC] = { handle_fsync, IN(fsync) },
	[FUSE_FSYNCDIR] = { handle_fsync, IN(fsync) },
	[FUSE_SYNCFS] = { handle_syncfs, 0, NO_NODE },
	[FUSE_FALLOCATE] = { handle_fallocate, IN(fallocate) },
	[FUSE_LSEEK] = { handle_lseek, IN(lseek) },
	[FUSE_GETLK] = { handle_getlk, IN(lock) },
	[FUSE_SETLK] = { handle_setlk, IN(lock) },
	[FUSE_SETLKW] = { handle_setlk, IN(lock) },
};

static bool take(struct request *request, void *to, size_t len)
{
	if (len > request->data_len)
		return false;
	memcpy(to, request->data, len);
	request->data += len;
	request->data_len -= len;
	return true;
}

static int take_text(struct request *request, const char **text, bool is_name)
{
	const size_t len = strnlen((const char *)request->data, request->data_len);

	if (len == request->data_len || len == 0)
		return -EINVAL;
	*text = (const char *)request->data;
	request->data += len + 1;
	request->data_len -= len + 1;
	if (len > (is_name ? NAME_MAX : PATH_MAX - 1))
		return -ENAMETOOLONG;
	if (is_name && (strchr(*text, '/') || strcmp(*text, ".") == 0 || strcmp(*text, "..") == 0))
		return -EINVAL;
	return 0;
}

static int parse(struct request *request, const struct operation *operation)
{
	int result = take(request, &request->in, operation->in_size) ? 0 : -EINVAL;

	if (result == 0 && (operation->flags & NAME))
		result = take_text(request, &request->name, true);
	if (result == 0 && (operation->flags & (SECOND_NAME | TARGET)))
		result = take_text(request, &request->second, operation->flags & SECOND_NAME);
	if (result < 0 || (operation->flags & NO_NODE))
		return result;
	request->node = node_by_id(request->header.nodeid);
	if (!request->node)
		return -ESTALE;
	return (operation->flags & NAME) && request->node->type != DT_DIR ? -ENOTDIR : 0;
}

int request_begin_change(struct request *request)
{
	struct mount *mount = node_mount(request->node);

	if (mount->is_read_only)
		return -EROFS;
	mount->has_changed = true;
	quota_lock(mount);
	if (!request->is_repeat)
		table->header.progress = 0;
	table->header.unique = request->header.unique;
	return 0;
}

static int run(struct request *request, const struct operation *operation)
{
	int result = parse(request, operation);

	if (result < 0)
		return result;
	if (!request->node)
		return operation->handle(request);
	if (node_index(request->node) < NODE_FIRST_MOUNT)
		return replay_handle_own_file(request);
	if (replay_is_one(request))
		return replay_handle(request);

	struct mount *mount = node_mount(request->node);
	const uint32_t opcode = request->header.opcode;
	if (node_is_top(request->node) && (mount->is_file || opcode == FUSE_OPENDIR))
		source_verify(mount);
	result = operation->handle(request);
	quota_unlock();
	if (result == -ENOENT || result == -ESTALE) {
		table->header.unique = 0; /* it has changed nothing, so it can be tried anew */
		source_verify(mount);
	}
	return result;
}

void request_handle(uint32_t tag, uint32_t room, const uint8_t *bytes, size_t len)
{
	static uint64_t out[REPLY_BUFFER / sizeof(uint64_t)];
	struct request request = { .data = bytes, .data_len = len, .out = out };
	const bool has_header = take(&request, &request.header, sizeof(request.header));
	const uint32_t opcode = request.header.opcode;
	const struct operation *operation =
		&operations[opcode < ARRAY_SIZE(operations) ? opcode : 0];

	request.address = (struct reply_address){ .tag = tag,
						  .room = operation->flags & NO_REPLY ? 0 : room,
						  .unique = request.header.unique };
	request.is_repeat = request.header.unique && request.header.unique == table->header.unique;

	const int result = has_header && operation->handle ? run(&request, operation) : -ENOSYS;
	if (result == -ESTALE)
		retries_add(request.header.pid);
	changes_skip_expected();
	state_store_descriptors();
	if (result != REPLY_LATER)
		connection_reply(&request.address, result, out);
}
