#include "devices/memory/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

#include "base/metrics.h"
#include "base/timer.h"

#define PAGE_BYTES BIT(VIRTIO_BALLOON_PFN_SHIFT)
#define FIRST_HINT_ID (VIRTIO_BALLOON_CMD_ID_DONE + 1)

/* Linux stays within the first two. What a request has beyond them is ignored. */
#define REQUEST_PAGES_MAX 256
#define REQUEST_STATISTICS_MAX 64
#define BATCH_REQUESTS 16
#define BATCH_BYTES (256 * MiB) /* of hints or reports */

#define QUEUES_MAX 5

struct balloon {
	struct virtio_device dev;
	struct virtio_balloon_config config;
	struct balloon_status status; /* less what the config holds */

	/* We keep the statistics buffer, and hand it back to ask for new ones. */
	struct timer timer;
	uint32_t interval_s;
	bool holds_buffer, wants_statistics;
	uint16_t held_head;

	uint32_t last_hint_id;
	bool acknowledges_stop;
};

static struct balloon *to_balloon(struct virtio_device *dev)
{
	return container_of(dev, struct balloon, dev);
}

static void inflate(struct balloon *balloon, struct virtq *q, struct virtq_chain *chain)
{
	const struct guest_memory *memory = balloon->dev.wiring.memory;
	uint64_t start = 0, end = 0;
	uint32_t page;

	/* Neighbours, in either order, are released together. */
	iov_limit(&chain->readable, REQUEST_PAGES_MAX * sizeof(page));
	while (iov_read(&chain->readable, &page, sizeof(page))) {
		const uint64_t address = page * PAGE_BYTES;

		if (address + PAGE_BYTES == start) {
			start = address;
			continue;
		}
		if (address != end) {
			guest_release(memory, guest_span(memory, start, end - start), end - start);
			start = address;
		}
		end = address + PAGE_BYTES;
	}
	guest_release(memory, guest_span(memory, start, end - start), end - start);
	metric_count(&metrics.balloon.inflate_count);
	virtq_push(q, chain->head, 0);
}

/* The pages come back when the guest touches them. */
static void deflate(struct balloon *balloon, struct virtq *q, struct virtq_chain *chain)
{
	metric_count(&metrics.balloon.deflate_count);
	virtq_push(q, chain->head, 0);
}

static void return_statistics_buffer(struct balloon *balloon, struct virtq *q)
{
	if (balloon->holds_buffer)
		virtq_push(q, balloon->held_head, 0);
	balloon->holds_buffer = false;
}

static void take_statistics(struct balloon *balloon, struct virtq *q, struct virtq_chain *chain)
{
	struct virtio_balloon_stat entry;

	return_statistics_buffer(balloon, q);
	iov_limit(&chain->readable, REQUEST_STATISTICS_MAX * sizeof(entry));
	while (iov_read(&chain->readable, &entry, sizeof(entry))) {
		if (entry.tag < BALLOON_STATISTICS) {
			balloon->status.statistics[entry.tag] = entry.val;
			balloon->status.reported |= BIT(entry.tag);
		}
	}
	metric_count(&metrics.balloon.stats_updates_count);
	balloon->held_head = chain->head;
	balloon->holds_buffer = true;
}

static void release_buffers(const struct virtq *q, const struct iov_cursor *buffers,
			    struct metric *count, struct metric *freed)
{
	metric_add(count, buffers->count);
	for (int i = 0; i < buffers->count; i++)
		metric_add(freed, guest_release(q->memory, buffers->iov[i].iov_base,
						buffers->iov[i].iov_len));
}

static void take_report(struct balloon *balloon, struct virtq *q, struct virtq_chain *chain)
{
	release_buffers(q, &chain->writable, &metrics.balloon.free_page_report_count,
			&metrics.balloon.free_page_report_freed);
	virtq_push(q, chain->head, 0);
}

/* Hints for an earlier run are stale: the guest may be using those pages again. */
static void take_hint(struct balloon *balloon, struct virtq *q, struct virtq_chain *chain)
{
	struct balloon_status *status = &balloon->status;
	const uint32_t run = balloon->config.free_page_hint_cmd_id;
	const bool was_hinting = run >= FIRST_HINT_ID && status->guest_hint_id == run;

	if (iov_read(&chain->readable, &status->guest_hint_id, sizeof(status->guest_hint_id))) {
		status->guest_has_hinted = true;
		if (was_hinting && status->guest_hint_id == VIRTIO_BALLOON_CMD_ID_STOP &&
		    balloon->acknowledges_stop)
			balloon_stop_hinting(&balloon->dev);
	}
	if (run >= FIRST_HINT_ID && status->guest_hint_id == run)
		release_buffers(q, &chain->writable, &metrics.balloon.free_page_hint_count,
				&metrics.balloon.free_page_hint_freed);
	virtq_push(q, chain->head, 0);
}

/* Linux numbers the queues that it has negotiated without gaps. */
static const struct {
	uint64_t feature;
	void (*serve)(struct balloon *balloon, struct virtq *q, struct virtq_chain *chain);
} queues[QUEUES_MAX] = {
	{ 0, inflate },
	{ 0, deflate },
	{ BIT(VIRTIO_BALLOON_F_STATS_VQ), take_statistics },
	{ BIT(VIRTIO_BALLOON_F_FREE_PAGE_HINT), take_hint },
	{ BIT(VIRTIO_BALLOON_F_REPORTING), take_report },
};

static bool is_negotiated(const struct virtio_device *dev, size_t queue)
{
	return !(queues[queue].feature & ~dev->features);
}

static unsigned balloon_queues_in_use(const struct virtio_device *dev)
{
	unsigned count = 0;

	for (size_t i = 0; i < QUEUES_MAX; i++)
		count += is_negotiated(dev, i);
	return count;
}

static void balloon_process(struct virtio_device *dev)
{
	struct balloon *balloon = to_balloon(dev);
	struct virtq *q = dev->queues;
	struct virtq_chain chain;

	for (size_t i = 0; i < QUEUES_MAX; i++) {
		uint64_t served = 0, bytes = 0;

		if (!is_negotiated(dev, i))
			continue;
		for (; served < BATCH_REQUESTS && bytes < BATCH_BYTES && virtq_pop(q, &chain);
		     served++) {
			bytes += chain.writable.len;
			queues[i].serve(balloon, q, &chain);
		}
		if (served == BATCH_REQUESTS || bytes >= BATCH_BYTES)
			virtio_kick(dev);
		if (queues[i].serve == take_statistics && balloon->wants_statistics)
			return_statistics_buffer(balloon, q);
		q++;
	}
	balloon->wants_statistics = false;
}

static void on_timer(struct watch *watch, uint32_t events)
{
	struct balloon *balloon = container_of(timer_expired(watch), struct balloon, timer);

	balloon->wants_statistics = true;
	virtio_process(&balloon->dev);
}

static int balloon_attach(struct virtio_device *dev, struct err *e)
{
	struct balloon *balloon = to_balloon(dev);

	if (balloon->interval_s && timer_open(&balloon->timer, dev->wiring.io_loop, on_timer) < 0)
		return fail_errno(e, "create the balloon's timer");
	return 0;
}

static void balloon_start(struct virtio_device *dev)
{
	timer_repeat(&to_balloon(dev)->timer, to_balloon(dev)->interval_s);
}

static void balloon_stop(struct virtio_device *dev)
{
	timer_repeat(&to_balloon(dev)->timer, 0);
	to_balloon(dev)->holds_buffer = false;
}

static void balloon_write_config(struct virtio_device *dev, uint64_t offset, uint32_t value)
{
	if (offset == offsetof(struct virtio_balloon_config, actual))
		to_balloon(dev)->config.actual = value;
}

static void balloon_visit(struct visitor *v, struct virtio_device *dev)
{
	struct balloon *balloon = to_balloon(dev);
	struct balloon_status *status = &balloon->status;

	visit_u32(v, &balloon->config.actual);
	visit_u32(v, &balloon->config.free_page_hint_cmd_id);
	visit_u32(v, &status->reported);
	visit_bytes(v, status->statistics, sizeof(status->statistics));
	visit_bool(v, &balloon->holds_buffer);
	visit_u16(v, &balloon->held_head);
	visit_u32(v, &status->guest_hint_id);
	visit_bool(v, &status->guest_has_hinted);
	visit_u32(v, &balloon->last_hint_id);
	visit_bool(v, &balloon->acknowledges_stop);
}

static void balloon_destroy(struct virtio_device *dev)
{
	timer_close(&to_balloon(dev)->timer);
	free(to_balloon(dev));
}

static const struct virtio_type balloon_type = {
	.id = VIRTIO_ID_BALLOON,
	.queue_count = QUEUES_MAX,
	.process = balloon_process,
	.destroy = balloon_destroy,
	.queues_in_use = balloon_queues_in_use,
	.write_config = balloon_write_config,
	.attach = balloon_attach,
	.start = balloon_start,
	.stop = balloon_stop,
	.visit = balloon_visit,
};

struct virtio_device *balloon_create(const struct balloon_config *config)
{
	struct balloon *balloon = xzalloc(sizeof(*balloon));
	const uint64_t features =
		(config->deflate_on_oom ? BIT(VIRTIO_BALLOON_F_DEFLATE_ON_OOM) : 0) |
		(config->stats_polling_interval_s ? BIT(VIRTIO_BALLOON_F_STATS_VQ) : 0) |
		(config->free_page_hinting ? BIT(VIRTIO_BALLOON_F_FREE_PAGE_HINT) : 0) |
		(config->free_page_reporting ? BIT(VIRTIO_BALLOON_F_REPORTING) : 0);

	virtio_init(&balloon->dev, &balloon_type, xstrdup("balloon"), features);
	balloon->timer = TIMER_INIT;
	balloon->interval_s = config->stats_polling_interval_s;
	balloon->config.num_pages = config->amount_mib * BALLOON_PAGES_PER_MIB;
	balloon->dev.config = &balloon->config;
	balloon->dev.config_size = sizeof(balloon->config);
	return &balloon->dev;
}

struct balloon_status balloon_get_status(struct virtio_device *dev)
{
	const struct balloon *balloon = to_balloon(dev);
	struct balloon_status status = balloon->status;

	status.target_pages = balloon->config.num_pages;
	status.actual_pages = balloon->config.actual;
	status.host_hint_id = balloon->config.free_page_hint_cmd_id;
	return status;
}

int balloon_update(struct virtio_device *dev, const struct balloon_config *config, struct err *e)
{
	struct balloon *balloon = to_balloon(dev);

	if (!balloon->interval_s != !config->stats_polling_interval_s)
		return fail(e, "statistics cannot be turned on or off in a running guest; "
			       "set stats_polling_interval_s before the start");
	if (!dev->started)
		return fail(e,
			    "the guest has not activated it; wait for the boot, and check that its "
			    "kernel has CONFIG_VIRTIO_BALLOON");
	balloon->config.num_pages = config->amount_mib * BALLOON_PAGES_PER_MIB;
	if (balloon->interval_s != config->stats_polling_interval_s)
		timer_repeat(&balloon->timer, config->stats_polling_interval_s);
	balloon->interval_s = config->stats_polling_interval_s;
	virtio_config_changed(dev);
	return 0;
}

void balloon_start_hinting(struct virtio_device *dev, bool acknowledge_on_stop)
{
	struct balloon *balloon = to_balloon(dev);

	balloon->last_hint_id = max_u64((uint32_t)(balloon->last_hint_id + 1), FIRST_HINT_ID);
	balloon->config.free_page_hint_cmd_id = balloon->last_hint_id;
	balloon->acknowledges_stop = acknowledge_on_stop;
	virtio_config_changed(dev);
}

void balloon_stop_hinting(struct virtio_device *dev)
{
	to_balloon(dev)->config.free_page_hint_cmd_id = VIRTIO_BALLOON_CMD_ID_DONE;
	virtio_config_changed(dev);
}
