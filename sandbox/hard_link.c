#include "sandbox/hard_link.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/draft.h"
#include "sandbox/store.h"

#define COPY "copy"

static int with_errno(const struct err *e)
{
	errno = e->errnum ?: EIO;
	return -1;
}

static int copy_into(int draft, int original)
{
	struct stat st;

	if (fstat(original, &st) < 0)
		return -1;

	scoped_fd copy = openat(draft, COPY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				st.st_mode & ACCESSPERMS);
	if (copy < 0 || file_copy_sparse(original, copy) < 0 ||
	    futimens(copy, (struct timespec[]){ st.st_atim, st.st_mtim }) < 0)
		return -1;
	return fsync(copy);
}

static int replace_with_copy(int folder, const char *name, struct err *e)
{
	scoped_fd original = openat(folder, name, O_RDONLY | O_CLOEXEC);
	scoped_draft draft = DRAFT_INIT;

	if (original < 0)
		return fail_errno(e, "open %s", name);
	if (draft_begin(&draft, e) < 0)
		return -1;
	if (copy_into(draft.folder, original) < 0 || renameat(draft.folder, COPY, folder, name) < 0)
		return fail_errno(e, "copy %s", name);
	return 0;
}

int hard_link(int from_folder, const char *from_name, int folder, const char *name)
{
	struct err e;

	if (linkat(from_folder, from_name, folder, name, 0) == 0)
		return 0;
	if (errno != EMLINK)
		return -1;

	/* Of those who meet the limit at once, only the first makes a copy. */
	scoped_fd turn = store_await_turn("copy at the link limit", &e);
	if (turn < 0)
		return with_errno(&e);
	if (linkat(from_folder, from_name, folder, name, 0) == 0)
		return 0;
	if (errno != EMLINK)
		return -1;
	if (replace_with_copy(from_folder, from_name, &e) < 0)
		return with_errno(&e);
	return linkat(from_folder, from_name, folder, name, 0);
}
