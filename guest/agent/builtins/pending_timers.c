/*
 * BUILTIN_TIMERS: finds whether any process would run again without input from the host. The
 * monotonic clock stops while a guest is saved, so the host hibernates a guest only if none would.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <termios.h>

#include "base/dir.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/agent/builtin.h"
#include "guest/agent/cgroup.h"

#define TIMER_LIST_MAX MiB
#define THREAD_FILE_MAX (4 * KiB)
#define NEVER_NS (INT64_C(10) * 365 * 24 * 3600 * (int64_t)NS_PER_S) /* as in `sleep infinity` */
#define PF_KTHREAD 0x00200000

/* Linux prints the list without holding its lock, and can skip a timer when another one fires. */
#define TIMER_LIST_READS 3

/* The callbacks of the kernel's own timers. Any other timer is taken to be a process's. */
static const char *const kernel_callbacks[] = {
	"tick_nohz_handler",	 "dl_task_timer",	   "inactive_task_timer",
	"sched_rt_period_timer", "sched_cfs_period_timer", "sched_cfs_slack_timer",
	"sync_timer_callback",
};

static bool is_kernel_timer(const char *callback)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernel_callbacks); i++) {
		const size_t len = strlen(kernel_callbacks[i]);

		if (strncmp(callback, kernel_callbacks[i], len) == 0 && callback[len] == ',')
			return true;
	}
	return false;
}

/*
 * Sleeps, timerfds, alarms, POSIX timers and the time-outs of poll(), futex() and their like are
 * all high-resolution timers, and each has two lines:
 *
 *	 #0: <00000000a1b2c3d4>, hrtimer_wakeup, S:01
 *	 # expires at 9000-9050 nsecs [in 4000 to 4050 nsecs]
 */
static bool has_high_resolution_timer(void)
{
	scoped_buffer list = { 0 };

	if (file_read_at(AT_FDCWD, "/proc/timer_list", TIMER_LIST_MAX, &list) < 0)
		return true;
	for (const char *at = (char *)list.bytes; (at = strstr(at, ">, "));) {
		const char *callback = at + strlen(">, ");

		at = strstr(callback, "[in ");
		if (!at)
			return true;
		if (!is_kernel_timer(callback) && strtoll(at + strlen("[in "), NULL, 10) < NEVER_NS)
			return true;
	}
	return false;
}

static bool has_socket_timeout(int fd, int option)
{
	struct timeval timeout = { 0 };

	getsockopt(fd, SOL_SOCKET, option, &timeout, &(socklen_t){ sizeof(timeout) });
	return timeout.tv_sec || timeout.tv_usec;
}

static bool has_terminal_timeout(int fd)
{
	struct termios modes;

	return tcgetattr(fd, &modes) == 0 && !(modes.c_lflag & ICANON) && modes.c_cc[VTIME] &&
	       !modes.c_cc[VMIN];
}

/*
 * The time-outs of sockets and terminals are not in Linux's list. Each call that obeys one takes
 * the descriptor as its first argument.
 */
static bool waits_on_descriptor_with_timeout(pid_t process, int thread)
{
	scoped_buffer call = { 0 };

	if (file_read_at(thread, "syscall", THREAD_FILE_MAX, &call) < 0)
		return true;

	const uint64_t argument = strtoull(strchrnul((char *)call.bytes, ' '), NULL, 16);
	if (argument > INT32_MAX)
		return false;

	scoped_fd pidfd = (int)syscall(SYS_pidfd_open, process, 0);
	scoped_fd fd = (int)syscall(SYS_pidfd_getfd, pidfd, (int)argument, 0);
	return fd >= 0 && (has_socket_timeout(fd, SO_RCVTIMEO) ||
			   has_socket_timeout(fd, SO_SNDTIMEO) || has_terminal_timeout(fd));
}

static bool thread_will_run(pid_t process, int thread)
{
	enum { FIELDS_FROM_STATE_TO_FLAGS = 6 };
	scoped_buffer stat = { 0 };

	if (file_read_at(thread, "stat", THREAD_FILE_MAX, &stat) < 0)
		return false; /* the thread has ended */

	const char *name_end = strrchr((char *)stat.bytes, ')');
	if (!name_end || !name_end[1])
		return true;

	const char *state = name_end + strlen(") "), *flags = state;
	for (int i = 0; i < FIELDS_FROM_STATE_TO_FLAGS && *flags; i++)
		flags = strchrnul(flags + 1, ' ');
	if (strtoull(flags, NULL, 10) & PF_KTHREAD)
		return false;
	if (*state == 'S')
		return waits_on_descriptor_with_timeout(process, thread);
	return *state == 'R' || *state == 'D';
}

static bool process_will_run(pid_t process)
{
	scoped_heap char *path = xasprintf("/proc/%d/task", process);
	scoped_listing *threads = listing_open(AT_FDCWD, path);

	for (const char *name; (name = listing_next(threads));) {
		scoped_fd thread = openat(listing_fd(threads), name, O_PATH | O_CLOEXEC);

		if (thread >= 0 && thread_will_run(process, thread))
			return true;
	}
	return false;
}

/*
 * A timer that has just fired is in no list. Its process is then seen to run or to wait for the
 * disk, or else it has used some CPU time.
 */
static bool anything_will_run(void)
{
	const uint64_t cpu_us = cgroups_cpu_us();

	for (int i = 0; i < TIMER_LIST_READS; i++) {
		if (has_high_resolution_timer())
			return true;
	}

	scoped_listing *processes = listing_open(AT_FDCWD, "/proc");
	for (const char *name; (name = listing_next(processes));) {
		const pid_t pid = (pid_t)strtol(name, NULL, 10);

		if (pid > 1 && pid != getpid() && process_will_run(pid))
			return true;
	}
	return cgroups_cpu_us() != cpu_us;
}

int timers_check(char **argv, const struct user *user, struct err *e)
{
	const struct agent_timers timers = { .are_pending = anything_will_run() };

	return builtin_reply(&timers, sizeof(timers), e);
}
