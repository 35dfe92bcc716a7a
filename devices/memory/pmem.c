#include "devices/memory/pmem.h"

#include <inttypes.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_pmem.h>
#include <string.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "devices/block/disk.h"
#include "devices/rate_limiter.h"

#define SIZE_UNIT (2 * MiB) /* in which Linux takes device memory */
#define FILE_SIZE_MAX (512 * GiB)

struct pmem {
	struct virtio_device dev;
	struct virtio_pmem_config config;
	struct limiter limiter;
	struct pmem_metrics metrics;
	struct disk file;
	bool has_grown; /* the file, by the padding */
};

static struct pmem *to_pmem(struct virtio_device *dev)
{
	return container_of(dev, struct pmem, dev);
}

/* The guest cannot tell the padding from the file, so the file grows once it has written there. */
static int save_padding(struct pmem *pmem)
{
	const struct guest_region *window = &pmem->dev.window;
	const uint64_t end = pmem->file.base_size;
	/* The file's last page is mapped whole, so once it has grown that needs no copy. */
	const uint64_t start = pmem->has_grown ? ALIGN_UP(end, (uint64_t)getpagesize()) : end;
	const uint64_t len = window->size - start;
	const uint8_t *padding = (uint8_t *)window->host + start;

	if (pmem->file.read_only || !len || (!pmem->has_grown && is_zero(padding, len)))
		return 0;

	/* Growing a file clears the rest of its last page, where the padding may begin. */
	scoped_heap uint8_t *copy = memcpy(xzalloc(len), padding, len);
	if (pwrite_all(pmem->file.base_fd, copy, len, (off_t)start) < 0)
		return -1;
	pmem->has_grown = true;
	return 0;
}

static int pmem_sync(struct virtio_device *dev, struct err *e)
{
	struct pmem *pmem = to_pmem(dev);

	if (save_padding(pmem) < 0 || disk_flush(&pmem->file) < 0)
		return fail_errno(e, "sync %s", dev->name);
	return 0;
}

static void pmem_before_exit(struct virtio_device *dev)
{
	if (save_padding(to_pmem(dev)) < 0)
		log_error("write %s: %s", dev->name, strerrordesc_np(errno));
}

/* Serves one request at a time, since each waits for the disk. */
static void pmem_process(struct virtio_device *dev)
{
	struct pmem *pmem = to_pmem(dev);
	struct virtq *q = &dev->queues[0];
	struct virtio_pmem_resp response = { .ret = 1 };
	struct virtio_pmem_req request;
	struct virtq_chain chain;
	struct err e;

	if (!limiter_is_open(&pmem->limiter) || !virtq_pop(q, &chain))
		return;
	if (iov_read(&chain.readable, &request, sizeof(request)) &&
	    request.type == VIRTIO_PMEM_REQ_TYPE_FLUSH) {
		response.ret = pmem_sync(dev, &e) < 0;
		metric_add(&pmem->metrics.event_fails, response.ret);
		if (response.ret)
			log_warn("%s", e.text);
	}
	limiter_charge(&pmem->limiter, pmem->file.base_size);
	virtq_push(q, chain.head,
		   iov_write(&chain.writable, &response, sizeof(response)) ? sizeof(response) : 0);
	virtio_kick(dev);
}

static int pmem_attach(struct virtio_device *dev, struct err *e)
{
	struct pmem *pmem = to_pmem(dev);

	pmem->config = (struct virtio_pmem_config){ dev->window.address, dev->window.size };
	return limiter_attach(&pmem->limiter, dev->wiring.io_loop, dev->wiring.kick_fd, e);
}

static void pmem_visit(struct visitor *v, struct virtio_device *dev)
{
	const uint64_t now = to_pmem(dev)->file.base_size;
	uint64_t saved = now;

	visit_u64(v, &saved);
	if (!v->failed && saved != now && ALIGN_UP(saved, SIZE_UNIT) != now)
		visit_check(v, fail(v->e,
				    "%s had %" PRIu64 " bytes, and its file now has %" PRIu64
				    "; give the original file",
				    dev->name, saved, now));
	limiter_visit(v, &to_pmem(dev)->limiter);
}

static void pmem_destroy(struct virtio_device *dev)
{
	if (dev->window.host)
		munmap(dev->window.host, dev->window.size);
	limiter_destroy(&to_pmem(dev)->limiter);
	disk_close(&to_pmem(dev)->file);
	free(to_pmem(dev));
}

static const struct virtio_type pmem_type = {
	.id = VIRTIO_ID_PMEM,
	.queue_count = 1,
	.waits_for_disk = true,
	.process = pmem_process,
	.destroy = pmem_destroy,
	.attach = pmem_attach,
	.sync = pmem_sync,
	.before_exit = pmem_before_exit,
	.visit = pmem_visit,
};

/* Anonymous memory pads the file out to a whole unit. */
static int map_file(struct pmem *pmem, const char *ref, struct err *e)
{
	const int access = PROT_READ | (pmem->file.read_only ? 0 : PROT_WRITE);
	const uint64_t len = pmem->file.base_size, size = ALIGN_UP(len, SIZE_UNIT);

	if (len == 0 || len > FILE_SIZE_MAX)
		return fail(e, "%s is empty or too large; give a file of 1 byte to 512 GiB", ref);

	void *host = mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (host == MAP_FAILED)
		return fail_errno(e, "map %s", ref);
	pmem->dev.window = (struct guest_region){ .size = size, .host = host };
	pmem->dev.window_is_read_only = pmem->file.read_only;
	if (mmap(host, len, access, MAP_SHARED | MAP_FIXED, pmem->file.base_fd, 0) == MAP_FAILED)
		return fail_errno(e, "map %s", ref);
	return 0;
}

struct virtio_device *pmem_create(const struct pmem_config *config, const struct passed_fds *passed,
				  struct virtio_device *replaced, struct err *e)
{
	const struct drive_config file = { .path_on_host = config->path_on_host,
					   .is_read_only = config->read_only };
	struct pmem *pmem = xzalloc(sizeof(*pmem));

	virtio_init(&pmem->dev, &pmem_type, xasprintf("pmem '%s'", config->id), 0);
	limiter_init(&pmem->limiter, config->rate_limiter);
	pmem->limiter.throttled = &pmem->metrics.rate_limiter_throttled_events;
	pmem->limiter.released = &pmem->metrics.rate_limiter_event_count;
	pmem->dev.metrics = (struct metric *)&pmem->metrics;
	pmem->dev.kicks = &pmem->metrics.queue_event_count;
	pmem->dev.config = &pmem->config;
	pmem->dev.config_size = sizeof(pmem->config);
	if (replaced)
		disk_set_locked(&to_pmem(replaced)->file, false);
	if (disk_open(&pmem->file, &file, passed, e) == 0 &&
	    map_file(pmem, config->path_on_host, e) == 0)
		return &pmem->dev;

	(void)wrap(e, "%s", pmem->dev.name);
	virtio_destroy(&pmem->dev);
	if (replaced)
		disk_set_locked(&to_pmem(replaced)->file, true);
	return NULL;
}

int pmem_update(struct virtio_device *dev, const struct pmem_patch *patch, struct err *e)
{
	struct limiter *limiter = &to_pmem(dev)->limiter;

	if (limiter_prepare_update(limiter, e) < 0)
		return -1;
	limiter_update(limiter, patch->rate_limiter);
	virtio_kick(dev);
	return 0;
}
