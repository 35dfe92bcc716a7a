#include "tests/fuzz/files/agent.h"

#include "fs/nodes.h"
#include "proto/mount_changes.h"
#include "tests/fuzz/files/process.h"
#include "tests/fuzz/files/replies.h"
#include "tests/fuzz/files/requests.h"
#include "tests/fuzz/rig/fuzz.h"

#define CHANGES_MAX 6

/* The call's fixed part is @len bytes, and zeros but for @first. Returns the reply's node, or 0. */
static uint64_t ask(uint32_t opcode, uint64_t node, uint32_t gid, uint64_t first, size_t len,
		    const char *name, const char *second)
{
	const uint64_t fixed[16] = { first };
	struct call call = request_make(opcode, node);

	call.header.gid = gid;
	call.variable = FORGED; /* whose id no request uses */
	known.nodes[FORGED].id = 0;
	if (len)
		buffer_append(&call.body, fixed, len);
	if (name)
		buffer_append(&call.body, name, strlen(name) + 1);
	if (second)
		buffer_append(&call.body, second, strlen(second) + 1);
	guest_send(&call);
	process_settle();
	return known.nodes[FORGED].id;
}

static uint64_t look_up(uint64_t dir, const char *name, uint32_t gid)
{
	return ask(FUSE_LOOKUP, dir, gid, 0, 0, name, NULL);
}

/* Returns the folder, and leaves the last name in *@path. */
static uint64_t walk(char **path)
{
	uint64_t dir = NODE_ROOT;

	while (dir && strchr(*path, '/'))
		dir = look_up(dir, strsep(path, "/"), 0);
	return dir;
}

static void replay(const struct mount_change *change, char *name)
{
	const bool is_dir = change->type == DT_DIR;
	char *second = name + strlen(name) + 1;
	const uint64_t dir = walk(&name);
	uint32_t gid = REPLAY_WRITE;

	if (change->kind == CHANGE_IS_CREATION) {
		look_up(dir, name, REPLAY_CREATION);
		ask(is_dir ? FUSE_MKDIR : FUSE_MKNOD, dir, REPLAY_CREATION, 0,
		    is_dir ? sizeof(struct fuse_mkdir_in) : sizeof(struct fuse_mknod_in), name,
		    NULL);
	} else if (change->kind == CHANGE_IS_REMOVAL) {
		gid = is_dir ? REPLAY_DIR_REMOVAL : REPLAY_FILE_REMOVAL;
		look_up(dir, name, gid);
		ask(is_dir ? FUSE_RMDIR : FUSE_UNLINK, dir, gid, 0, 0, name, NULL);
	} else if (change->kind == CHANGE_IS_RENAME) {
		const uint64_t new_dir = walk(&second);

		gid = is_dir ? REPLAY_DIR_RENAME : REPLAY_FILE_RENAME;
		look_up(dir, name, gid);
		ask(FUSE_RENAME, dir, gid, new_dir, sizeof(struct fuse_rename_in), name, second);
	} else if (change->kind == CHANGE_IS_WRITE) {
		ask(FUSE_OPEN, look_up(dir, name, gid), gid, 0, sizeof(struct fuse_open_in), NULL,
		    NULL);
	} else {
		ask(FUSE_SETATTR, look_up(dir, name, gid), gid, 0, sizeof(struct fuse_setattr_in),
		    NULL, NULL);
	}
}

void agent_replay(void)
{
	struct mount_change change;

	for (int count = 0; known.changes.len && count < CHANGES_MAX; count++) {
		memcpy(&change, known.changes.bytes, sizeof(change));

		scoped_heap char *paths = xzalloc(change.len + 2);
		memcpy(paths, known.changes.bytes + sizeof(change), change.len);
		buffer_consume(&known.changes, sizeof(change) + change.len);
		if (change.len)
			replay(&change, paths);
	}
	ask(FUSE_OPEN, NODE_CHANGES, 0, 0, sizeof(struct fuse_open_in), NULL, NULL);
	ask(FUSE_READ, NODE_CHANGES, 0, 0, sizeof(struct fuse_read_in), NULL, NULL);
}
