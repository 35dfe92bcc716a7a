/* A guest's virtio driver, played by the test: registers, rings in RAM, and turns of the loops. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#include "devices/virtio/mmio.h"
#include "tests/unit/support.h"

#define RAM_SIZE (64 * MiB)
#define QUEUE_SIZE 256

#define FOUND (VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER)
#define NEGOTIATED (FOUND | VIRTIO_CONFIG_S_FEATURES_OK)
#define LIVE (NEGOTIATED | VIRTIO_CONFIG_S_DRIVER_OK)
#define MODERN BIT(VIRTIO_F_VERSION_1)
#define EVENT_IDX BIT(VIRTIO_RING_F_EVENT_IDX)
#define INDIRECT BIT(VIRTIO_RING_F_INDIRECT_DESC)

/* What the devices of one machine share. */
extern struct board {
	struct guest_memory memory;
	struct loop io_loop, control_loop;
	uint64_t used;
} board;

void board_setup(void);
void board_teardown(void);
/* Turns both loops until they are idle. A device that spins fails the test. */
void board_settle(void);
/* Returns zeroed guest RAM. */
void *board_alloc(size_t len);
uint64_t address_of(const void *pointer);

struct part {
	void *bytes;
	uint32_t len;
	bool is_writable;
};

struct driver_queue {
	struct vring ring;
	uint16_t next_desc, next_used;
};

void queue_init(struct driver_queue *q, unsigned size);
void queue_offer(struct driver_queue *q, uint16_t head);
/* Uses the descriptors in rotation, and returns the head. */
uint16_t queue_add(struct driver_queue *q, const struct part *parts, size_t count);
bool queue_take(struct driver_queue *q, struct vring_used_elem *used);

struct driver {
	struct virtio_device *dev;
	struct virtio_wiring wiring;
	uint64_t features;
	struct driver_queue queues[VIRTIO_QUEUES_MAX];
};

/* Takes @dev. The driver keeps its rings, so this also swaps a device for one to be loaded. */
void driver_plug(struct driver *driver, struct virtio_device *dev);
void driver_unplug(struct driver *driver);

uint32_t driver_read(struct driver *driver, uint64_t offset);
void driver_write(struct driver *driver, uint64_t offset, uint32_t value);

/* The steps of initialisation, and then all of them. The first begins with a reset. */
void driver_negotiate(struct driver *driver, uint64_t features);
void driver_set_up_queues(struct driver *driver);
void driver_start(struct driver *driver, uint64_t features);

/* Notifies the device only if it asked for that, so a lost wake-up shows. */
uint16_t driver_submit(struct driver *driver, unsigned queue, const struct part *parts,
		       size_t count);

struct buffer driver_save(struct driver *driver);
int driver_load(struct driver *driver, struct buffer *state);
