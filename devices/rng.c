#include "devices/rng.h"

#include <linux/virtio_ids.h>
#include <sys/random.h>

#include "devices/rate_limiter.h"

#define REQUEST_BYTES_MAX (64 * KiB)
#define BATCH_REQUESTS 16

struct rng {
	struct virtio_device dev;
	struct limiter limiter;
};

static struct rng *to_rng(struct virtio_device *dev)
{
	return container_of(dev, struct rng, dev);
}

static size_t fill(struct iov_cursor *to)
{
	size_t filled = 0;

	iov_limit(to, REQUEST_BYTES_MAX);
	while (to->len) {
		ssize_t got = getrandom(to->iov->iov_base, to->iov->iov_len, 0);

		if (got <= 0) {
			metric_count(&metrics.entropy.host_rng_fails);
			break;
		}
		iov_skip(to, got);
		filled += got;
	}
	return filled;
}

static void rng_process(struct virtio_device *dev)
{
	struct limiter *limiter = &to_rng(dev)->limiter;
	struct virtq *q = &dev->queues[0];
	struct virtq_chain chain;

	for (int count = 0; count < BATCH_REQUESTS; count++) {
		if (!limiter_is_open(limiter) || !virtq_pop(q, &chain))
			return;

		size_t filled = fill(&chain.writable);
		metric_count(&metrics.entropy.entropy_event_count);
		metric_add(&metrics.entropy.entropy_bytes, filled);
		limiter_charge(limiter, filled);
		virtq_push(q, chain.head, filled);
	}
	virtio_kick(dev);
}

static int rng_attach(struct virtio_device *dev, struct err *e)
{
	return limiter_attach(&to_rng(dev)->limiter, dev->wiring.io_loop, dev->wiring.kick_fd, e);
}

static void rng_visit(struct visitor *v, struct virtio_device *dev)
{
	limiter_visit(v, &to_rng(dev)->limiter);
}

static void rng_destroy(struct virtio_device *dev)
{
	limiter_destroy(&to_rng(dev)->limiter);
	free(to_rng(dev));
}

static const struct virtio_type rng_type = {
	.id = VIRTIO_ID_RNG,
	.queue_count = 1,
	.process = rng_process,
	.destroy = rng_destroy,
	.attach = rng_attach,
	.visit = rng_visit,
};

struct virtio_device *rng_create(const struct entropy_config *config)
{
	struct rng *rng = xzalloc(sizeof(*rng));

	virtio_init(&rng->dev, &rng_type, xstrdup("entropy"), 0);
	limiter_init(&rng->limiter, config->rate_limiter);
	rng->limiter.throttled = &metrics.entropy.entropy_rate_limiter_throttled;
	rng->limiter.released = &metrics.entropy.rate_limiter_event_count;
	return &rng->dev;
}
