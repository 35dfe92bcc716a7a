#include "base/kvm/cgroup_lock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"

#define NX_HUGE_PAGES "/sys/module/kvm/parameters/nx_huge_pages"
#define ITLB_MULTIHIT "/sys/devices/system/cpu/vulnerabilities/itlb_multihit"

static bool file_contains(const char *path, const char *text)
{
	scoped_buffer content = { 0 };

	return file_read_at(AT_FDCWD, path, 16 * MiB, &content) == 0 &&
	       strstr((char *)content.bytes, text);
}

static bool kernel_moves_a_thread(void)
{
	struct utsname host;

	return uname(&host) == 0 && strverscmp(host.release, "6.0") >= 0 &&
	       strverscmp(host.release, "6.12") < 0 && access(NX_HUGE_PAGES, F_OK) == 0 &&
	       !file_contains(NX_HUGE_PAGES, "never");
}

int kvm_cgroup_lock_check(struct err *e)
{
	if (!kernel_moves_a_thread() || file_contains("/proc/self/mounts", ",favordynmods"))
		return 0;
	(void)fail(e, "each start waits for the kernel's cgroup lock");
	if (file_contains(ITLB_MULTIHIT, "Not affected"))
		return advise(e, "as root, while no VM runs, write 'never' to " NX_HUGE_PAGES);
	return advise(e, "as root, run 'mount -o remount,favordynmods /sys/fs/cgroup'");
}
