/* BUILTIN_STATS: reports the guest's use of CPU, memory, disk and network. */
#include <fcntl.h>
#include <sys/statfs.h>

#include "base/file.h"
#include "guest/agent/builtin.h"
#include "guest/agent/cgroup.h"
#include "guest/agent/network/tcp_relay.h"

#define PROC_FILE_MAX MiB

static uint64_t kib_after(const struct buffer *text, const char *key)
{
	const char *at = strstr((char *)text->bytes, key);

	return at ? KiB * strtoull(at + strlen(key), NULL, 10) : 0;
}

int stats_read(char **argv, const struct user *user, struct err *e)
{
	enum { USER, NICE, SYSTEM, IDLE, IOWAIT, IRQ, SOFTIRQ, STEAL, KINDS };
	struct agent_stats stats = { 0 };
	scoped_buffer times = { 0 }, memory = { 0 };
	struct statfs fs;

	if (file_read_at(AT_FDCWD, "/proc/stat", PROC_FILE_MAX, &times) < 0 ||
	    file_read_at(AT_FDCWD, "/proc/meminfo", PROC_FILE_MAX, &memory) < 0 ||
	    statfs("/", &fs) < 0)
		return fail_errno(e, "read /proc");

	char *at = strchrnul((char *)times.bytes, ' ');
	for (int kind = 0; kind < KINDS; kind++) {
		const uint64_t ticks = strtoull(at, &at, 10);

		stats.all_ticks += ticks;
		stats.busy_ticks += kind == IDLE || kind == STEAL ? 0 : ticks;
	}
	tcp_relay_get_stats(&stats);
	stats.work_us = cgroups_cpu_us();
	stats.memory = kib_after(&memory, "MemTotal:");
	stats.memory_used = stats.memory - kib_after(&memory, "MemAvailable:");
	stats.memory_cached = kib_after(&memory, "\nCached:");
	stats.disk = fs.f_blocks * fs.f_bsize;
	stats.disk_used = (fs.f_blocks - fs.f_bfree) * fs.f_bsize;
	return builtin_reply(&stats, sizeof(stats), e);
}
