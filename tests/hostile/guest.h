/* A kernel that does nothing but drive its devices wrongly. It needs 64 MiB, and takes no IRQs. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#include "base/util.h"
#include "board.h" /* in the architecture's folder */

#define RAM_END (RAM_START + 64 * MiB)
#define DATA (RAM_START + 16 * MiB) /* buffers lie from here up, away from this program */
#define QUEUE_SIZE 256
#define QUEUES_MAX 5
#define DEVICES_MAX 17

struct queue {
	_Alignas(16) struct vring_desc desc[QUEUE_SIZE];
	struct {
		uint16_t flags, index, ring[QUEUE_SIZE + 1];
	} avail;
	struct {
		uint16_t flags, index;
		struct vring_used_elem ring[QUEUE_SIZE + 1];
	} used;
};

struct device {
	volatile uint32_t *registers;
	uint32_t id;
	unsigned queue_count;
	unsigned driven; /* a queue that the device serves without needing anything from the host */
	volatile struct queue queues[QUEUES_MAX];
};

static inline uint32_t get(const struct device *dev, unsigned offset)
{
	return read_device(&dev->registers[offset / sizeof(uint32_t)]);
}

static inline void set(const struct device *dev, unsigned offset, uint32_t value)
{
	write_device(&dev->registers[offset / sizeof(uint32_t)], value);
}

/* Each architecture's start-up code maps the devices and calls this. */
_Noreturn void run(const char *near_command_line);
void put_character(char character);
void print(const char *text);
void print_number(uint64_t number);

/* The first resets the device and sets up its queues, and leaves the driven one selected. */
void configure(struct device *dev);
void activate(struct device *dev);
void offer(struct device *dev, unsigned queue, uint16_t head);
void kick(struct device *dev);
/* Offers what every device answers, and a drive takes for a read. */
void offer_request(struct device *dev, uint16_t head, uint32_t len);

/* Breaks each rule in turn. Hangs unless the device stops for it, and works after a reset. */
void break_rules(struct device *dev);
void flood(struct device *dev);
uint32_t draw(uint32_t limit);
/* All but the values that end the machine, and the UART's registers that would mute this guest. */
void flood_platform(void);
