#include "vmm/x86_64/firmware.h"

#include "vmm/x86_64/layout.h"

void firmware_write(const struct guest_memory *memory, uint64_t address, const void *bytes,
		    size_t len)
{
	if (!range_fits(address, len, KERNEL_MIN_ADDRESS) ||
	    !guest_write(memory, address, bytes, len))
		abort();
}

uint8_t firmware_checksum(const void *bytes, size_t len)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < len; i++)
		sum += ((const uint8_t *)bytes)[i];
	return -sum;
}

void firmware_install(const struct guest_memory *memory, unsigned cpus, unsigned virtio_slots)
{
	/* A kernel that reboots "through the BIOS" jumps here: mov al, ...; out ..., al; hlt */
	static const uint8_t reset[] = { 0xb0, RESET_COMMAND, 0xe6, KEYBOARD_COMMAND_PORT, 0xf4 };

	firmware_write(memory, RESET_VECTOR, reset, sizeof(reset));
	mp_table_install(memory, cpus);
	acpi_install(memory, cpus, virtio_slots);
}
