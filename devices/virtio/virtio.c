#include "devices/virtio/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "base/fd.h"
#include "base/log.h"

#define STATUS_FOUND (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)
#define STATUS_NEGOTIATED (STATUS_FOUND | VIRTIO_CONFIG_S_FEATURES_OK)
#define STATUS_LIVE (STATUS_NEGOTIATED | VIRTIO_CONFIG_S_DRIVER_OK)

void virtio_init(struct virtio_device *dev, const struct virtio_type *type, char *name,
		 uint64_t features)
{
	dev->type = type;
	dev->name = name;
	dev->stopped = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	dev->offered_features = features | BIT(VIRTIO_F_VERSION_1) | BIT(VIRTIO_RING_F_EVENT_IDX) |
				BIT(VIRTIO_RING_F_INDIRECT_DESC);
}

void virtio_destroy(struct virtio_device *dev)
{
	if (!dev)
		return;
	virtio_detach(dev);
	free(dev->name);
	dev->type->destroy(dev);
}

void virtio_kick(struct virtio_device *dev)
{
	event_signal(dev->wiring.kick_fd);
}

static void interrupt(struct virtio_device *dev, uint32_t reason)
{
	__atomic_or_fetch(&dev->interrupt_status, reason, __ATOMIC_SEQ_CST);
	event_signal(dev->wiring.irq_fd);
	metric_count(reason == VIRTIO_MMIO_INT_CONFIG ? &metrics.interrupts.config_updates :
							&metrics.interrupts.triggers);
}

void virtio_config_changed(struct virtio_device *dev)
{
	dev->config_generation++;
	if (dev->status & VIRTIO_CONFIG_S_DRIVER_OK)
		interrupt(dev, VIRTIO_MMIO_INT_CONFIG);
}

static void stop_for_fault(struct virtio_device *dev, unsigned queue)
{
	log_warn("%s stopped until the guest resets it: queue %u: %s", dev->name, queue,
		 dev->queues[queue].fault);
	dev->status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	dev->must_stop = true;
	virtio_kick(dev);
	interrupt(dev, VIRTIO_MMIO_INT_CONFIG);
}

static unsigned queues_in_use(const struct virtio_device *dev)
{
	return dev->type->queues_in_use ? dev->type->queues_in_use(dev) : dev->type->queue_count;
}

static void work_if_live(struct virtio_device *dev, void (*work)(struct virtio_device *dev))
{
	bool wants_interrupt = false;

	if (dev->status != STATUS_LIVE || !dev->started || dev->must_stop)
		return;
	work(dev);
	for (unsigned i = 0; i < queues_in_use(dev); i++) {
		wants_interrupt |= virtq_wants_interrupt(&dev->queues[i]);
		if (dev->queues[i].fault)
			stop_for_fault(dev, i);
	}
	if (wants_interrupt)
		interrupt(dev, VIRTIO_MMIO_INT_VRING);
}

void virtio_process(struct virtio_device *dev)
{
	work_if_live(dev, dev->type->process);
}

static void catch_up_with_status(struct virtio_device *dev)
{
	if (dev->started && dev->must_stop) {
		dev->started = false;
		if (dev->type->stop)
			dev->type->stop(dev);
		pthread_cond_broadcast(&dev->stopped);
	}
	dev->must_stop = false;
	if (!dev->started && dev->status == STATUS_LIVE) {
		dev->started = true;
		if (dev->type->start)
			dev->type->start(dev);
	}
}

void virtio_drain(struct virtio_device *dev)
{
	if (!dev->requests_in_flight)
		return;
	catch_up_with_status(dev);
	work_if_live(dev, dev->type->drain);
}

static void on_kick(struct watch *watch, uint32_t events)
{
	struct virtio_device *dev = container_of(watch, struct virtio_device, kick);

	event_clear(watch->fd);
	if (dev->kicks)
		metric_count(dev->kicks);
	catch_up_with_status(dev);
	virtio_process(dev);
}

int virtio_attach(struct virtio_device *dev, const struct virtio_wiring *wiring, struct err *e)
{
	dev->wiring = *wiring;
	dev->kick = watch_make(wiring->io_loop, wiring->kick_fd, on_kick);
	if (watch_set(&dev->kick, EPOLLIN) < 0)
		return fail_errno(e, "watch the queues of %s", dev->name);
	return dev->type->attach ? dev->type->attach(dev, e) : 0;
}

void virtio_detach(struct virtio_device *dev)
{
	watch_set(&dev->kick, 0);
}

static bool features_are_valid(const struct virtio_device *dev)
{
	return (dev->features & BIT(VIRTIO_F_VERSION_1)) &&
	       !(dev->features & ~dev->offered_features);
}

/* The device would take its own answers for new requests, and never go idle. */
static bool avail_overlaps_used(const struct virtio_device *dev, const struct virtq *q)
{
	const uint64_t index_address = q->avail_address + offsetof(struct vring_avail, idx);

	for (unsigned i = 0; i < queues_in_use(dev); i++) {
		const struct virtq *other = &dev->queues[i];
		const size_t used_len = sizeof(struct vring_used) + sizeof(uint16_t) +
					other->size * sizeof(struct vring_used_elem);

		if (index_address - other->used_address < used_len)
			return true;
	}
	return false;
}

/* Boot and restore both come this way. Returns the first bad queue, or -1. */
static int activate_queues(struct virtio_device *dev)
{
	for (unsigned i = 0; i < queues_in_use(dev); i++) {
		struct virtq *q = &dev->queues[i];

		if (!q->ready)
			q->fault = "it was not set up";
		if (!q->ready || !virtq_activate(q, dev->wiring.memory, dev->features))
			return (int)i;
	}
	for (unsigned i = 0; i < queues_in_use(dev); i++) {
		if (avail_overlaps_used(dev, &dev->queues[i])) {
			dev->queues[i].fault = "its available ring lies in a used ring";
			return (int)i;
		}
	}
	return -1;
}

static void reset(struct virtio_device *dev)
{
	dev->status = 0;
	dev->features = 0;
	dev->offered_select = dev->features_select = dev->queue_select = 0;
	__atomic_store_n(&dev->interrupt_status, 0, __ATOMIC_SEQ_CST);
	for (unsigned i = 0; i < dev->type->queue_count; i++)
		virtq_reset(&dev->queues[i]);
	if (dev->started) {
		dev->must_stop = true;
		virtio_kick(dev);
	}
	/* The driver takes its buffers back as soon as this returns. */
	while (dev->must_stop && dev->requests_in_flight)
		pthread_cond_wait(&dev->stopped, &dev->wiring.io_loop->lock);
}

/* The status moves only along the sequence of virtio 1.2, section 3.1.1, or back to zero. */
void virtio_set_status(struct virtio_device *dev, uint32_t status)
{
	if (status == 0) {
		reset(dev);
	} else if (status & VIRTIO_CONFIG_S_FAILED) {
		dev->status |= VIRTIO_CONFIG_S_FAILED;
		dev->must_stop = true;
		virtio_kick(dev);
	} else if (status == VIRTIO_CONFIG_S_ACKNOWLEDGE || status == STATUS_FOUND) {
		if (!(dev->status & ~status))
			dev->status = status;
	} else if (status == STATUS_NEGOTIATED && dev->status == STATUS_FOUND) {
		if (features_are_valid(dev))
			dev->status = status;
	} else if (status == STATUS_LIVE && dev->status == STATUS_NEGOTIATED) {
		int bad_queue = activate_queues(dev);

		dev->status = status;
		if (bad_queue >= 0)
			stop_for_fault(dev, bad_queue);
		virtio_kick(dev);
	}
}

static void resume_loaded(struct visitor *v, struct virtio_device *dev)
{
	if (dev->status & VIRTIO_CONFIG_S_FEATURES_OK)
		visit_require(v, features_are_valid(dev), "%s lacks features that the guest uses",
			      dev->name);
	if (v->failed || dev->status != STATUS_LIVE)
		return;

	int bad_queue = activate_queues(dev);
	if (bad_queue >= 0)
		visit_refuse(v, "%s, queue %d: %s", dev->name, bad_queue,
			     dev->queues[bad_queue].fault);
	else
		catch_up_with_status(dev);
}

void virtio_visit(struct visitor *v, struct virtio_device *dev)
{
	uint32_t id = dev->type->id;

	if (!v->loading)
		catch_up_with_status(dev);
	visit_begin(v, "VIRT");
	visit_u32(v, &id);
	visit_require(v, id == dev->type->id, "it is not the state of %s", dev->name);
	visit_u32(v, &dev->status);
	visit_u64(v, &dev->features);
	visit_u32(v, &dev->offered_select);
	visit_u32(v, &dev->features_select);
	visit_u32(v, &dev->queue_select);
	visit_u32(v, &dev->interrupt_status);
	for (unsigned i = 0; i < dev->type->queue_count; i++)
		virtq_visit(v, &dev->queues[i]);
	if (dev->type->visit)
		dev->type->visit(v, dev);
	if (v->loading)
		resume_loaded(v, dev);
	visit_end(v);
}

void virtio_forked(struct virtio_device *dev)
{
	if (dev->type->forked)
		dev->type->forked(dev);
	/* A kick or an interrupt may have been in its eventfd, which no snapshot holds. */
	virtio_kick(dev);
	if (dev->interrupt_status)
		event_signal(dev->wiring.irq_fd);
}
