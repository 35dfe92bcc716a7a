#include "sandbox/store/hard_link.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/store/files.h"

#define COPIES "copies"

/* The size and the time distinguish the file from a later one that reuses its inode number. */
static char *name_of_copy(const struct stat *st)
{
	return xasprintf("%ju-%jd-%jd.%09ld", (uintmax_t)st->st_ino, (intmax_t)st->st_size,
			 (intmax_t)st->st_mtim.tv_sec, st->st_mtim.tv_nsec);
}

static int make_copy(int original, const struct stat *st, int copies, const char *name,
		     struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	if (staging_begin(&staging, e) < 0)
		return -1;

	scoped_fd copy = openat(staging.dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				st->st_mode & ACCESSPERMS);
	if (copy < 0 || file_copy_sparse(original, copy) < 0 || fsync(copy) < 0 ||
	    renameat(staging.dir, name, copies, name) < 0)
		return fail_errno(e, "copy it");
	return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each 65,000 links */
static int link_to_copy(int copies, int from_dir, const char *from_name, int dir, const char *name,
			struct err *e)
{
	scoped_fd original = openat(from_dir, from_name, O_RDONLY | O_CLOEXEC);
	struct stat st;

	if (original < 0 || fstat(original, &st) < 0)
		return fail_errno(e, "open it");

	scoped_heap char *copy = name_of_copy(&st);
	if (faccessat(copies, copy, F_OK, 0) < 0 && make_copy(original, &st, copies, copy, e) < 0)
		return -1;
	if (linkat(copies, copy, dir, name, 0) == 0)
		return 0;
	if (errno != EMLINK)
		return fail_errno(e, "link to its copy");
	return link_to_copy(copies, copies, copy, dir, name, e);
}

int hard_link(int from_dir, const char *from_name, int dir, const char *name)
{
	struct err e;

	if (linkat(from_dir, from_name, dir, name, 0) == 0)
		return 0;
	if (errno != EMLINK)
		return -1;

	scoped_fd lock = store_lock(COPIES, &e);
	scoped_fd copies = store_open(COPIES, &e);
	if (lock >= 0 && copies >= 0 &&
	    link_to_copy(copies, from_dir, from_name, dir, name, &e) == 0)
		return 0;
	errno = e.errnum ?: EIO;
	return -1;
}

bool hard_link_is_shared(int dir, const char *name)
{
	scoped_heap char *copies = store_path(COPIES);
	struct stat st;

	if (fstatat(dir, name, &st, 0) < 0)
		return false;
	while (st.st_nlink == 1) {
		scoped_heap char *copy = name_of_copy(&st),
				 *path = xasprintf("%s/%s", copies, copy);

		if (stat(path, &st) < 0)
			return false;
	}
	return true;
}

int hard_links_prune(struct err *e)
{
	scoped_heap char *path = store_path(COPIES);
	scoped_listing *copies = store_list(COPIES);

	if (!copies)
		return 0;

	scoped_fd lock = store_lock(COPIES, e);
	for (const char *name; lock >= 0 && (name = listing_next(copies));) {
		if (!hard_link_is_shared(listing_fd(copies), name) &&
		    unlinkat(listing_fd(copies), name, 0) < 0)
			return fail_errno(e, "remove %s/%s", path, name);
	}
	return lock < 0 ? -1 : 0;
}
