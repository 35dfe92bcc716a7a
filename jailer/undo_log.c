#include "jailer/undo_log.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "jailer/report.h"

#define ASIDE ".wick-replaced"

struct change {
	struct change *older;
	enum change_kind { MADE_FILE, MADE_DIR, SET_ASIDE, HANDED_OVER } kind;
	struct dir dir;
	const char *name;
	struct stat before;
};

static struct change *record(struct journal *journal, enum change_kind kind, const struct dir *dir,
			     const char *name)
{
	struct change *change = xzalloc(sizeof(*change));

	*change = (struct change){
		.older = journal->newest, .kind = kind, .dir = *dir, .name = xstrdup(name)
	};
	journal->newest = change;
	return change;
}

void journal_made_file(struct journal *journal, const struct dir *dir, const char *name)
{
	record(journal, MADE_FILE, dir, name);
}

void journal_made_dir(struct journal *journal, const struct dir *parent, const char *name)
{
	record(journal, MADE_DIR, parent, name);
}

void journal_handed_over(struct journal *journal, const struct dir *dir, const struct stat *before)
{
	record(journal, HANDED_OVER, dir, ".")->before = *before;
}

int journal_set_aside(struct journal *journal, const struct dir *dir, const char *name,
		      struct err *e)
{
	if (renameat(dir->fd, name, dir->fd, ASIDE) < 0)
		return fail_errno(e, "replace %s/%s", dir->path, name);
	record(journal, SET_ASIDE, dir, name);
	return 0;
}

static void warn_of(const char *action, const struct change *change)
{
	struct err e;

	(void)fail_errno(&e, "%s %s/%s", action, change->dir.path, change->name);
	report_warning(&e);
}

void journal_commit(const struct journal *journal)
{
	for (const struct change *change = journal->newest; change; change = change->older) {
		if (change->kind == SET_ASIDE && unlinkat(change->dir.fd, ASIDE, 0) < 0)
			warn_of("remove the old", change);
	}
}

static bool take_back(const struct change *change)
{
	const struct stat *before = &change->before;
	const int fd = change->dir.fd;

	switch (change->kind) {
	case MADE_FILE:
		return unlinkat(fd, change->name, 0) == 0;
	case MADE_DIR:
		/* One that is no longer empty is now another jail's too. */
		return unlinkat(fd, change->name, AT_REMOVEDIR) == 0 || errno == ENOTEMPTY ||
		       errno == EBUSY;
	case SET_ASIDE:
		return renameat(fd, ASIDE, fd, change->name) == 0;
	case HANDED_OVER:
		return fchown(fd, before->st_uid, before->st_gid) == 0 &&
		       fchmod(fd, before->st_mode & ALLPERMS) == 0;
	}
	return false;
}

void journal_roll_back(const struct journal *journal)
{
	for (const struct change *change = journal->newest; change; change = change->older) {
		if (!take_back(change) && errno != ENOENT)
			warn_of("take back the change to", change);
	}
}
