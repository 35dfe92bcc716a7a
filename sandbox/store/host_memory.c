/* How much memory the host has for us. */
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "sandbox/store.h"

/* Or UINT64_MAX. */
static uint64_t number_in_file(const char *path)
{
	scoped_buffer text = { 0 };
	uint64_t number;

	if (file_read_at(AT_FDCWD, path, KiB, &text) < 0 ||
	    !parse_u64((char *)text.bytes, strcspn((char *)text.bytes, "\n"), UINT64_MAX, &number))
		return UINT64_MAX;
	return number;
}

static uint64_t cgroup_limit(void)
{
	scoped_buffer text = { 0 };
	char *own = file_read_at(AT_FDCWD, "/proc/self/cgroup", 64 * KiB, &text) < 0 ?
			    NULL :
			    strstr((char *)text.bytes, "0::");
	uint64_t limit = UINT64_MAX;

	for (char *end = own ? strchrnul(own, '\n') : NULL; end; end = strrchr(own, '/')) {
		*end = '\0';

		scoped_heap char *path = xasprintf("/sys/fs/cgroup%s/memory.max",
						   own + strlen("0::"));
		limit = min_u64(limit, number_in_file(path));
	}
	return limit;
}

uint64_t host_memory_mib(void)
{
	return min_u64(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limit()) / MiB;
}

uint64_t host_memory_available_mib(void)
{
	static const char key[] = "MemAvailable:";
	scoped_buffer text = { 0 };
	const char *line = file_read_at(AT_FDCWD, "/proc/meminfo", 64 * KiB, &text) < 0 ?
				   NULL :
				   strstr((char *)text.bytes, key);

	return line ? strtoull(line + strlen(key), NULL, 10) / KiB : host_memory_mib();
}
