#include "base/file_ref.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"

#define PREFIX "fd:"

static bool passed_index(const char *ref, uint64_t *index)
{
	const size_t skip = strlen(PREFIX);

	return strncmp(ref, PREFIX, skip) == 0 &&
	       parse_u64(ref + skip, strlen(ref + skip), UINT32_MAX, index);
}

bool file_ref_is_passed(const char *ref)
{
	uint64_t index;

	return passed_index(ref, &index);
}

int file_ref_duplicate(const char *ref, const struct passed_fds *passed, struct err *e)
{
	size_t count = passed ? passed->count : 0;
	uint64_t index;

	if (!passed_index(ref, &index) || index >= count)
		return fail(e,
			    "use %s: the request passed %zu descriptors; send it with SCM_RIGHTS",
			    ref, count);

	int fd = fcntl(passed->fds[index], F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? fail_errno(e, "use %s", ref) : fd;
}

static int open_passed(const char *ref, const struct passed_fds *passed, int access, struct err *e)
{
	static const char *const purposes[] = {
		[O_RDONLY] = "reading", [O_WRONLY] = "writing", [O_RDWR] = "reading and writing"
	};
	scoped_fd fd = file_ref_duplicate(ref, passed, e);

	if (fd < 0)
		return -1;

	int flags = fcntl(fd, F_GETFL);
	if ((flags & O_ACCMODE) != access && (flags & O_ACCMODE) != O_RDWR)
		return fail(e, "use %s: it is not open for %s; reopen it", ref, purposes[access]);
	if (flags & (O_APPEND | O_PATH))
		return fail(e, "use %s: it is open with O_APPEND or O_PATH; reopen it without",
			    ref);
	return fd_take(&fd);
}

static int open_path(const char *path, int flags, struct err *e)
{
	int fd = open(path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);

	return fd < 0 ? fail_errno(e, "open %s", path) : fd;
}

int file_ref_open(const char *ref, const struct passed_fds *passed, int access, uint64_t *size,
		  struct err *e)
{
	scoped_fd fd = file_ref_is_passed(ref) ? open_passed(ref, passed, access, e) :
						 open_path(ref, access, e);
	struct stat st;

	if (fd < 0)
		return -1;
	if (fstat(fd, &st) < 0)
		return fail_errno(e, "examine %s", ref);
	if (!S_ISREG(st.st_mode) && !S_ISBLK(st.st_mode))
		return fail(e, "open %s: not a regular file or block device; name one", ref);

	off_t end = S_ISBLK(st.st_mode) ? lseek(fd, 0, SEEK_END) : st.st_size;
	if (end < 0)
		return fail_errno(e, "find the size of %s", ref);
	*size = end;
	return fd_take(&fd);
}

int file_ref_open_sink(const char *ref, const struct passed_fds *passed, struct err *e)
{
	if (!file_ref_is_passed(ref))
		return open_path(ref, O_RDWR | O_CREAT | O_APPEND, e);

	scoped_fd fd = file_ref_duplicate(ref, passed, e);
	if (fd >= 0 && fd_set_nonblocking(fd) < 0)
		return fail_errno(e, "use %s", ref);
	return fd_take(&fd);
}

int file_ref_listen(const char *ref, const struct passed_fds *passed, struct err *e)
{
	if (!file_ref_is_passed(ref))
		return unix_listen(ref, e);

	scoped_fd fd = file_ref_duplicate(ref, passed, e);
	bool listening;

	if (fd < 0)
		return -1;
	if (!unix_is_stream(fd, &listening) || !listening)
		return fail(e, "use %s: not a listening Unix stream socket; pass one", ref);
	if (fd_set_nonblocking(fd) < 0)
		return fail_errno(e, "use %s", ref);
	return fd_take(&fd);
}
