/* The guest's addresses and interrupts. They are Firecracker's wherever it has one. */
#pragma once

#include "vmm/config.h"

#define DEVICE_WINDOW (4 * KiB)

/* A GICv3's redistributors, or a GICv2's CPU interface, end where the distributor begins. */
#define GIC_DISTRIBUTOR 0x3fff0000
#define BOOT_TIMER_ADDRESS 0x40000000
#define RTC_ADDRESS 0x40001000
#define SERIAL_ADDRESS 0x40002000
#define VIRTIO_ADDRESS 0x40003000
#define PANIC_ADDRESS 0x40100000

/* RAM skips one hole. */
#define RAM_START (2 * GiB)
#define HOLE_START (256 * GiB)
#define HOLE_END (512 * GiB)

/* The guest is not told that the RAM below its kernel is RAM. Each part has a page of any size. */
#define VMGENID_ADDRESS RAM_START
#define VMCLOCK_ADDRESS (RAM_START + 64 * KiB)
#define STOLEN_TIME_ADDRESS (RAM_START + 128 * KiB)
#define STOLEN_TIME_SIZE UINT64_C(64) /* for each vCPU */
#define KERNEL_BASE (RAM_START + 2 * MiB)

/* The device tree ends RAM, or the span within which Linux wants its kernel and initrd. */
#define BOOT_SPAN (32 * GiB)
#define DEVICE_TREE_SPACE (2 * MiB)

/* Shared interrupts. KVM's irqfds and the device tree both count them from 0. */
#define VIRTIO_IRQ 0
#define SERIAL_IRQ (VIRTIO_IRQ + VIRTIO_DEVICES_MAX)
#define VMGENID_IRQ (SERIAL_IRQ + 1)
#define VMCLOCK_IRQ (SERIAL_IRQ + 2)
#define PRIVATE_IRQS 32
#define SHARED_IRQS 32

_Static_assert(VMCLOCK_IRQ < SHARED_IRQS, "the GIC has each interrupt");
