/* Where Wick's own files and its stored state are. */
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

enum helper { HELPER_VMM, HELPER_EGRESS, HELPER_COUNT };

/*
 * Returns a borrowed descriptor for execveat(). It stays open, so a process goes on with the helper
 * of its own release after an upgrade has replaced the file.
 */
int installed_helper(enum helper helper, struct err *e);

/* A path under WICK_HOME. It is NULL, with ENOENT, if no variable says where that is. */
char *store_path(const char *name);
/* Opens a folder under WICK_HOME, and makes it if it is missing. */
int store_open(const char *name, struct err *e);
/* Opens tmp/, which is not swept until this is closed or unlocked. */
int store_enter_tmp(struct err *e);

/* For names and ids. */
uint64_t store_random(void);
/* A path that fits in a socket's address, wherever the folder is. */
char *path_at_fd(int dir, const char *name);

/* Waits until no other process does @job. Closing the result ends our turn. */
int store_lock(const char *job, struct err *e);
/* Says yes if it cannot tell. */
bool store_is_locked(const char *job);

/* Gives @add the length of each lock that others hold on @fd, from @from up to @to. */
void each_lock(int fd, off_t from, off_t to, void (*add)(void *sum, uint64_t len), void *sum);

/* These leave no name behind, so the system frees them however their users end. */
int store_temporary_file(struct err *e);
/* Returns a listening socket. @handle, opened as /proc/self/fd/N, connects to it. */
int store_temporary_socket(int *handle, struct err *e);

/* Reads an object that has a "version". @remover is the command that removes a damaged one. */
json_t *store_read_description(int dir, const char *name, int version_max, const char *remover,
			       struct err *e);
