/*
 * Folders, held by descriptor. Whoever can write in a jail can swap its entries at any moment, so
 * below a path that the operator gave, the jailer takes one name at a time and follows no link.
 */
#pragma once

#include <sys/stat.h>

#include "base/dir.h"
#include "base/err.h"

/* The folders of a start stay open until the process execs or ends: the undo log uses them. */
struct dir {
	int fd;
	char *path; /* only for messages */
};

struct undo_log;

/* Opens a path that the operator or the kernel gave. It may hold links. */
must_check int dir_open_given(struct dir *out, const char *path, struct err *e);
must_check int dir_open(struct dir *out, const struct dir *parent, const char *name, struct err *e);
/* Opens the folder, after creating it if it is missing. */
must_check int dir_make(struct dir *out, const struct dir *parent, const char *name, mode_t mode,
			struct undo_log *undo, struct err *e);
/* Waits until no other jailer is working on the folder. */
must_check int dir_lock(const struct dir *dir, struct err *e);
void dir_close(struct dir *dir);

/* Creates a file for writing. Fails if the name exists. */
must_check int dir_create_file(const struct dir *dir, const char *name, mode_t mode,
			       struct undo_log *undo, struct err *e);
/* Writes to a kernel attribute file, which takes its value in one write. */
must_check int dir_set(const struct dir *dir, const char *name, const char *value, struct err *e);

/*
 * Jails share their upper folders, and a start that fails removes those that it made. So one may
 * vanish under a start that has yet to put anything in it, which then begins again from the top.
 */
#define DIR_ATTEMPTS_MAX 16

static inline bool dir_vanished(const struct err *e)
{
	return e->errnum == ENOENT || e->errnum == ENODEV; /* the latter from cgroupfs */
}

/* Fails if a process is running with the folder "root" in @own as its root. */
must_check int dir_check_vacant(const struct dir *own, const char *action, struct err *e);
