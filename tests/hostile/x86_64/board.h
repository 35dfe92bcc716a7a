#pragma once

#include <stdint.h>

#define RAM_START 0
#define VIRTIO_ADDRESS 0xc0001000

static inline uint32_t read_device(const volatile uint32_t *address)
{
	return *address;
}

static inline void write_device(volatile uint32_t *address, uint32_t value)
{
	*address = value;
}
