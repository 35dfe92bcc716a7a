/* A guest's virtio driver. For as long as it keeps the rules, it holds the device to them too. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "devices/virtio/mmio.h"
#include "tests/fuzz/rig/ram.h"

#define DRIVER_BUFFER_MAX (72 * KiB)

#define STATUS_FOUND (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)
#define STATUS_NEGOTIATED (STATUS_FOUND | VIRTIO_CONFIG_S_FEATURES_OK)
#define STATUS_LIVE (STATUS_NEGOTIATED | VIRTIO_CONFIG_S_DRIVER_OK)

/* Lies in RAM with its two parts swapped, so that a device that ignores the cut is caught. */
struct cut_buffer {
	uint64_t address;
	uint32_t len, cut;
};

struct driver_queue {
	uint32_t size;
	uint64_t desc, avail, used;
	uint16_t next_desc, next_avail, next_used;
	uint64_t next_buffer;
	unsigned pending;
	struct offer {
		bool is_pending;
		struct cut_buffer room;
	} offers[VIRTQ_SIZE_MAX];
};

extern struct driver {
	struct virtio_device *dev;
	bool is_honest; /* it has broken no rule of the transport, so it can check the answers */
	uint64_t features;
	uint32_t cut; /* where the next buffers are split into two descriptors */
	bool uses_indirect;
	struct driver_queue queues[VIRTIO_QUEUES_MAX];
} driver;

struct answer {
	uint32_t written;
	size_t len; /* of the whole writable buffer */
	uint8_t bytes[DRIVER_BUFFER_MAX];
};

uint32_t driver_read(uint64_t offset);
void driver_write(uint64_t offset, uint32_t value);

/* Resets the device and brings it up, with whichever of @wanted it offers. */
void driver_start(uint64_t wanted, uint32_t queue_size);
/* Goes on from wherever a loaded device says that its driver was. */
void driver_adopt_queues(void);

/* Offers @len bytes and @room for an answer. Returns false if the queue is too full. */
bool driver_offer(unsigned queue, const void *bytes, size_t len, size_t room);
/* Notifies the device only if it asked for that, so a lost wake-up shows. */
void driver_publish(unsigned queue, uint16_t head);

/* The next answer, or NULL. A dishonest driver gets none, and only takes its buffers back. */
const struct answer *driver_take(unsigned queue);
/* Call once every answer has been taken. */
void driver_acknowledge(void);
