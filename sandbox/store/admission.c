/*
 * The account of the host's memory. Each run locks a slot, which is a range of one empty file whose
 * length gives the run's size. So a slot is freed however its run ends, and no daemon has to count.
 * The service locks the last slot, with no vCPUs. Programs of all releases share this format.
 */
#include "sandbox/store/admission.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "base/fd.h"
#include "sandbox/image/snapshot.h"

#define ACCOUNT_FILE "room"
#define QUEUE_LOCK "queue for room"
#define STALLED_LOCK "lack of room"
#define CPU_BITS 8
#define SLOT_BITS 32
#define SLOTS ((off_t)1 << 30)
#define SERVICE_SLOT ((SLOTS - 1) << SLOT_BITS)
#define CPUS_PER_CORE 4 /* since most commands wait much of the time */
#define CPUS_MIN 8
#define HOST_RESERVE_MIB 512
#define POLL_US 20000

struct load {
	uint64_t cpus, mib; /* of runs */
	uint64_t service_mib;
};

static void add_slot(void *sum, uint64_t len)
{
	struct load *load = sum;
	const uint64_t cpus = len % BIT(CPU_BITS);

	load->cpus += cpus;
	*(cpus ? &load->mib : &load->service_mib) += len >> CPU_BITS;
}

static struct load sum_other_slots(int fd)
{
	struct load sum = { 0 };

	each_lock(fd, 0, SLOTS << SLOT_BITS, add_slot, &sum);
	return sum;
}

int admission_open(struct err *e)
{
	scoped_fd home = store_open(".", e);

	if (home < 0)
		return -1;

	const int fd = openat(home, ACCOUNT_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	return fd < 0 ? fail_errno(e, "open a lock in the store") : fd;
}

uint64_t admission_budget_mib(void)
{
	const uint64_t all = host_memory_mib();

	return all - min_u64(max_u64(all / 10, HOST_RESERVE_MIB), all / 2);
}

uint64_t admission_runs_mib(int account)
{
	return sum_other_slots(account).mib;
}

/* The slot grows or shrinks at its end, so no run sees it empty. A length of 0 has no end. */
void admission_set_service_mib(int account, uint64_t mib)
{
	const off_t len = (off_t)min_u64(mib << CPU_BITS, BIT(SLOT_BITS) - BIT(CPU_BITS));

	if (len)
		fcntl(account, F_OFD_SETLK,
		      &(struct flock){ .l_type = F_WRLCK, .l_start = SERVICE_SLOT, .l_len = len });
	fcntl(account, F_OFD_SETLK,
	      &(struct flock){ .l_type = F_UNLCK, .l_start = SERVICE_SLOT + len });
}

static int read_limit(const char *name, uint64_t *value, struct err *e)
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

/* Where @limit has a zero, the host decides. */
static bool fits(int fd, struct load wanted, struct load limit)
{
	const struct load taken = sum_other_slots(fd);

	if (!taken.cpus) /* the service may never give its memory back */
		return true;
	if (taken.cpus + wanted.cpus > (limit.cpus ?: usual_cpus()))
		return false;
	if (limit.mib)
		return taken.mib + wanted.mib <= limit.mib;
	return taken.mib + wanted.mib <= host_memory_mib() / 4 * 3 &&
	       (!taken.service_mib ||
		taken.service_mib + taken.mib + wanted.mib <= admission_budget_mib()) &&
	       wanted.mib <= host_memory_available_mib();
}

static int take_slot(int fd, struct load wanted)
{
	struct flock lock = { .l_type = F_WRLCK,
			      .l_len = (off_t)(wanted.mib << CPU_BITS | wanted.cpus) };

	while (fcntl(fd, F_OFD_SETLK, &lock) < 0) {
		if (errno != EAGAIN)
			return -1;
		lock.l_start += (off_t)BIT(SLOT_BITS);
	}
	return 0;
}

/* For the head of the queue. */
static int await_fit(int fd, struct load wanted, struct load limit, struct err *e)
{
	if (fits(fd, wanted, limit))
		return 0;

	scoped_fd stalled = store_lock(STALLED_LOCK, e);
	while (stalled >= 0 && !fits(fd, wanted, limit))
		usleep(POLL_US);
	return stalled < 0 ? -1 : 0;
}

int admission_await(struct vm_size size, const struct progress *progress, struct err *e)
{
	const struct load wanted = { .cpus = size.cpus,
				     .mib = size.memory_mib + GUEST_OVERHEAD_MIB };
	struct load limit = { 0 };

	if (read_limit("WICK_MAX_CPUS", &limit.cpus, e) < 0 ||
	    read_limit("WICK_MAX_MEMORY", &limit.mib, e) < 0)
		return -1;

	scoped_fd fd = admission_open(e);
	if (fd < 0)
		return -1;

	const bool waits = !fits(fd, wanted, limit) || store_is_locked(STALLED_LOCK);
	if (waits && progress->waiting)
		progress->waiting(progress->context);

	/* Only the head of the queue looks, so small runs cannot keep a large one out. */
	scoped_fd lock = store_lock(QUEUE_LOCK, e);
	if (lock < 0 || await_fit(fd, wanted, limit, e) < 0)
		return -1;
	if (take_slot(fd, wanted) < 0)
		return fail_errno(e, "lock the store");
	if (waits)
		progress_step_done(progress, "wait");
	return fd_take(&fd);
}
