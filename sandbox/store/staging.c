#include "sandbox/store/staging.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/store.h"
#include "sandbox/store/lifetime.h"

static int open_dir(int parent, const char *name)
{
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void staging_name(char name[STAGING_NAME_SIZE], uint64_t number)
{
	(void)snprintf(name, STAGING_NAME_SIZE, "%016" PRIx64, number);
}

static int choose_name(struct staging *staging, struct err *e)
{
	staging->tmp = store_enter_tmp(e);
	if (staging->tmp < 0)
		return -1;
	staging->number = store_random();
	staging_name(staging->name, staging->number);
	return 0;
}

int staging_begin(struct staging *staging, struct err *e)
{
	store_collect_garbage(); /* which may free the space that the folder needs */
	if (choose_name(staging, e) < 0)
		return -1;
	if (mkdirat(staging->tmp, staging->name, 0700) == 0)
		staging->dir = open_dir(staging->tmp, staging->name);
	if (staging->dir < 0 || flock(staging->dir, LOCK_SH) < 0)
		return fail_errno(e, "create a folder in the store");
	return flock(staging->tmp, LOCK_UN);
}

int staging_commit(struct staging *staging, int parent, const char *name, struct err *e)
{
	int result = fsync(staging->dir);

	/* Others may be making or removing the same name meanwhile. */
	while (result == 0 && renameat(staging->tmp, staging->name, parent, name) < 0) {
		const bool is_taken = errno == ENOTEMPTY || errno == EEXIST;

		if (is_taken &&
		    renameat2(staging->tmp, staging->name, parent, name, RENAME_EXCHANGE) == 0)
			break;
		if (!is_taken || (errno != ENOENT && errno != EINVAL))
			result = -1;
		else if (errno == EINVAL && store_dir_remove(parent, name, e) < 0) /* as on NFS */
			return -1;
	}
	return result < 0 || fsync(parent) < 0 ? fail_errno(e, "put %s in the store", name) : 0;
}

void staging_end(struct staging *staging)
{
	const bool was_begun = staging->tmp >= 0;

	fd_drop(&staging->dir);
	fd_drop(&staging->tmp);
	if (was_begun)
		store_collect_garbage();
}

bool dir_has_name(int fd, int parent, const char *name)
{
	struct stat held, named;

	return fstat(fd, &held) == 0 && fstatat(parent, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       held.st_ino == named.st_ino;
}

int store_dir_hold(int parent, const char *name)
{
	for (;;) {
		scoped_fd fd = open_dir(parent, name);

		if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) < 0)
			return -1;
		if (dir_has_name(fd, parent, name))
			return fd_take(&fd);
	}
}

int store_dir_remove(int parent, const char *name, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	if (choose_name(&staging, e) < 0)
		return -1;
	if (renameat(parent, name, staging.tmp, staging.name) < 0 || fsync(parent) < 0)
		return fail_errno(e, "remove %s from the store", name);
	return 0;
}

void store_collect_garbage(void)
{
	scoped_listing *listing = store_list("tmp");

	for (const char *name; (name = listing_next(listing));) {
		const int tmp = listing_fd(listing);

		/* This waits for any process that has not yet locked or unlinked its new name. */
		if (TEMP_FAILURE_RETRY(flock(tmp, LOCK_EX)) < 0 || flock(tmp, LOCK_UN) < 0)
			return;

		scoped_fd fd = open_dir(tmp, name);
		if (fd < 0)
			unlinkat(tmp, name, 0);
		else if (flock(fd, LOCK_EX | LOCK_NB) == 0 && dir_has_name(fd, tmp, name) &&
			 !lifetime_rescue(fd))
			dir_remove_deep(tmp, name);
	}
}
