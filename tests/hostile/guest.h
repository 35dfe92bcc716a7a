/* A kernel that does nothing but drive its devices wrongly. It needs 64 MiB, and takes no IRQs. */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>

#include "base/util.h"

#define RAM_SIZE (64 * MiB)
#define DATA (16 * MiB) /* buffers lie from here up, away from this program */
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
	return dev->registers[offset / sizeof(uint32_t)];
}

static inline void set(const struct device *dev, unsigned offset, uint32_t value)
{
	dev->registers[offset / sizeof(uint32_t)] = value;
}

static inline void write_port(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

static inline uint8_t read_port(uint16_t port)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port));
	return value;
}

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
void flood_ports(void);
