#include "sandbox/store/staging.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/store/store.h"

#define DEPTH_MAX 4 /* Wick makes nothing deeper */

static int open_folder(int parent, const char *name)
{
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void draft_name(char name[DRAFT_NAME_SIZE], uint64_t number)
{
	(void)snprintf(name, DRAFT_NAME_SIZE, "%016" PRIx64, number);
}

static int choose_name(struct draft *draft, struct err *e)
{
	draft->tmp = store_enter_tmp(e);
	if (draft->tmp < 0)
		return -1;
	draft->number = store_random();
	draft_name(draft->name, draft->number);
	return 0;
}

int draft_begin(struct draft *draft, struct err *e)
{
	drafts_sweep(); /* which may be what makes room */
	if (choose_name(draft, e) < 0)
		return -1;
	if (mkdirat(draft->tmp, draft->name, 0700) == 0)
		draft->folder = open_folder(draft->tmp, draft->name);
	if (draft->folder < 0 || flock(draft->folder, LOCK_SH) < 0)
		return fail_errno(e, "create a folder in the store");
	return flock(draft->tmp, LOCK_UN);
}

int draft_commit(struct draft *draft, int parent, const char *name, struct err *e)
{
	int result = fsync(draft->folder);

	/* Others may be making or removing the same name meanwhile. */
	while (result == 0 && renameat(draft->tmp, draft->name, parent, name) < 0) {
		const bool is_taken = errno == ENOTEMPTY || errno == EEXIST;

		if (is_taken &&
		    renameat2(draft->tmp, draft->name, parent, name, RENAME_EXCHANGE) == 0)
			break;
		if (!is_taken || (errno != ENOENT && errno != EINVAL))
			result = -1;
		else if (errno == EINVAL && folder_retire(parent, name, e) < 0) /* as on NFS */
			return -1;
	}
	return result < 0 || fsync(parent) < 0 ? fail_errno(e, "put %s in the store", name) : 0;
}

void draft_end(struct draft *draft)
{
	const bool was_begun = draft->tmp >= 0;

	fd_drop(&draft->folder);
	fd_drop(&draft->tmp);
	if (was_begun)
		drafts_sweep();
}

bool folder_has_name(int fd, int parent, const char *name)
{
	struct stat held, named;

	return fstat(fd, &held) == 0 && fstatat(parent, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       held.st_ino == named.st_ino;
}

int folder_hold(int parent, const char *name)
{
	for (;;) {
		scoped_fd fd = open_folder(parent, name);

		if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) < 0)
			return -1;
		if (folder_has_name(fd, parent, name))
			return fd_take(&fd);
	}
}

int folder_retire(int parent, const char *name, struct err *e)
{
	scoped_draft draft = DRAFT_INIT;

	if (choose_name(&draft, e) < 0)
		return -1;
	if (renameat(parent, name, draft.tmp, draft.name) < 0 || fsync(parent) < 0)
		return fail_errno(e, "remove %s from the store", name);
	return 0;
}

void drafts_sweep(void)
{
	scoped_heap char *path = store_path("tmp");
	scoped_listing *listing = path ? listing_open(AT_FDCWD, path) : NULL;

	for (const char *name; (name = listing_next(listing));) {
		const int tmp = listing_fd(listing);

		/* This waits out anyone who has made a name, and not yet locked or unlinked it. */
		if (TEMP_FAILURE_RETRY(flock(tmp, LOCK_EX)) < 0 || flock(tmp, LOCK_UN) < 0)
			return;

		scoped_fd fd = open_folder(tmp, name);
		if (fd < 0)
			unlinkat(tmp, name, 0);
		else if (flock(fd, LOCK_EX | LOCK_NB) == 0 && folder_has_name(fd, tmp, name) &&
			 !tenure_rescue(fd))
			folder_remove(tmp, name, DEPTH_MAX);
	}
}
