/* The store, which is the folder that has all of Wick's state, and the host around it. */
#pragma once

#include <jansson.h>

#include "base/dir.h"
#include "base/err.h"

#define STORE_BUILT_IN "built-in" /* the snapshots of the built-in image */
#define STORE_SANDBOXES "sandboxes"
#define STORE_VOLUMES "volumes"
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
/* Reads an object that has a "version". @remover is the command that removes a damaged one. */
json_t *store_read_description(int dir, const char *name, int version_max, const char *remover,
			       struct err *e);
/* As linkat(), for a file that nobody writes, but with no limit on its links. Sets errno. */
must_check int hard_link(int from_dir, const char *from_name, int dir, const char *name);

#define STAGING_NAME_SIZE sizeof("0123456789abcdef")

/* An empty folder to fill. Its end removes it, unless it has been given a name in the store. */
struct staging {
	int tmp, dir;
	uint64_t number;
	char name[STAGING_NAME_SIZE];
};

#define STAGING_INIT { .tmp = -1, .dir = -1 }

must_check int staging_begin(struct staging *staging, struct err *e);
void staging_end(struct staging *staging);
#define scoped_staging scoped(staging_end) struct staging

struct store_usage {
	/* A shared disk counts once. A template's own snapshots count as the template. */
	struct store_part {
		uint64_t count, bytes;
	} images, templates, snapshots, sandboxes, volumes;
};

struct store_usage store_measure(void);
/*
 * The bytes of the files in PARENT/NAME, without those that came with an image or template. A
 * shared file counts once among all calls with the object @seen, which begins empty.
 */
uint64_t store_measure_dir(const char *parent, const char *name, json_t *seen);
/* Removes the workspace caches, the snapshots of images and, if asked, the unused images. */
must_check int store_prune(bool removes_images, struct err *e);
/* Removes the files of what has ended, unless some process still holds them. */
void store_collect_garbage(void);

/* Keeps a sandbox's start cheap in a process with many descriptors. Call it before any other. */
must_check int spawn_thread_start(struct err *e);

/* What a guest's monitor, keeper, proxy and page tables take besides its RAM. */
#define GUEST_OVERHEAD_MIB 8
/* All of the host's memory, or the least limit of our cgroup and those above. */
uint64_t host_memory_mib(void);
/* What could be had now without swapping. */
uint64_t host_memory_available_mib(void);

/* Sandboxes get cgroups of their own wherever the host allows it, unless this variable is 0. */
#define CGROUPS_VARIABLE "WICK_CGROUPS"
/* Fails, with a remedy, unless this process's sandboxes would get all limits. Changes nothing. */
must_check int cgroups_check(struct err *e);
/* Does now what the first start would, and restores the limits that a unit's restart has lifted. */
void cgroups_prepare(void);
/* Removes the cgroups that killed keepers have left in this process's cgroup. */
void cgroups_sweep(void);

/*
 * The store's runs and its service share one budget of memory, unless their user gives them limits.
 * The service's entry in the account lasts until it closes the descriptor from admission_open().
 */
uint64_t admission_budget_mib(void);
int admission_open(struct err *e);
void admission_set_service_mib(int account, uint64_t mib);
uint64_t admission_runs_mib(int account);
