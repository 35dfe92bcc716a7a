/*
 * Each run locks a range of one empty file, and the range's length says how large the run is. So
 * a place is given back however its run ends, and no daemon has to count.
 */
#include "sandbox/store/admission.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/fd.h"
#include "sandbox/image/snapshot.h"

#define QUEUE "queue for room"
#define STALLED "lack of room"
#define CPU_BITS 8
#define PLACE_BITS 32
#define PLACES ((off_t)1 << 30)
#define CPUS_PER_CORE 4 /* since most commands wait much of the time */
#define CPUS_MIN 8
#define POLL_US 20000

struct load {
	uint64_t cpus, mib;
};

static void add_place(void *sum, uint64_t len)
{
	struct load *load = sum;

	load->cpus += len % BIT(CPU_BITS);
	load->mib += len >> CPU_BITS;
}

static int take_variable(const char *name, uint64_t *value, struct err *e)
{
	const char *text = getenv_or_null(name);

	if (text && (!parse_u64(text, strlen(text), UINT32_MAX, value) || !*value))
		return fail(e, "%s '%.200s' is invalid; give a whole number from 1", name, text);
	return 0;
}

static uint64_t usual_cpus(void)
{
	cpu_set_t ours;
	const long cores = sched_getaffinity(0, sizeof(ours), &ours) == 0 ?
				   CPU_COUNT(&ours) :
				   sysconf(_SC_NPROCESSORS_ONLN);

	return max_u64(CPUS_PER_CORE * cores, CPUS_MIN);
}

/* Where @most has a zero, the host decides. */
static bool fits(int fd, struct load wanted, struct load most)
{
	struct load taken = { 0 };

	each_lock(fd, 0, PLACES << PLACE_BITS, add_place, &taken);
	if (!taken.cpus)
		return true;
	if (taken.cpus + wanted.cpus > (most.cpus ?: usual_cpus()))
		return false;
	if (most.mib)
		return taken.mib + wanted.mib <= most.mib;
	return taken.mib + wanted.mib <= host_memory_mib() / 4 * 3 &&
	       wanted.mib <= host_memory_available_mib();
}

static int take_place(int fd, struct load wanted)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_len = (off_t)(wanted.mib << CPU_BITS | wanted.cpus) };

	while (fcntl(fd, F_OFD_SETLK, &lock) < 0) {
		if (errno != EAGAIN)
			return -1;
		lock.l_start += (off_t)BIT(PLACE_BITS);
	}
	return 0;
}

/* For the head of the queue. */
static int await_fit(int fd, struct load wanted, struct load most, struct err *e)
{
	if (fits(fd, wanted, most))
		return 0;

	scoped_fd sign = store_lock(STALLED, e);
	while (sign >= 0 && !fits(fd, wanted, most))
		usleep(POLL_US);
	return sign < 0 ? -1 : 0;
}

int admission_await(struct vm_size size, const struct progress *progress, struct err *e)
{
	const struct load wanted = { .cpus = size.cpus,
				     .mib = size.memory_mib + GUEST_OVERHEAD_MIB };
	struct load most = { 0 };

	if (take_variable("WICK_MAX_CPUS", &most.cpus, e) < 0 ||
	    take_variable("WICK_MAX_MEMORY", &most.mib, e) < 0)
		return -1;

	scoped_fd home = store_open(".", e);
	if (home < 0)
		return -1;

	scoped_fd fd = openat(home, "room", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_errno(e, "open a lock in the store");

	const bool waits = !fits(fd, wanted, most) || store_is_locked(STALLED);
	if (waits && progress->waiting)
		progress->waiting(progress->context);

	/* Only the head of the queue looks, so small runs cannot keep a large one out. */
	scoped_fd lock = store_lock(QUEUE, e);
	if (lock < 0 || await_fit(fd, wanted, most, e) < 0)
		return -1;
	if (take_place(fd, wanted) < 0)
		return fail_errno(e, "lock the store");
	if (waits)
		progress_step_done(progress, "wait");
	return fd_take(&fd);
}
