/* What a PC's firmware would leave in the first megabyte. */
#pragma once

#include "devices/memory/guest_memory.h"

void firmware_install(const struct guest_memory *memory, unsigned cpus, unsigned virtio_slots);

/* Writes only within the first megabyte, which every machine has. */
void firmware_write(const struct guest_memory *memory, uint64_t address, const void *bytes,
		    size_t len);
/* The byte that makes @bytes add up to zero. */
uint8_t firmware_checksum(const void *bytes, size_t len);

void acpi_install(const struct guest_memory *memory, unsigned cpus, unsigned virtio_slots);
/* For kernels without ACPI. */
void mp_table_install(const struct guest_memory *memory, unsigned cpus);
