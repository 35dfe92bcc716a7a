/* The store, which is the folder that has all of Wick's state, and the host around it. */
#pragma once

#include <jansson.h>

#include "base/dir.h"
#include "base/err.h"

#define STORE_BUILT_IN "built-in" /* the snapshots of the built-in image */
#define STORE_SANDBOXES "sandboxes"
#define STORE_AUDIT "audit"
#define STORE_JOURNALS "journals"
#define STORE_WORKSPACE_CACHES "head-starts"
#define STORE_EMULATED "emulated.ext4"

/* The path of a file that was installed with this program, such as "guest/initrd". */
char *installed_path(const char *name, struct err *e);
int installed_open(const char *name, struct err *e);

/* A path under WICK_HOME. It is NULL, with ENOENT, if no variable says where that is. */
char *store_path(const char *name);
/* Opens a folder under WICK_HOME, and makes it if it is missing. */
int store_open(const char *name, struct err *e);
/* Waits until no other process or thread holds the named lock. Closing the result unlocks. */
int store_lock(const char *name, struct err *e);
/* Returns true if it cannot tell. */
bool store_is_locked(const char *name);
/* The file has no name, so the system frees it however its user ends. */
int store_temporary_file(struct err *e);
/* Fails unless files and sockets can be made in the store. */
must_check int store_check(struct err *e);
/* For names and ids. */
uint64_t store_random(void);
/* A path that fits in a socket's address, wherever the folder is. */
char *path_at_fd(int dir, const char *name);

struct store_usage {
	/* A shared disk counts once. A template's own snapshots count as the template. */
	struct store_part {
		uint64_t count, bytes;
	} images, templates, snapshots, sandboxes;
};

struct store_usage store_measure(void);
/* Removes the workspace caches, the snapshots of images and, if asked, the unused images. */
must_check int store_prune(bool removes_images, struct err *e);
/* Removes the files of what has ended, unless some process still holds them. */
void store_collect_garbage(void);

/* What a guest's monitor, keeper, proxy and page tables take besides its RAM. */
#define GUEST_OVERHEAD_MIB 8
/* All of the host's memory, or the least limit of our cgroup and those above. */
uint64_t host_memory_mib(void);
/* What could be had now without swapping. */
uint64_t host_memory_available_mib(void);
