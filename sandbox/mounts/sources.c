#include "sandbox/mounts/sources.h"

#include <fcntl.h>

#include "base/fd.h"
#include "sandbox/mounts/volumes.h"

static char *find_volume_files(const char *name, struct err *e)
{
	scoped_heap char *path = volume_path(name, VOLUME_FILES, e);
	char *real = path ? realpath(path, NULL) : NULL;

	if (path && !real)
		(void)fail_errno(e, "open the files of volume '%s'", name);
	return real;
}

static int check_live_source(const struct mount *mount, struct err *e)
{
	const char *kind = mount->is_file ? "file" : "folder";
	scoped_heap char *real = realpath(mount->source, NULL);
	struct stat st;

	if (!real || stat(real, &st) < 0) {
		if (errno != ENOENT && errno != ENOTDIR)
			return fail_errno(e, "open the %s %s", kind, mount->source);
		return fail(e, "the %s %s has gone; put it back", kind, mount->source);
	}
	/* Another sandbox, whose live folder contains this source, may have planted a link. */
	if (strcmp(real, mount->source) != 0)
		return fail(e, "the %s %s now leads through a link; put it back", kind,
			    mount->source);
	if (mount->is_file ? !S_ISREG(st.st_mode) : !S_ISDIR(st.st_mode))
		return fail(e, "%s is no longer a %s; put it back", mount->source, kind);
	return 0;
}

char *mount_source_path(const struct mount *mount, struct err *e)
{
	char *path = NULL;

	if (mount->volume)
		path = find_volume_files(mount->volume, e);
	else if (check_live_source(mount, e) == 0)
		path = xstrdup(mount->source);
	if (!path)
		err_prefix(e, "mount %s", mount->path);
	return path;
}

int volume_open_usage(const char *name, struct err *e)
{
	scoped_heap char *path = volume_path(name, VOLUME_USAGE, e);

	if (!path)
		return -1;

	scoped_fd fd = open(path, O_RDWR | O_CLOEXEC);
	struct volume_usage usage;
	if (fd < 0 && errno != ENOENT)
		return fail_errno(e, "open volume '%s'", name);
	if (volume_read_usage(fd, &usage, e) < 0)
		return wrap(e, "open volume '%s'", name);
	return fd_take(&fd);
}

int volume_hold(const char *name, struct err *e)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = VOLUME_LOCK_IN_USE, .l_len = 1 };
	scoped_fd fd = volume_open_usage(name, e);

	if (fd >= 0 && TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &lock)) < 0)
		return fail_errno(e, "lock volume '%s'", name);
	return fd_take(&fd);
}
