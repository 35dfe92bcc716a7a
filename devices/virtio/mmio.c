#include "devices/virtio/mmio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <string.h>

#define MAGIC 0x74726976 /* "virt" */
#define VERSION 2

static struct virtq *selected_queue(struct virtio_device *dev)
{
	return dev->queue_select < dev->type->queue_count ? &dev->queues[dev->queue_select] : NULL;
}

static uint32_t read_register(struct virtio_device *dev, uint64_t offset)
{
	const struct virtq *q = selected_queue(dev);

	switch (offset) {
	case VIRTIO_MMIO_MAGIC_VALUE:
		return MAGIC;
	case VIRTIO_MMIO_VERSION:
		return VERSION;
	case VIRTIO_MMIO_DEVICE_ID:
		return dev->type->id;
	case VIRTIO_MMIO_DEVICE_FEATURES:
		return dev->offered_select < 2 ? dev->offered_features >> 32 * dev->offered_select :
						 0;
	case VIRTIO_MMIO_QUEUE_NUM_MAX:
		return q ? VIRTQ_SIZE_MAX : 0;
	case VIRTIO_MMIO_QUEUE_READY:
		return q && q->ready;
	case VIRTIO_MMIO_STATUS:
		return dev->status;
	case VIRTIO_MMIO_CONFIG_GENERATION:
		return dev->config_generation;
	case VIRTIO_MMIO_SHM_LEN_LOW:
	case VIRTIO_MMIO_SHM_LEN_HIGH:
		return UINT32_MAX; /* there is no shared memory region */
	default:
		return 0;
	}
}

void virtio_mmio_read(struct virtio_device *dev, uint64_t offset, void *data, size_t len)
{
	uint32_t value;

	memset(data, 0, len);
	if (offset == VIRTIO_MMIO_INTERRUPT_STATUS && len == sizeof(value)) {
		value = __atomic_load_n(&dev->interrupt_status, __ATOMIC_SEQ_CST);
		memcpy(data, &value, len);
		return;
	}

	loop_lock(dev->wiring.io_loop);
	if (offset >= VIRTIO_MMIO_CONFIG) {
		if (range_fits(offset - VIRTIO_MMIO_CONFIG, len, dev->config_size))
			memcpy(data, (const char *)dev->config + (offset - VIRTIO_MMIO_CONFIG),
			       len);
	} else if (len == sizeof(value)) {
		value = read_register(dev, offset);
		memcpy(data, &value, len);
	}
	loop_unlock(dev->wiring.io_loop);
}

static void set_half(uint64_t *whole, bool high, uint32_t half)
{
	*whole = high ? (uint64_t)half << 32 | (uint32_t)*whole : *whole >> 32 << 32 | half;
}

static void write_queue_register(struct virtio_device *dev, uint64_t offset, uint32_t value)
{
	struct virtq *q = selected_queue(dev);

	/* The geometry is checked at DRIVER_OK, so from then on it must not move. */
	if (!q || (dev->status & VIRTIO_CONFIG_S_DRIVER_OK))
		return;

	switch (offset) {
	case VIRTIO_MMIO_QUEUE_NUM:
		q->size = value;
		break;
	case VIRTIO_MMIO_QUEUE_READY:
		q->ready = value == 1;
		break;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_DESC_HIGH:
		set_half(&q->desc_address, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
		set_half(&q->avail_address, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_USED_LOW:
	case VIRTIO_MMIO_QUEUE_USED_HIGH:
		set_half(&q->used_address, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
		break;
	default:
		break;
	}
}

static void write_register(struct virtio_device *dev, uint64_t offset, uint32_t value)
{
	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		dev->offered_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		dev->features_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (dev->features_select < 2 && !(dev->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_half(&dev->features, dev->features_select, value);
		break;
	case VIRTIO_MMIO_QUEUE_SEL:
		dev->queue_select = value;
		break;
	case VIRTIO_MMIO_QUEUE_NOTIFY: /* under KVM, an ioeventfd takes this write */
		virtio_kick(dev);
		break;
	case VIRTIO_MMIO_STATUS:
		virtio_set_status(dev, value);
		break;
	default:
		write_queue_register(dev, offset, value);
	}
}

void virtio_mmio_write(struct virtio_device *dev, uint64_t offset, const void *data, size_t len)
{
	uint32_t value;

	if (len != sizeof(value))
		return;
	memcpy(&value, data, len);
	if (offset == VIRTIO_MMIO_INTERRUPT_ACK) {
		__atomic_and_fetch(&dev->interrupt_status, ~value, __ATOMIC_SEQ_CST);
		return;
	}
	loop_lock(dev->wiring.io_loop);
	if (offset < VIRTIO_MMIO_CONFIG)
		write_register(dev, offset, value);
	else if (dev->type->write_config)
		dev->type->write_config(dev, offset - VIRTIO_MMIO_CONFIG, value);
	loop_unlock(dev->wiring.io_loop);
}
