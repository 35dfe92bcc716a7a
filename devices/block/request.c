#include "devices/block/request.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"

#define REQUEST_BYTES_MAX (32 * MiB)
#define STATUS_LATER (-1)
#define RETRY_NS (250 * NS_PER_MS)

/* How much to do before other drives get a turn. */
#define BATCH_REQUESTS VIRTQ_SIZE_MAX
#define BATCH_BYTES (4 * MiB)

static int refuse(struct block *block, int status)
{
	metric_count(&block->metrics.invalid_reqs_count);
	return status;
}

static void count_success(struct block_metrics *counts, const struct block_request *request)
{
	if (request->header.type == VIRTIO_BLK_T_IN) {
		metric_count(&counts->read_count);
		metric_add(&counts->read_bytes, request->len);
		metric_add_duration(&counts->read_agg, request->started_at);
	} else if (request->header.type == VIRTIO_BLK_T_OUT) {
		metric_count(&counts->write_count);
		metric_add(&counts->write_bytes, request->len);
		metric_add_duration(&counts->write_agg, request->started_at);
	} else if (request->header.type == VIRTIO_BLK_T_FLUSH) {
		metric_count(&counts->flush_count);
	}
}

static void on_retry_timer(struct watch *watch, uint32_t events)
{
	struct block *block = container_of(timer_expired(watch), struct block, retry);

	block->retries_left = block->waiting_count;
	virtio_kick(&block->dev);
}

/* A round of retries waits until the last is over, so that new requests are served between. */
static void plan_retry(struct block *block)
{
	if (block->waiting_count && !block->retries_left)
		timer_fire_by(&block->retry, monotonic_ns() + RETRY_NS);
}

/* A guest's file system would take an error for damage, and never write again. */
static int wait_for_space(struct block *block, const struct block_request *request)
{
	struct virtq *q = &block->dev.queues[0];

	if (block->waiting_count == VIRTQ_SIZE_MAX) {
		q->fault = "a request was offered again before it was answered";
		return STATUS_LATER;
	}
	if (timer_open(&block->retry, block->dev.wiring.io_loop, on_retry_timer) < 0) {
		log_warn("%s: create a timer: %s", block->dev.name, strerrordesc_np(errno));
		return VIRTIO_BLK_S_IOERR;
	}
	if (!block->has_logged_wait)
		log_warn("%s: writes wait until the host has space", block->dev.name);
	block->has_logged_wait = true;
	block->waiting[block->waiting_count++] = request->head;
	plan_retry(block);
	return STATUS_LATER;
}

static const char *verb_of(uint32_t type)
{
	if (type == VIRTIO_BLK_T_IN)
		return "read";
	if (type == VIRTIO_BLK_T_OUT)
		return "write";
	return type == VIRTIO_BLK_T_FLUSH ? "flush" : "zero";
}

static int status_of(struct block *block, const struct block_request *request, int error)
{
	if (!error) {
		count_success(&block->metrics, request);
		return VIRTIO_BLK_S_OK;
	}
	if ((error == ENOSPC || error == EDQUOT) && block->dev.started)
		return wait_for_space(block, request);
	metric_count(&block->metrics.execute_fails);
	log_warn("%s: %s at sector %" PRIu64 ": %s", block->dev.name, verb_of(request->header.type),
		 (uint64_t)request->header.sector, strerrordesc_np(error));
	return VIRTIO_BLK_S_IOERR;
}

static int run_job(struct block *block, const struct block_request *request, struct disk_job job)
{
	job.sector = request->header.sector;
	job.flushes &= block->is_durable;
	if (!block->ring) {
		block->batch_bytes += job.flushes ? BATCH_BYTES : 0; /* it waits for the disk */
		return status_of(block, request, disk_run_job(&block->disk, &job) < 0 ? errno : 0);
	}

	struct block_request *slot = &block->in_flight[request->head];
	const int started = disk_ring_start(block->ring, &job, slot);

	if (started <= 0)
		return status_of(block, request, started < 0 ? errno : 0);
	*slot = *request;
	block->dev.requests_in_flight++;
	return STATUS_LATER;
}

/* A driver that declined FLUSH counts on each write being durable. */
static bool writes_through(const struct block *block)
{
	return !(block->dev.features & BIT(VIRTIO_BLK_F_FLUSH));
}

/* Discarding and writing zeros are one operation here. */
static int zero_range(struct block *block, struct block_request *request, struct iov_cursor *from)
{
	const bool is_discard = request->header.type == VIRTIO_BLK_T_DISCARD;
	const int feature = is_discard ? VIRTIO_BLK_F_DISCARD : VIRTIO_BLK_F_WRITE_ZEROES;
	struct virtio_blk_discard_write_zeroes range;

	if (!(block->dev.features & BIT(feature)))
		return refuse(block, VIRTIO_BLK_S_UNSUPP);
	if (!iov_read(from, &range, sizeof(range)) || from->len ||
	    range.num_sectors > ZERO_SECTORS_MAX)
		return refuse(block, VIRTIO_BLK_S_IOERR);
	if (range.flags & ~(is_discard ? 0U : VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP))
		return refuse(block, VIRTIO_BLK_S_UNSUPP);
	block->batch_bytes += (uint64_t)range.num_sectors * SECTOR_SIZE;
	if (!is_discard)
		bucket_charge(&block->limiter.bytes, (uint64_t)range.num_sectors * SECTOR_SIZE);

	request->header.sector = range.sector;
	if (disk_zero(&block->disk, range.sector, range.num_sectors) == 0)
		return run_job(block, request,
			       (struct disk_job){ .flushes = writes_through(block) });
	if (errno == EOPNOTSUPP) /* the guest then writes the zeros itself */
		return is_discard ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_UNSUPP;
	return status_of(block, request, errno);
}

static int execute(struct block *block, struct block_request *request, struct iov_cursor *from,
		   struct iov_cursor *to)
{
	if (!iov_read(from, &request->header, sizeof(request->header)) ||
	    from->len + to->len > REQUEST_BYTES_MAX)
		return refuse(block, VIRTIO_BLK_S_IOERR);

	request->len = from->len + to->len;
	if (request->header.type == VIRTIO_BLK_T_OUT &&
	    !disk_space_admits(&block->space, &block->disk, from->len))
		return wait_for_space(block, request);
	limiter_charge(&block->limiter, request->len);
	switch (request->header.type) {
	case VIRTIO_BLK_T_IN:
		request->written = to->len;
		return from->len ? refuse(block, VIRTIO_BLK_S_IOERR) :
				   run_job(block, request, (struct disk_job){ .data = *to });
	case VIRTIO_BLK_T_OUT:
		if (to->len)
			return refuse(block, VIRTIO_BLK_S_IOERR);
		return run_job(block, request,
			       (struct disk_job){ .data = *from,
						  .writes = true,
						  .flushes = writes_through(block) });
	case VIRTIO_BLK_T_DISCARD:
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return zero_range(block, request, from);
	case VIRTIO_BLK_T_FLUSH:
		request->header.sector = 0;
		return run_job(block, request, (struct disk_job){ .flushes = true });
	case VIRTIO_BLK_T_GET_ID:
		request->written = sizeof(block->serial);
		return iov_write(to, block->serial, sizeof(block->serial)) ?
			       VIRTIO_BLK_S_OK :
			       refuse(block, VIRTIO_BLK_S_IOERR);
	default:
		return refuse(block, VIRTIO_BLK_S_UNSUPP);
	}
}

static void answer(struct block *block, const struct block_request *request, uint8_t status)
{
	*request->status = status;
	virtq_push(&block->dev.queues[0], request->head,
		   status == VIRTIO_BLK_S_OK ? request->written + 1 : 1);
}

static void serve(struct block *block, struct virtq *q, struct virtq_chain *chain)
{
	struct iov_cursor *to = &chain->writable;

	if (to->len == 0) {
		q->fault = "a request has no room for its status";
		return;
	}
	if (block->ring && block->in_flight[chain->head].status) {
		q->fault = "a request was offered again before it was answered";
		return;
	}

	const struct iovec last = to->iov[to->count - 1];
	struct block_request request = { .status = (uint8_t *)last.iov_base + last.iov_len - 1,
					 .head = chain->head,
					 .started_at = metric_clock() };

	iov_limit(to, to->len - 1);

	const int status = execute(block, &request, &chain->readable, to);
	if (status != STATUS_LATER)
		answer(block, &request, status);
}

static void reap(struct block *block)
{
	struct block_request *request;
	int error;

	while (block->dev.requests_in_flight && (request = disk_ring_reap(block->ring, &error))) {
		const int status = status_of(block, request, error);

		if (block->dev.started && status != STATUS_LATER)
			answer(block, request, status);
		request->status = NULL;
		block->dev.requests_in_flight--;
	}
}

static bool take_request(struct block *block, struct virtq *q, struct virtq_chain *chain)
{
	if (!limiter_is_open(&block->limiter))
		return false;
	if (!block->retries_left)
		return virtq_pop(q, chain);

	const uint16_t head = block->waiting[0];
	block->retries_left--;
	block->waiting_count--;
	memmove(block->waiting, block->waiting + 1, block->waiting_count * sizeof(head));
	return virtq_reread(q, head, chain);
}

void block_serve(struct virtio_device *dev)
{
	struct block *block = to_block(dev);
	struct virtq *q = &dev->queues[0];
	struct virtq_chain chain;
	bool has_more = true;

	reap(block);
	block->batch_bytes = 0;
	for (int count = 0; count < BATCH_REQUESTS && block->batch_bytes < BATCH_BYTES; count++) {
		has_more = take_request(block, q, &chain);
		if (!has_more)
			break;
		block->batch_bytes += chain.readable.len + chain.writable.len;
		serve(block, q, &chain);
	}
	plan_retry(block);
	block->has_logged_wait &= block->waiting_count || block->dev.requests_in_flight;
	disk_space_show_waiting(&block->space, &block->disk, block->waiting_count > 0);
	has_more |= block->ring && !disk_ring_submit(block->ring);
	if (has_more)
		virtio_kick(dev);
}

void block_drain(struct virtio_device *dev)
{
	struct block *block = to_block(dev);

	for (reap(block); dev->requests_in_flight; reap(block))
		disk_ring_wait(block->ring);
}
