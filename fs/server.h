/*
 * wick-fs serves one guest's live folders and volumes, on one thread. Every byte of a request is
 * hostile. Unless a comment says otherwise, a function here fails by returning a negative errno.
 */
#pragma once

#include <sys/stat.h>

#include "base/loop.h"
#include "proto/file_server.h"

struct mount {
	const char *title; /* the source's path on the host, or the volume's name */
	bool is_read_only, is_volume, is_file;
	int usage_fd; /* of a volume */

	int fd; /* O_PATH, or -1 while the source is gone */
	dev_t dev;
	bool has_changed; /* since it was last synced */
};

extern struct server {
	struct loop loop;
	int control_fd, requests_fd, table_fd, store_in_fd, store_out_fd, saved_fd, reserve_fd;
	const char *root;    /* which has the sources, by their indexes */
	const char *own_fds; /* /proc/self/fd */
	uint32_t nodes_max;
	uint32_t fds_max; /* for open files, and again for locks */
	uint64_t boot_id;
	bool has_secrets;
	const char *excludes, *includes;
	struct mount mounts[FS_MOUNTS_MAX];
	size_t mount_count;
} server;

static inline uint32_t mount_index(const struct mount *mount)
{
	return mount - server.mounts;
}

/* Turns the result of a system call into ours. */
static inline int checked(ssize_t result)
{
	return result < 0 ? -errno : (int)result;
}

/* Fill in the descriptors, the settings and the mounts' first members beforehand. */
must_check int server_open(struct err *e);
void server_close(void);
