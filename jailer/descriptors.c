#include "jailer/descriptors.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/fd.h"

#define NONE UINT_MAX

/* The lowest listed descriptor that is @from or above. */
static unsigned next_listed(const struct options *options, unsigned from)
{
	unsigned next = from <= STDERR_FILENO ? from : NONE;

	for (size_t i = 0; i < options->kept_fd_count; i++) {
		if ((unsigned)options->kept_fds[i] >= from)
			next = min_u64(next, options->kept_fds[i]);
	}
	return next;
}

static int check_listed(int fd, struct err *e)
{
	struct stat st;

	if (fstat(fd, &st) < 0)
		return fail(e, "keep descriptor %d: it is not open; let the jailer inherit it", fd);
	if (S_ISDIR(st.st_mode))
		return fail(e,
			    "keep descriptor %d: a folder would lead out of the jail; mount it in "
			    "the jail instead",
			    fd);
	return 0;
}

static int close_gaps(const struct options *options)
{
	for (unsigned from = 0;;) {
		const unsigned listed = next_listed(options, from);

		if (listed > from && close_range(from, listed - 1, 0) < 0)
			return -1;
		if (listed == NONE)
			return 0;
		from = listed + 1;
	}
}

/* For where close_range() is filtered out. Trying every number up to the limit can take minutes. */
static int close_those_in_proc(const struct options *options)
{
	scoped_listing *open_fds = opendir("/proc/self/fd");
	const struct dirent *entry;
	uint64_t fd;

	if (!open_fds)
		return -1;
	for (errno = 0; (entry = readdir(open_fds)); errno = 0) {
		if (parse_u64(entry->d_name, strlen(entry->d_name), INT_MAX, &fd) &&
		    (int)fd != dirfd(open_fds) && next_listed(options, fd) != fd)
			close((int)fd);
	}
	return errno ? -1 : 0;
}

int descriptors_close_unlisted(const struct options *options, struct err *e)
{
	if (fd_reserve_stdio() < 0)
		return fail_errno(e, "open /dev/null");
	for (unsigned fd = 0; fd <= INT_MAX; fd = next_listed(options, fd + 1)) {
		if (check_listed((int)fd, e) < 0)
			return -1;
	}
	if (close_gaps(options) == 0 || close_those_in_proc(options) == 0)
		return 0;
	(void)fail_errno(e, "close inherited descriptors: read /proc/self/fd");
	return advise(e, "mount /proc, or allow close_range()");
}

int descriptors_detach_stdio(struct err *e)
{
	scoped_fd null = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (null < 0)
		return fail_errno(e, "open /dev/null");
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (dup2(null, fd) < 0)
			return fail_errno(e, "point descriptor %d at /dev/null", fd);
	}
	return 0;
}
