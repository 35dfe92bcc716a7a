/* Measures the memory that the host, or our cgroup, has for sandboxes. */
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "sandbox/store.h"

/* Reads a small file into @text, and returns what follows @key there; or NULL. */
static char *read_after(const char *path, const char *key, struct buffer *text)
{
	if (file_read_at(AT_FDCWD, path, 64 * KiB, text) < 0)
		return NULL;

	char *found = strstr((char *)text->bytes, key);
	return found ? found + strlen(key) : NULL;
}

static uint64_t cgroup_limit(void)
{
	scoped_buffer cgroups = { 0 };
	char *own = read_after("/proc/self/cgroup", "0::", &cgroups);
	uint64_t least = UINT64_MAX, limit;

	for (char *end = own ? strchrnul(own, '\n') : NULL; end; end = strrchr(own, '/')) {
		*end = '\0';

		scoped_heap char *path = xasprintf("/sys/fs/cgroup%s/memory.max", own);
		scoped_buffer text = { 0 };
		const char *line = read_after(path, "", &text);
		if (line && parse_u64(line, strcspn(line, "\n"), UINT64_MAX, &limit))
			least = min_u64(least, limit);
	}
	return least;
}

uint64_t host_memory_mib(void)
{
	return min_u64(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limit()) / MiB;
}

uint64_t host_memory_available_mib(void)
{
	scoped_buffer text = { 0 };
	const char *kib = read_after("/proc/meminfo", "MemAvailable:", &text);

	return kib ? strtoull(kib, NULL, 10) / KiB : host_memory_mib();
}
