/* The guest's addresses, ports and interrupts. They are Firecracker's wherever it has one. */
#pragma once

#include "base/util.h"

/* Used only until the kernel has started. */
#define BOOT_GDT 0x500
#define BOOT_IDT 0x520
#define PVH_START_INFO 0x6000
#define PVH_MODULES 0x6040
#define ZERO_PAGE 0x7000 /* or the PVH memory map */
#define BOOT_STACK 0x8ff0
#define BOOT_PML4 0x9000
#define BOOT_PDPT 0xa000
#define BOOT_PAGE_DIRECTORY 0xb000
#define BOOT_MAPPED_SIZE GiB
#define CMDLINE_ADDRESS 0x20000

/* Reserved in the memory map. */
#define FIRMWARE_START 0x9fc00
#define MP_TABLE FIRMWARE_START
#define ACPI_TABLES 0xa0000
#define VMCLOCK_ADDRESS 0xde000
#define VMGENID_ADDRESS 0xdfff0
#define FIRMWARE_END 0xe0000

#define ACPI_RSDP 0xe0000
#define RESET_VECTOR 0xffff0
#define KERNEL_MIN_ADDRESS MiB

/* RAM skips two holes. */
#define LOW_HOLE_START (3 * GiB)
#define LOW_HOLE_END (4 * GiB)
#define HIGH_HOLE_START (256 * GiB)
#define HIGH_HOLE_END (512 * GiB)

#define BOOT_TIMER_ADDRESS 0xc0000000
#define VIRTIO_ADDRESS 0xc0001000
#define IOAPIC_ADDRESS 0xfec00000
#define LAPIC_ADDRESS 0xfee00000
#define KVM_TSS_ADDRESS 0xfffbd000

#define PIT_PORT 0x40
#define SPEAKER_PORT 0x61
#define SERIAL_PORT 0x3f8
#define KEYBOARD_DATA_PORT 0x60
#define KEYBOARD_COMMAND_PORT 0x64
#define RESET_COMMAND 0xfe
#define PANIC_PORT 0x505
#define SLEEP_PORT 0x600
#define SLEEP_TYPE_OFF 5

#define PIT_IRQ 0
#define KEYBOARD_IRQ 1
#define SERIAL_IRQ 4
#define VIRTIO_IRQ 5
#define CLONE_IRQ 22 /* for VMGenID and VMClock */
#define IOAPIC_PINS 24
