/*
 * What a virtio-fs device and its server send each other on a stream socket. Each request gets one
 * reply, in any order. A request that has no reply in FUSE gets an empty one.
 */
#pragma once

#include "base/util.h"

#define FS_FRAME_MAX (MiB + 4 * KiB)

/* Followed by @len bytes of FUSE. */
struct fs_frame {
	uint32_t tag; /* a reply has its request's */
	uint32_t len;
	uint32_t offset; /* where a reply's bytes go */
	/* A request gives the most that its reply may have, and a reply how much it has. */
	uint32_t reply_len;
};

/*
 * As a reply's reply_len, this says that another frame follows. A server can thus send a file's
 * content without copying it, and say afterwards how much of that it was able to read.
 */
#define FS_FRAME_MORE UINT32_MAX
