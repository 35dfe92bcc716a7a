#pragma once

#include <stdint.h>

#define RAM_START UINT64_C(0x80000000)
#define VIRTIO_ADDRESS 0x40003000

/* KVM can emulate only the plainest loads and stores. */
static inline uint32_t read_device(const volatile uint32_t *address)
{
	uint32_t value;

	__asm__ volatile("ldr %w0, [%1]; dmb sy" : "=r"(value) : "r"(address) : "memory");
	return value;
}

static inline void write_device(const volatile uint32_t *address, uint32_t value)
{
	__asm__ volatile("dmb sy; str %w0, [%1]" : : "r"(value), "r"(address) : "memory");
}
