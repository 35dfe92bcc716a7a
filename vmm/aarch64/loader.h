/* Copies a kernel, an uncompressed Image, and its initrd into guest RAM. */
#pragma once

#include "vmm/boot_image.h"

struct loaded_kernel {
	uint64_t entry;
	uint64_t end; /* of the RAM that it needs */
	uint64_t device_tree;
	uint64_t initrd_address, initrd_size;
};

must_check int load_kernel(const struct guest_memory *memory, const struct boot_image *file,
			   struct loaded_kernel *kernel, struct err *e);
must_check int load_initrd(const struct guest_memory *memory, const struct boot_image *file,
			   struct loaded_kernel *kernel, struct err *e);
