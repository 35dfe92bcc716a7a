#include "devices/block/io_uring.h"

#include <assert.h>
#include <fcntl.h>
#include <liburing.h>
#include <string.h>

#include "devices/virtio/virtq.h"

#define LEVELS (1 + DRIVE_LAYERS_MAX)

struct disk_ring {
	struct io_uring uring;
	struct disk *disk;
};

/* A job has one entry in the ring at a time: a run of its data, or at last its flush. */
struct ring_op {
	void *owner;
	struct disk_job job; /* what no run has taken yet */
	struct disk_run run; /* advances with @part */
	struct iov_cursor part;
	struct iovec *part_storage;
	struct iovec storage[];
};

static const struct io_uring_restriction restrictions[] = {
	{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_READV },
	{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_WRITEV },
	{ .opcode = IORING_RESTRICTION_SQE_OP, .sqe_op = IORING_OP_FSYNC },
	{ .opcode = IORING_RESTRICTION_SQE_FLAGS_REQUIRED, .sqe_flags = IOSQE_FIXED_FILE },
	{ .opcode = IORING_RESTRICTION_REGISTER_OP, .register_op = IORING_REGISTER_FILES_UPDATE },
};

/* liburing returns the negated error. */
static int check(int result, const char *action, struct err *e)
{
	errno = -result;
	return result < 0 ? fail_errno(e, "%s io_uring", action) : 0;
}

static void list_files(const struct disk *disk, int fds[LEVELS])
{
	for (size_t level = 0; level < LEVELS; level++) {
		fds[level] = level <= disk->layer_count ? disk_level_fd(disk, level) : -1;
		/* With O_NONBLOCK io_uring gives up on a page that is not in the cache. */
		if (fds[level] >= 0)
			fcntl(fds[level], F_SETFL, fcntl(fds[level], F_GETFL) & ~O_NONBLOCK);
	}
}

static int confine(struct io_uring *uring, const struct disk *disk, struct err *e)
{
	int fds[LEVELS];

	list_files(disk, fds);
	if (check(io_uring_register_files(uring, fds, LEVELS), "give the files to", e) < 0 ||
	    check(io_uring_register_restrictions(uring, (struct io_uring_restriction *)restrictions,
						 ARRAY_SIZE(restrictions)),
		  "restrict", e) < 0)
		return -1;
	return check(io_uring_enable_rings(uring), "enable", e);
}

struct disk_ring *disk_ring_create(struct disk *disk, struct err *e)
{
	struct disk_ring *ring = xzalloc(sizeof(*ring));

	ring->disk = disk;
	if (check(io_uring_queue_init(VIRTQ_SIZE_MAX, &ring->uring, IORING_SETUP_R_DISABLED),
		  "set up", e) < 0) {
		err_advise(e, "allow it in the sysctl kernel.io_uring_disabled, or use "
			      "io_engine Sync");
		free(ring);
		return NULL;
	}
	if (confine(&ring->uring, disk, e) == 0)
		return ring;
	disk_ring_destroy(ring);
	return NULL;
}

void disk_ring_destroy(struct disk_ring *ring)
{
	if (ring)
		io_uring_queue_exit(&ring->uring);
	free(ring);
}

static int update_files(struct disk_ring *ring, const struct disk *disk)
{
	int fds[LEVELS];

	list_files(disk, fds);

	const int count = io_uring_register_files_update(&ring->uring, 0, fds, LEVELS);
	return count >= 0 && count < LEVELS ? -ENOMEM : count;
}

int disk_ring_use_files(struct disk_ring *ring, const struct disk *disk, struct err *e)
{
	if (check(update_files(ring, disk), "give the files to", e) == 0)
		return 0;
	update_files(ring, ring->disk);
	return -1;
}

int disk_ring_fd(const struct disk_ring *ring)
{
	return ring->uring.ring_fd;
}

static void enqueue(struct disk_ring *ring, struct ring_op *op)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
	const struct iov_cursor *part = &op->part;
	const struct disk_run *run = &op->run;

	assert(entry);
	if (!part->len)
		io_uring_prep_fsync(entry, (int)ring->disk->layer_count, IORING_FSYNC_DATASYNC);
	else if (op->job.writes)
		io_uring_prep_writev(entry, (int)run->level, part->iov, part->count, run->offset);
	else
		io_uring_prep_readv(entry, (int)run->level, part->iov, part->count, run->offset);
	io_uring_sqe_set_flags(entry, IOSQE_FIXED_FILE);
	io_uring_sqe_set_data(entry, op);
}

/* Returns 1 if the job has a next step, which is now in the ring; 0 if it is done; or -1. */
static int advance(struct disk_ring *ring, struct ring_op *op)
{
	struct disk_job *job = &op->job;

	if (!op->part.len && job->data.len) {
		if (disk_begin_run(ring->disk, job, &op->run) < 0)
			return -1;
		op->part = iov_split(&job->data, op->run.len, op->part_storage);
	}
	if (!op->part.len && (!job->flushes || ring->disk->read_only))
		return 0;
	enqueue(ring, op);
	return 1;
}

static int take_result(struct disk_ring *ring, struct ring_op *op, int result)
{
	if (result == -EINTR)
		return advance(ring, op);
	if (result == 0 && op->part.len)
		result = -ENODATA;
	if (result < 0) {
		errno = op->part.len ? -result : disk_flush_error(-result);
		return -1;
	}
	/* The ring has synced most of the sectors, but not those that were written meanwhile. */
	if (!op->part.len)
		return disk_has_unsaved_bits(ring->disk) ? disk_flush(ring->disk) : 0;
	iov_skip(&op->part, result);
	op->run.offset += result;
	if (!op->part.len && disk_end_run(ring->disk, &op->job, &op->run) < 0)
		return -1;
	return advance(ring, op);
}

int disk_ring_start(struct disk_ring *ring, const struct disk_job *job, void *owner)
{
	const size_t count = job->data.count;

	if (disk_check(ring->disk, job) < 0)
		return -1;

	struct ring_op *op = xzalloc(sizeof(*op) + 2 * count * sizeof(struct iovec));
	op->owner = owner;
	op->job = *job;
	op->job.data.iov = op->storage;
	op->part_storage = op->storage + count;
	for (size_t i = 0; i < count; i++)
		op->storage[i] = job->data.iov[i];

	const int result = advance(ring, op);
	if (result <= 0)
		free(op);
	return result;
}

bool disk_ring_submit(struct disk_ring *ring)
{
	if (io_uring_sq_ready(&ring->uring))
		io_uring_submit(&ring->uring);
	return !io_uring_sq_ready(&ring->uring);
}

void *disk_ring_reap(struct disk_ring *ring, int *error)
{
	struct io_uring_cqe *completion;

	while (io_uring_peek_cqe(&ring->uring, &completion) == 0) {
		struct ring_op *op = io_uring_cqe_get_data(completion);
		const int step = take_result(ring, op, completion->res);
		void *owner = op->owner;

		*error = step < 0 ? errno : 0;
		io_uring_cqe_seen(&ring->uring, completion);
		if (step <= 0) {
			free(op);
			return owner;
		}
	}
	return NULL;
}

void disk_ring_wait(struct disk_ring *ring)
{
	io_uring_submit_and_wait(&ring->uring, 1);
}
