/* Reading a kernel or an initrd into guest RAM. Both are untrusted. */
#pragma once

#include "devices/memory/guest_memory.h"

/* Enough of a kernel's start to tell what it is. */
#define BOOT_IMAGE_HEAD_SIZE 0x210

struct boot_image {
	int fd; /* -1 if there is none */
	uint64_t size;
};

must_check int boot_image_read(const struct boot_image *file, void *to, uint64_t offset,
			       uint64_t len, struct err *e);
/* Reserves @size bytes at @address, and fills the first @len from @offset of the file. */
must_check int boot_image_place(const struct boot_image *file, const struct guest_memory *memory,
				uint64_t offset, uint64_t len, uint64_t address, uint64_t size,
				struct err *e);
/* Copies an initrd to the highest address between @bottom and @top, and returns that, or 0. */
uint64_t boot_image_place_initrd(const struct boot_image *file, const struct guest_memory *memory,
				 uint64_t bottom, uint64_t top, struct err *e);
/* Fails, saying what the file is if that is clear, and else that it is @otherwise. */
int boot_image_refuse(const struct boot_image *file, const uint8_t head[BOOT_IMAGE_HEAD_SIZE],
		      const char *otherwise, struct err *e);
