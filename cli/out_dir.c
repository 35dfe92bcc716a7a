#include "cli/out_dir.h"

#include <fcntl.h>

#include "base/dir.h"
#include "base/fd.h"

#define FILES "files"

void out_close(struct out *out)
{
	free(out->result_path);
	fd_drop(&out->dir);
	fd_drop(&out->streams[0]);
	fd_drop(&out->streams[1]);
}

int out_check_place(const char *path, const struct workspace *workspace, struct err *e)
{
	scoped_heap char *real = path_real(path, true);

	if (!workspace->path || !path_is_beneath(real, workspace->path))
		return 0;

	const char *within = real + strlen(workspace->path) + 1;
	if (archive_excludes_within(workspace->excludes, within))
		return 0;
	return fail(e,
		    "--out '%s' lies in the workspace, so trials would see each other's results; "
		    "move it, or add --exclude '/%.*s'",
		    path, (int)strcspn(within, "/"), within);
}

int out_open(struct out *out, const char *path, struct err *e)
{
	static const char *const names[] = { "stdout", "stderr" };
	scoped_heap char *copy = xstrdup(path);

	if (make_dirs(copy, 0777) == 0)
		out->dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (out->dir < 0)
		return fail_errno(e, "create --out '%s'", path);

	scoped_listing *listing = listing_open(out->dir, ".");
	if (listing_next(listing))
		return fail(e, "--out '%s' is not empty; name a new folder", path);
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		out->streams[i] = openat(out->dir, names[i],
					 O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
		if (out->streams[i] < 0)
			return fail_errno(e, "create %s/%s", path, names[i]);
	}
	out->result_path = xasprintf("%s/result.json", path);
	return 0;
}

int out_make_files(const struct out *out, struct err *e)
{
	const int fd = mkdirat(out->dir, FILES, 0777) < 0 ?
			       -1 :
			       openat(out->dir, FILES,
				      O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 ? fail_errno(e, "create '" FILES "' in --out") : fd;
}
