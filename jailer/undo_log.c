#include "jailer/undo_log.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

#define ASIDE ".wick-replaced"

struct change *undo_log_add(struct undo_log *undo, enum change_kind kind, const struct dir *dir,
			    const char *name)
{
	struct change *change = xzalloc(sizeof(*change));

	*change = (struct change){
		.older = undo->newest, .kind = kind, .dir = *dir, .name = xstrdup(name)
	};
	undo->newest = change;
	return change;
}

int undo_log_set_aside(struct undo_log *undo, const struct dir *dir, const char *name,
		       struct err *e)
{
	if (renameat(dir->fd, name, dir->fd, ASIDE) < 0)
		return fail_errno(e, "replace %s/%s", dir->path, name);
	undo_log_add(undo, SET_ASIDE, dir, name);
	return 0;
}

static void warn_of(const char *action, const struct change *change)
{
	struct err e;

	(void)fail_errno(&e, "%s %s/%s", action, change->dir.path, change->name);
	text_print_err("Warning", &e);
}

void undo_log_commit(const struct undo_log *undo)
{
	for (const struct change *change = undo->newest; change; change = change->older) {
		if (change->kind == SET_ASIDE && unlinkat(change->dir.fd, ASIDE, 0) < 0)
			warn_of("remove the old", change);
	}
}

static bool undo_change(const struct change *change)
{
	const struct stat *before = &change->before;
	const int fd = change->dir.fd;

	switch (change->kind) {
	case MADE_FILE:
		return unlinkat(fd, change->name, 0) == 0;
	case MADE_DIR:
		/* A folder that is no longer empty is now another jail's too. */
		return unlinkat(fd, change->name, AT_REMOVEDIR) == 0 || errno == ENOTEMPTY ||
		       errno == EBUSY;
	case SET_ASIDE:
		return renameat(fd, ASIDE, fd, change->name) == 0;
	case CHANGED_OWNER:
		return fchown(fd, before->st_uid, before->st_gid) == 0 &&
		       fchmod(fd, before->st_mode & ALLPERMS) == 0;
	}
	return false;
}

void undo_log_roll_back(const struct undo_log *undo)
{
	for (const struct change *change = undo->newest; change; change = change->older) {
		if (!undo_change(change) && errno != ENOENT)
			warn_of("take back the change to", change);
	}
}
