#include "sandbox/store/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/random.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/net/unix_socket.h"

#define DESCRIPTION_MAX (64 * MiB) /* above an image's settings and a command line together */

char *store_path(const char *name)
{
	const char *own = getenv_or_null("WICK_HOME"), *data = getenv_or_null("XDG_DATA_HOME");
	const char *home = getenv_or_null("HOME");

	if (own)
		return xasprintf("%s/%s", own, name);
	if (data && *data == '/')
		return xasprintf("%s/wick/%s", data, name);
	errno = ENOENT;
	return home ? xasprintf("%s/.local/share/wick/%s", home, name) : NULL;
}

int store_open(const char *name, struct err *e)
{
	scoped_heap char *path = store_path(name);

	if (!path)
		return fail(e, "find Wick's data folder: HOME is not set; set it or WICK_HOME");

	int fd = -1;
	if (make_dirs(path, 0700) == 0)
		fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "create %s", path);
	return advise(e, "set WICK_HOME to a folder that you can write");
}

DIR *store_list(const char *name)
{
	scoped_heap char *path = store_path(name);

	return path ? listing_open(AT_FDCWD, path) : NULL;
}

int store_enter_tmp(struct err *e)
{
	scoped_fd tmp = store_open("tmp", e);

	if (tmp >= 0 && TEMP_FAILURE_RETRY(flock(tmp, LOCK_SH)) < 0)
		return fail_errno(e, "lock a folder in the store");
	return fd_take(&tmp);
}

uint64_t store_random(void)
{
	uint64_t random = 0;

	(void)!getrandom(&random, sizeof(random), 0); /* which cannot fail for so few bytes */
	return random;
}

char *path_at_fd(int dir, const char *name)
{
	return xasprintf("/proc/self/fd/%d/%s", dir, name);
}

static char *temporary_path(int tmp)
{
	return xasprintf("/proc/self/fd/%d/%" PRIx64, tmp, store_random());
}

int store_temporary_file(struct err *e)
{
	scoped_fd tmp = store_enter_tmp(e);

	if (tmp < 0)
		return -1;

	int fd = openat(tmp, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 && errno == EOPNOTSUPP) {
		scoped_heap char *path = temporary_path(tmp);

		fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd >= 0)
			unlink(path);
	}
	return fd < 0 ? fail_errno(e, "create a file in the store") : fd;
}

int store_check(struct err *e)
{
	scoped_fd file = store_temporary_file(e);
	scoped_fd tmp = store_enter_tmp(e);

	if (file < 0 || tmp < 0)
		return -1;

	scoped_heap char *path = temporary_path(tmp);
	scoped_fd socket = unix_listen(path, e);
	unlink(path);
	return socket < 0 ? wrap(e, "create a socket in the store") : 0;
}

json_t *store_read_description(int dir, const char *name, int version_max, const char *remover,
			       struct err *e)
{
	scoped_buffer text = { 0 };
	json_auto_t *json = NULL;

	if (file_read_at(dir, name, DESCRIPTION_MAX, &text) == 0)
		json = json_loadb((char *)text.bytes, text.len, 0, NULL);

	const json_int_t version = json_integer_value(json_object_get(json, "version"));
	if (version > version_max)
		return fail_null(
			e, ERR_OTHER,
			"its format is version %lld, and this release reads up to %d; upgrade Wick",
			version, version_max);
	if (version < 1)
		return fail_null(e, ERR_OTHER, "its %s is damaged or missing; remove it with '%s'",
				 name, remover);
	return json_incref(json);
}
