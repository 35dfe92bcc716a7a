#include "fs/locks.h"

#include <string.h>
#include <sys/file.h>

#include "base/timer.h"
#include "fs/attributes.h"
#include "fs/changes.h"
#include "fs/connection.h"
#include "fs/descriptors.h"
#include "fs/keeper.h"
#include "fs/replay.h"
#include "fs/state.h"

#define WAITS_MAX 224 /* each keeps one of the queue's 256 places */
#define RETRY_MIN_NS NS_PER_MS
#define RETRY_MAX_NS (16 * NS_PER_MS)
#define SIGNAL_CHECK_NS (100 * NS_PER_MS)

/* A thread that blocked in the host's kernel could not be saved, so a wait is tried again instead.
 */
static struct wait {
	struct reply_address address;
	uint32_t thread;
	uint64_t node_id;
	struct fuse_lk_in in;
	bool is_granted;
	uint64_t until; /* then the position in the queue of changes, and before that a time */
} waits[WAITS_MAX];
static size_t wait_count, lost_count;
static int fds[LOCK_HOLDERS_MAX];
static uint32_t pids[LOCK_HOLDERS_MAX]; /* in the guest; 0 for a lock from an earlier server */
static struct timer retry;
static uint64_t retry_ns;

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_holder(holder)                           \
	for (struct lock_holder *holder = table->holders; \
	     holder < table->holders + table->header.holder_count; holder++)
/* NOLINTEND(bugprone-macro-parentheses) */

static int *fd_of(const struct lock_holder *holder)
{
	return &fds[holder - table->holders];
}

int locks_descriptor(size_t index)
{
	return fds[index];
}

void locks_adopt(size_t index, int fd)
{
	fd_drop(&fds[index]);
	fds[index] = fd;
}

static struct flock flock_of(struct lock_range range)
{
	const uint64_t len = range.end == INT64_MAX ? 0 : range.end - range.start + 1;

	return (struct flock){ .l_type = (short)range.type,
			       .l_start = (off_t)range.start,
			       .l_len = (off_t)len };
}

static int flock_operation(struct lock_range range)
{
	if (range.type == F_UNLCK)
		return LOCK_UN;
	return range.type == F_WRLCK ? LOCK_EX : LOCK_SH;
}

static int lock_on_host(const struct lock_holder *holder, struct lock_range range)
{
	const struct flock lock = flock_of(range);
	int result;

	if (holder->is_flock)
		result = flock(*fd_of(holder), flock_operation(range) | LOCK_NB);
	else
		result = fcntl(*fd_of(holder), F_OFD_SETLK, &lock);
	return result < 0 && errno == EACCES ? -EAGAIN : checked(result);
}

/* The keeper may hold the same open file, so closing it would not unlock. */
static void drop_holder(struct lock_holder *holder)
{
	lock_on_host(holder, (struct lock_range){ .end = INT64_MAX, .type = F_UNLCK });
	changes_expect_of(&table->nodes[holder->node], IN_CLOSE_WRITE);
	fd_drop(fd_of(holder));
	lost_count -= holder->is_lost;
	holder->node = NODE_NONE;
	while (table->header.holder_count && !table->holders[table->header.holder_count - 1].node)
		table->header.holder_count--;
	state_note_descriptors();
}

/* A lock for writing needs a descriptor for writing, which the guard must have allowed. */
static int open_for_locks(struct node *node)
{
	const int fd = descriptors_get(node, node->may_write);

	return fd < 0 ? fd : host_reopen(fd, node->may_write ? O_RDWR : O_RDONLY);
}

static struct lock_holder *find_holder(const struct node *node, const struct fuse_lk_in *in)
{
	for_each_holder(holder)
	{
		if (holder->node == node_index(node) && holder->owner == in->owner &&
		    holder->is_flock == !!(in->lk_flags & FUSE_LK_FLOCK))
			return holder;
	}
	return NULL;
}

static int add_holder(struct node *node, const struct fuse_lk_in *in, struct lock_holder **added)
{
	struct lock_holder *holder = table->holders;

	while (holder < table->holders + table->header.holder_count && holder->node)
		holder++;
	if (holder == table->holders + min_u64(LOCK_HOLDERS_MAX, server.fds_max))
		return -ENOLCK;

	const int fd = open_for_locks(node);
	if (fd < 0)
		return fd;
	*fd_of(holder) = fd;
	*holder = (struct lock_holder){ .node = node_index(node),
					.is_flock = !!(in->lk_flags & FUSE_LK_FLOCK),
					.owner = in->owner,
					.handle = in->fh };
	table->header.holder_count = max_u64(table->header.holder_count,
					     holder - table->holders + 1);
	state_note_descriptors();
	*added = holder;
	return 0;
}

/* Returns how many ranges the holder has after the change, which may be two too many. */
static size_t with_range(const struct lock_holder *holder, struct lock_range change,
			 struct lock_range *ranges)
{
	size_t count = 0;

	for (const struct lock_range *old = holder->ranges;
	     old < holder->ranges + holder->range_count; old++) {
		if (old->type == change.type && old->start <= change.end + 1 &&
		    change.start <= old->end + 1) {
			change.start = min_u64(change.start, old->start);
			change.end = max_u64(change.end, old->end);
			continue;
		}
		if (old->start < change.start)
			ranges[count++] = (struct lock_range){
				.start = old->start,
				.end = min_u64(old->end, change.start - 1),
				.type = old->type,
			};
		if (old->end > change.end)
			ranges[count++] = (struct lock_range){
				.start = max_u64(old->start, change.end + 1),
				.end = old->end,
				.type = old->type,
			};
	}
	if (change.type != F_UNLCK)
		ranges[count++] = change;
	return count;
}

static struct lock_range range_of(const struct fuse_lk_in *in)
{
	if (in->lk_flags & FUSE_LK_FLOCK)
		return (struct lock_range){ .end = INT64_MAX, .type = in->lk.type };
	return (struct lock_range){ .start = in->lk.start, .end = in->lk.end, .type = in->lk.type };
}

/* The holder began through a descriptor for reading, and can have no lock for writing yet. */
static int reopen_for_writing(struct lock_holder *holder, struct node *node)
{
	scoped_fd old = fd_take(fd_of(holder));
	int result = *fd_of(holder) = open_for_locks(node);

	for (size_t i = 0; result >= 0 && i < holder->range_count; i++)
		result = lock_on_host(holder, holder->ranges[i]);
	if (result < 0) {
		locks_adopt(holder - table->holders, fd_take(&old));
		return result;
	}
	fcntl(old, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	state_note_descriptors();
	return 0;
}

static int set_lock(struct node *node, const struct fuse_lk_in *in)
{
	struct lock_range change = range_of(in), ranges[2 * LOCK_RANGES_MAX + 1];
	struct lock_holder *holder = find_holder(node, in);
	int result;

	if (!holder && change.type == F_UNLCK)
		return 0;
	if (!holder) {
		result = add_holder(node, in, &holder);
		if (result < 0)
			return result;
	}
	if (holder->is_lost && change.type != F_UNLCK)
		return -EIO;

	const size_t count = with_range(holder, change, ranges);
	if (count > LOCK_RANGES_MAX)
		return -ENOLCK;
	result = holder->is_lost ? 0 : lock_on_host(holder, change);
	if (result == -EBADF && node->may_write) {
		result = reopen_for_writing(holder, node);
		if (result == 0)
			result = lock_on_host(holder, change);
	}
	if (result == 0) {
		memcpy(holder->ranges, ranges, count * sizeof(*ranges));
		holder->range_count = count;
		if (holder->handle != in->fh)
			state_note_descriptors();
		holder->handle = in->fh;
		if (change.type != F_UNLCK)
			pids[holder - table->holders] = in->lk.pid;
	} else if (holder->is_flock) {
		holder->range_count = 0; /* Linux gives the old lock up first */
	}
	if (holder->is_lost && !holder->range_count)
		drop_holder(holder);
	return result;
}

/* The last holder's writes must be in the guest's caches before the next one reads. */
static void grant(struct wait *wait, struct node *node)
{
	changes_catch_up(node);
	wait->is_granted = true;
	wait->until = replay_position();
}

/* Returns REPLY_LATER while the wait goes on. */
static int advance(struct wait *wait, uint64_t now)
{
	struct node *node = node_by_id(wait->node_id);

	if (!wait->is_granted) {
		const int result = node && node->opens ? set_lock(node, &wait->in) : -EBADF;

		if (result == -EAGAIN && now >= wait->until) {
			replay_ask_for_signals(wait->thread);
			wait->until = now + SIGNAL_CHECK_NS;
		}
		if (result < 0)
			return result == -EAGAIN ? REPLY_LATER : result;
		grant(wait, node);
	}
	return replay_has_reached(wait->until) ? 0 : REPLY_LATER;
}

static void finish(size_t index, int result)
{
	state_store_descriptors();
	connection_reply(&waits[index].address, result, NULL);
	memmove(&waits[index], &waits[index + 1], (--wait_count - index) * sizeof(*waits));
}

void locks_wake(void)
{
	const uint64_t now = wait_count ? monotonic_ns() : 0;

	for (size_t i = 0; i < wait_count;) {
		const int result = advance(&waits[i], now);

		if (result == REPLY_LATER)
			i++;
		else
			finish(i, result);
	}
	if (wait_count)
		timer_fire_by(&retry, now + retry_ns);
}

static void on_retry(struct watch *watch, uint32_t events)
{
	(void)timer_expired(watch);
	retry_ns = min_u64(2 * retry_ns, RETRY_MAX_NS);
	locks_wake();
}

void locks_interrupt(uint32_t thread)
{
	for (size_t i = 0; i < wait_count; i++) {
		if (waits[i].thread == thread && !waits[i].is_granted) {
			finish(i, -EINTR);
			return;
		}
	}
}

static int check(const struct request *request)
{
	const struct lock_range range = range_of(&request->in.lock);

	if (request->node->type != DT_REG || !request->node->opens)
		return -EBADF;
	if (range.start > range.end || range.end > INT64_MAX ||
	    (range.type != F_RDLCK && range.type != F_WRLCK && range.type != F_UNLCK))
		return -EINVAL;
	return 0;
}

int handle_setlk(struct request *request)
{
	const struct fuse_lk_in *in = &request->in.lock;
	int result = check(request);

	if (result == 0 && in->lk.type != F_UNLCK && wait_count == WAITS_MAX)
		return -ENOLCK;
	if (result == 0)
		result = set_lock(request->node, in);
	if (in->lk.type != F_UNLCK &&
	    (result == 0 || (result == -EAGAIN && request->header.opcode == FUSE_SETLKW))) {
		struct wait *wait = &waits[wait_count++];

		*wait = (struct wait){ .address = request->address,
				       .thread = request->header.pid,
				       .node_id = node_id(request->node),
				       .in = *in,
				       .until = monotonic_ns() + SIGNAL_CHECK_NS };
		if (result == 0)
			grant(wait, request->node);
		retry_ns = RETRY_MIN_NS;
		result = REPLY_LATER;
	}
	locks_wake();
	return result;
}

/* The host knows only the server as a holder. Returns 0 if the lock is not this guest's. */
static uint32_t pid_of(const struct request *request, const struct fuse_file_lock *found)
{
	for_each_holder(holder)
	{
		if (holder->node != node_index(request->node) || holder->is_flock ||
		    holder->owner == request->in.lock.owner)
			continue;
		for (size_t i = 0; i < holder->range_count; i++) {
			const struct lock_range *range = &holder->ranges[i];

			if (range->start == found->start && range->end == found->end &&
			    range->type == found->type)
				return pids[holder - table->holders];
		}
	}
	return 0;
}

int handle_getlk(struct request *request)
{
	const struct lock_holder *holder = find_holder(request->node, &request->in.lock);
	struct flock lock = flock_of(range_of(&request->in.lock));
	int fd = check(request);

	if (fd == 0)
		fd = holder && !holder->is_lost ? *fd_of(holder) :
						  descriptors_get(request->node, false);
	if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
		return fd < 0 ? fd : -errno;

	struct fuse_lk_out *out = request->out;
	*out = (struct fuse_lk_out){ .lk = { .start = lock.l_start,
					     .end = lock.l_len ? lock.l_start + lock.l_len - 1 :
								 INT64_MAX,
					     .type = lock.l_type } };
	out->lk.pid = pid_of(request, &out->lk);
	return sizeof(*out);
}

void locks_release_owner(struct node *node, uint64_t owner)
{
	struct lock_holder *holder = find_holder(node, &(struct fuse_lk_in){ .owner = owner });

	if (holder) {
		drop_holder(holder);
		locks_wake();
	}
}

void locks_release_handle(struct node *node, uint64_t handle)
{
	for_each_holder(holder)
	{
		if (holder->node == node_index(node) && holder->handle == handle)
			drop_holder(holder);
	}
	locks_wake();
}

void locks_release_all(struct node *node)
{
	for_each_holder(holder)
	{
		if (holder->node == node_index(node))
			drop_holder(holder);
	}
}

bool locks_are_lost(const struct node *node)
{
	if (!lost_count)
		return false;
	for_each_holder(holder)
	{
		if (holder->node == node_index(node) && holder->is_lost)
			return true;
	}
	return false;
}

static bool take_again(struct lock_holder *holder, struct node *node)
{
	const int fd = open_for_locks(node);
	struct stat st;

	if (fd < 0)
		return false;
	*fd_of(holder) = fd;
	for (size_t i = 0; i < holder->range_count; i++) {
		if (lock_on_host(holder, holder->ranges[i]) < 0)
			return false;
	}
	return !holder->range_count ||
	       (fstat(fd, &st) == 0 && attributes_stamp(&st) == node->stamp);
}

void locks_restore(void)
{
	for_each_holder(holder)
	{
		const bool is_in_table = holder->node >= NODE_FIRST_MOUNT &&
					 holder->node < table->header.node_count;
		struct node *node = is_in_table ? node_by_id(node_id(&table->nodes[holder->node])) :
						  NULL;

		if (!node || !node->opens || holder->range_count > LOCK_RANGES_MAX) {
			holder->node = NODE_NONE;
			fd_drop(fd_of(holder));
			continue;
		}
		if (!holder->is_lost && *fd_of(holder) < 0 && !take_again(holder, node)) {
			scoped_heap char *path = node_path(node);

			fd_drop(fd_of(holder));
			holder->is_lost = true;
			refuse(EIO, "lock", node_mount(node), path ?: node->name,
			       "it was locked or changed elsewhere while the sandbox was saved; "
			       "unlock or close it there to use it again");
		}
		holder->is_lost = !!holder->is_lost;
		lost_count += holder->is_lost;
	}
	state_note_descriptors();
}

int locks_open(struct err *e)
{
	memset(fds, -1, sizeof(fds));
	wait_count = lost_count = 0;
	retry = TIMER_INIT;
	return timer_open(&retry, &server.loop, on_retry) < 0 ? fail_errno(e, "make a timer") : 0;
}

void locks_reset(void)
{
	for_each_holder(holder)
	{
		if (holder->node)
			drop_holder(holder);
	}
	while (wait_count)
		finish(0, -EIO);
}

void locks_close(void)
{
	for_each_holder(holder) fd_drop(fd_of(holder));
	timer_close(&retry);
}
