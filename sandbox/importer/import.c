#include "sandbox/importer/import.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

int import_scratch_file(const struct import *import, struct err *e)
{
	int fd = openat(import->dir, "scratch", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return fail_errno(e, "create a scratch file in the store");
	unlinkat(import->dir, "scratch", 0);
	return fd;
}

int import_check_size(const struct import *import, uint64_t size, struct err *e)
{
	if (size <= import->size_max)
		return 0;
	return fail(e, "the image expands past the limit of %" PRIu64 " MiB; see --max-size",
		    import->size_max / MiB);
}

int import_open_input(const char *path, struct err *e)
{
	int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? fail_errno(e, "open %s", path) : fd;
}

char *import_split_tag(char *path_and_tag)
{
	if (access(path_and_tag, F_OK) == 0)
		return NULL;
	for (char *colon = path_and_tag; (colon = strchr(colon, ':')); colon++) {
		*colon = '\0';
		if (access(path_and_tag, F_OK) == 0 || strcmp(path_and_tag, "-") == 0)
			return colon + 1;
		*colon = ':';
	}
	return NULL;
}
