#include "tests/fuzz/files/replies.h"

#include "fs/nodes.h"
#include "proto/mount_changes.h"
#include "tests/fuzz/files/audit.h"
#include "tests/fuzz/files/host.h"
#include "tests/fuzz/files/process.h"
#include "tests/fuzz/rig/fuzz.h"

#define ERRNO_MAX 511 /* Linux refuses a reply with a higher one */
#define ENTRY sizeof(struct fuse_entry_out)
#define OPEN sizeof(struct fuse_open_out)

struct known known;

static const size_t fixed_sizes[STEP_KINDS] = {
	[FUSE_INIT] = sizeof(struct fuse_init_out),
	[FUSE_LOOKUP] = ENTRY,
	[FUSE_MKNOD] = ENTRY,
	[FUSE_MKDIR] = ENTRY,
	[FUSE_SYMLINK] = ENTRY,
	[FUSE_LINK] = ENTRY,
	[FUSE_CREATE] = ENTRY + OPEN,
	[FUSE_OPEN] = OPEN,
	[FUSE_OPENDIR] = OPEN,
	[FUSE_GETATTR] = sizeof(struct fuse_attr_out),
	[FUSE_SETATTR] = sizeof(struct fuse_attr_out),
	[FUSE_STATFS] = sizeof(struct fuse_statfs_out),
	[FUSE_WRITE] = sizeof(struct fuse_write_out),
	[FUSE_LSEEK] = sizeof(struct fuse_lseek_out),
	[FUSE_GETLK] = sizeof(struct fuse_lk_out),
};

static bool has_text(const uint8_t *bytes, size_t len, const char *text)
{
	return memmem(bytes, len, text, strlen(text));
}

void require_no_secret(const uint8_t *bytes, size_t len)
{
	require(!has_text(bytes, len, OUTSIDE_TEXT));
	if (!process_has_sound_state())
		return;
	require(!has_text(bytes, len, HIDDEN_TEXT));
	require(!server.has_secrets || !has_text(bytes, len, SECRET_TEXT));
}

/* The server numbers its own files from 1. */
static void check_attributes(const struct fuse_attr *attr)
{
	require(attr->ino < NODE_FIRST_MOUNT || !audit_is_outside(attr->ino) ||
		!process_has_sound_state());
}

static void check_listing(const uint8_t *bytes, size_t len)
{
	for (size_t at = 0; at < len;) {
		const struct fuse_direntplus *entry = (const void *)(bytes + at);

		require(len - at >= sizeof(*entry) && FUSE_DIRENTPLUS_SIZE(entry) <= len - at);
		require(entry->dirent.namelen && entry->dirent.namelen <= NAME_MAX);
		require(!memchr(entry->dirent.name, '/', entry->dirent.namelen));
		check_attributes(&entry->entry_out.attr);
		at += FUSE_DIRENTPLUS_SIZE(entry);
	}
}

static void take_changes(const uint8_t *bytes, size_t len)
{
	struct mount_change change;

	require(len && len <= MOUNT_CHANGES_READ);
	for (size_t at = 0; at < len; at += sizeof(change) + change.len) {
		require(len - at >= sizeof(change));
		memcpy(&change, bytes + at, sizeof(change));
		require(change.len <= len - at - sizeof(change));
		if (!process_has_sound_state())
			continue;
		require(change.kind >= CHANGE_IS_CREATION && change.kind <= CHANGE_CHECKS_SIGNALS);
		require(!change.len || !bytes[at + sizeof(change) + change.len - 1]);
	}
	buffer_append(&known.changes, bytes, len);
}

static void check_fixed(const struct call *call, const uint8_t *bytes, size_t len)
{
	const uint32_t opcode = call->header.opcode;
	uint64_t id = call->header.nodeid;

	require(opcode < ARRAY_SIZE(fixed_sizes) && len == fixed_sizes[opcode]);
	if (len >= ENTRY) {
		const struct fuse_entry_out *entry = (const void *)bytes;

		id = entry->nodeid;
		require(id);
		check_attributes(&entry->attr);
		if (call->variable)
			known.nodes[call->variable].id = id;
	} else if (opcode == FUSE_GETATTR || opcode == FUSE_SETATTR) {
		check_attributes(&((const struct fuse_attr_out *)bytes)->attr);
	}
	if (opcode != FUSE_OPEN && opcode != FUSE_OPENDIR && opcode != FUSE_CREATE)
		return;
	for (size_t i = 0; i < NODES; i++) {
		if (known.nodes[i].id == id)
			known.nodes[i].handle =
				((const struct fuse_open_out *)(bytes + len - OPEN))->fh;
	}
}

void check_reply(const struct call *call, const uint8_t *bytes, size_t len)
{
	const struct fuse_out_header *header = (const void *)bytes;
	const uint32_t opcode = call->header.opcode;
	const bool has_header = call->missing <= call->body.len;
	const bool is_forget = opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET;

	if (call->room < sizeof(*header) || (is_forget && has_header)) {
		require(len == 0);
		return;
	}
	require(len >= sizeof(*header) && header->len == len);
	require(header->unique == call->header.unique || !has_header);
	require(header->error <= 0 && header->error >= -ERRNO_MAX);
	bytes += sizeof(*header);
	len -= sizeof(*header);
	if (header->error) {
		require(len == 0);
		return;
	}
	require(has_header && !call->has_bad_name);
	if (opcode == FUSE_READDIRPLUS)
		check_listing(bytes, len);
	else if (opcode == FUSE_READ && call->header.nodeid == NODE_CHANGES)
		take_changes(bytes, len);
	else if (opcode == FUSE_READLINK)
		require(len < PATH_MAX);
	else if (opcode != FUSE_READ)
		check_fixed(call, bytes, len);
}
