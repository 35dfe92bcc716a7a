/* A FUSE request, and the functions that handle one. */
#pragma once

#include "fs/host_files.h"

#define REQUEST_DATA_MAX MiB
#define REPLY_BUFFER (64 * KiB)
#define REPLY_LATER INT_MIN /* from a handler that has replied itself, or will */

struct reply_address {
	uint32_t tag;
	uint32_t room; /* with the header */
	uint64_t unique;
};

struct request {
	struct reply_address address;
	struct fuse_in_header header;
	struct node *node;
	union {
		struct fuse_init_in init;
		struct fuse_forget_in forget;
		struct fuse_batch_forget_in batch_forget;
		struct fuse_setattr_in setattr;
		struct fuse_mknod_in mknod;
		struct fuse_mkdir_in mkdir;
		struct fuse_rename2_in rename;
		struct fuse_link_in link;
		struct fuse_open_in open;
		struct fuse_create_in create;
		struct fuse_read_in read;
		struct fuse_write_in write;
		struct fuse_release_in release;
		struct fuse_flush_in flush;
		struct fuse_fsync_in fsync;
		struct fuse_lk_in lock;
		struct fuse_fallocate_in fallocate;
		struct fuse_lseek_in lseek;
	} in;
	const char *name,
		*second;     /* the first is a sound name; the second may be a link's target */
	const uint8_t *data; /* whatever follows them */
	size_t data_len;
	bool is_repeat; /* a killed server may have carried it out */
	void *out;	/* REPLY_BUFFER bytes */
};

/* Returns how many bytes it has put in request->out, a negative errno, or REPLY_LATER. */
typedef int handler_fn(struct request *request);

handler_fn handle_lookup, handle_forget, handle_batch_forget, handle_readdirplus;
handler_fn handle_getattr, handle_setattr, handle_readlink, handle_statfs;
handler_fn handle_mknod, handle_mkdir, handle_symlink, handle_create, handle_link;
handler_fn handle_remove, handle_rename;
handler_fn handle_open, handle_release, handle_flush;
handler_fn handle_read, handle_write, handle_fsync, handle_syncfs, handle_fallocate, handle_lseek;
handler_fn handle_getlk, handle_setlk;

/* Handles the bytes of one frame. */
void request_handle(uint32_t tag, uint32_t room, const uint8_t *bytes, size_t len);
/* Fails for a read-only mount. Otherwise the request may change the node's mount from here on. */
must_check int request_begin_change(struct request *request);
