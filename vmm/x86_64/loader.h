/* Copies a kernel, an ELF file or a bzImage, and its initrd into guest RAM. Both are untrusted. */
#pragma once

#include <asm/bootparam.h>

#include "vmm/boot_image.h"

struct loaded_kernel {
	bool is_pvh; /* entered in 32-bit mode, and otherwise in 64-bit mode */
	uint64_t entry;
	uint64_t start, end; /* of the RAM that it needs */
	struct setup_header header;
	uint64_t initrd_address, initrd_size;
};

must_check int load_kernel(const struct guest_memory *memory, const struct boot_image *file,
			   struct loaded_kernel *kernel, struct err *e);
must_check int load_initrd(const struct guest_memory *memory, const struct boot_image *file,
			   struct loaded_kernel *kernel, struct err *e);
