/*
 * The file system that wick-fs serves, as the agent uses it. Its root has the source of each mount
 * under that mount's index, and the file MOUNT_CHANGES. The root's owner owns the live files.
 *
 * Linux's virtio-fs has no way for a server to say that a file has changed. So the agent reads the
 * host's changes from that file, and replays each with a system call that the server pretends to
 * carry out. That updates the guest's caches, and raises the events that a watcher expects. The
 * next read tells the server that all earlier changes have been replayed.
 *
 * Saved sandboxes hold agents, so this only ever grows. An agent skips a kind that it does not
 * know.
 */
#pragma once

#include "base/util.h"

#define MOUNT_TAG "wick"
#define MOUNT_CHANGES "changes"
#define MOUNT_CHANGES_READ (16 * KiB)

enum mount_change_kind {
	CHANGE_IS_CREATION = 1,
	CHANGE_IS_REMOVAL,
	CHANGE_IS_RENAME, /* has two paths */
	CHANGE_IS_WRITE,
	CHANGE_IS_METADATA,
	/* The rest are no changes, but other work that only the guest can do. */
	CHANGE_FREES_INODES, /* the server's table is nearly full */
	CHANGE_LISTS_DIR,    /* a program is looking its files up one by one */
	/* If this thread has a signal, write its id to MOUNT_CHANGES, to end its wait for a lock.
	 */
	CHANGE_CHECKS_SIGNALS,
};

/* Followed by NUL-terminated paths from the root. */
struct mount_change {
	uint8_t kind, type; /* the type is as in struct dirent */
	uint16_t len;	    /* of the paths */
	uint32_t thread;
};

/* A call with one of these as its file-system gid is a replay, and changes nothing on the host. */
enum {
	REPLAY_CREATION = 0x7ffffff0,
	REPLAY_FILE_REMOVAL,
	REPLAY_DIR_REMOVAL,
	REPLAY_FILE_RENAME,
	REPLAY_DIR_RENAME,
	REPLAY_WRITE,
};
