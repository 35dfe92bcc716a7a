#include "sandbox/keeper/cgroup_limits.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>

#include "base/fd.h"

#define WEIGHT_PER_CPU 100 /* the default for a whole cgroup */
/* Besides its vCPUs, a monitor has four threads at most. KVM adds its own to the count. */
#define MONITOR_SPARE_THREADS 16
/* Its heap, and the buffers of a thousand vsock connections, in the monitor and in the kernel. */
#define MONITOR_FIXED_MEMORY (384 * MiB)
#define PROXY_THREADS 4
/* Linux gives each of up to 512 connections a few MiB of buffers, and charges them here. */
#define PROXY_MEMORY (2 * GiB)

/* An overlay hides its upper layer's type, but passes on FIEMAP, which tmpfs lacks. */
static bool files_are_in_memory(const struct record *record)
{
	struct statfs fs;

	if (fstatfs(record->dir, &fs) < 0 || fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC)
		return true;
	if (fs.f_type != OVERLAYFS_SUPER_MAGIC)
		return false;

	scoped_fd file = openat(record->dir, RECORD_DESCRIPTION, O_RDONLY | O_CLOEXEC);
	return ioctl(file, FS_IOC_FIEMAP, &(struct fiemap){ .fm_length = 1 }) < 0;
}

/*
 * Linux cannot reclaim the guest's RAM, nor the page tables for it, which add about 1%. The rest
 * is for the page cache of its disk and snapshots. Linux may kill a process whose cache is all
 * dirty at memory.max, whereas memory.high makes it wait for the disk, and so that comes first.
 */
struct cgroup_limits monitor_limits(const struct record *record)
{
	const uint64_t ram = record->size.memory_mib * MiB;
	struct cgroup_limits limits = {
		.cpu_weight = (uint64_t)record->size.cpus * WEIGHT_PER_CPU,
		.threads = record->size.cpus + MONITOR_SPARE_THREADS,
	};

	/* Such files stay charged to their writer, and forks can make it write without end. */
	if (files_are_in_memory(record))
		return limits;
	limits.memory_high = ram + ram / 2 + MONITOR_FIXED_MEMORY;
	limits.memory_max = 2 * ram + MONITOR_FIXED_MEMORY + 128 * MiB;
	return limits;
}

struct cgroup_limits proxy_limits(void)
{
	return (struct cgroup_limits){ .memory_max = PROXY_MEMORY, .threads = PROXY_THREADS };
}

/* It limits its own memory. A limit here would also count the files that it writes to a tmpfs. */
struct cgroup_limits file_server_limits(void)
{
	return (struct cgroup_limits){ .threads = 1 };
}
