/* The steps of a seed, with their bytes in the order that requests.c takes them. */
#pragma once

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>

#include "tests/fuzz/files/script.h"
#include "tests/fuzz/rig/fuzz.h"

#define LOOKUP(to, dir, name) FUSE_LOOKUP, dir, name, to
#define FORGET(node) FUSE_FORGET, node, 100
#define GETATTR(node) FUSE_GETATTR, node
#define SETATTR(node, valid, size, mode, uid) \
	FUSE_SETATTR, node, NUMBER(valid), size, 1, 2, mode, uid, uid
#define CHMOD(node, mode) SETATTR(node, FATTR_MODE, 0, mode, 0)
#define CHOWN(node, uid) SETATTR(node, FATTR_UID | FATTR_GID | FATTR_KILL_SUIDGID, 0, 0, uid)
#define TOUCH(node) SETATTR(node, FATTR_ATIME | FATTR_MTIME | FATTR_MTIME_NOW, 0, 0, 0)
#define TRUNCATE(node, size) SETATTR(node, FATTR_SIZE, NUMBER(size), 0, 0)
#define MKNOD(to, dir, name, mode) FUSE_MKNOD, dir, mode, 3, name, to
#define MKDIR(to, dir, name) FUSE_MKDIR, dir, M_DIR, name, to
#define SYMLINK(to, dir, name, target) FUSE_SYMLINK, dir, name, target, to
#define CREATE(to, dir, name) FUSE_CREATE, dir, FOR_WRITING, M_FILE, name, to
#define LINK(to, old, dir, name) FUSE_LINK, dir, old, name, to
#define UNLINK(dir, name) FUSE_UNLINK, dir, name
#define RMDIR(dir, name) FUSE_RMDIR, dir, name
#define RENAME(dir, name, new_dir, new_name) FUSE_RENAME, dir, new_dir, name, new_name
#define EXCHANGE(dir, name, new_dir, new_name) \
	FUSE_RENAME2, dir, new_dir, RENAME_EXCHANGE, name, new_name
#define OPEN(node, purpose) FUSE_OPEN, node, purpose, FUSE_OPEN_KILL_SUIDGID
#define RELEASE(node) FUSE_RELEASE, node
#define READ(node) FUSE_READ, node, 0, NUMBER(50000)
#define WRITE(node, offset, len) \
	FUSE_WRITE, node, NUMBER(offset), NUMBER(len), FUSE_WRITE_KILL_SUIDGID, FOR_WRITING
#define APPEND(node, len) FUSE_WRITE, node, 0, NUMBER(len), 0, FOR_APPENDING
#define FALLOCATE(node, len, mode) FUSE_FALLOCATE, node, 0, NUMBER(len), mode
#define LIST(dir) FUSE_OPENDIR, dir, FUSE_READDIRPLUS, dir, 0, NUMBER(8000), FUSE_RELEASEDIR, dir
#define LOCK(how, node, owner, start, end, type) how, node, owner, start, end, type, 0
#define FLOCK(how, node, owner, type) how, node, owner, 0, 0, type, FUSE_LK_FLOCK
#define FIND_AND_OPEN(to, dir, name, purpose) LOOKUP(to, dir, name), OPEN(to, purpose)
#define CAT(dir, name) FIND_AND_OPEN(D, dir, name, FOR_READING), READ(D), RELEASE(D)

#define DISGUISE(kind, number) STEP_DISGUISE, kind, number
#define AGAIN DISGUISE(AS_REPEAT, 0)
#define HOST(action, path, more) STEP_HOST, action, LIVE, path, more
#define HOST_IN(mount, action, path, more) STEP_HOST, action, mount, path, more
#define WAIT_MS(ms) STEP_WAIT, NUMBER((ms) / 10)
#define INTERRUPT(kind, calls) STEP_INTERRUPT, kind, calls
#define DAMAGE(place, byte) STEP_SAVE, AND_DAMAGE, 0, NUMBER(place), byte, 0
#define PAUSE STEP_SAVE, AND_LOAD

/* The inputs that once broke a rule. */
void write_seeds_of_findings(void);
