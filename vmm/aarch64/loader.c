#include "vmm/aarch64/loader.h"

#include <elf.h>
#include <string.h>

#include "vmm/aarch64/layout.h"

#define WANTED "give an uncompressed aarch64 Image"
#define IMAGE_MAGIC 0x644d5241
#define IMAGE_IS_BIG_ENDIAN BIT(0)
#define OLD_TEXT_OFFSET 0x80000 /* before Linux 3.17, which states no size */
#define IMAGE_SIZE_MAX GiB

/* As in Linux's Documentation/arch/arm64/booting.rst. */
struct image_header {
	uint32_t code[2];
	uint64_t text_offset, image_size, flags, reserved[3];
	uint32_t magic, pe_header;
};

int load_kernel(const struct guest_memory *memory, const struct boot_image *file,
		struct loaded_kernel *kernel, struct err *e)
{
	uint8_t head[BOOT_IMAGE_HEAD_SIZE] = { 0 };
	struct image_header header;

	if (boot_image_read(file, head, 0, min_u64(file->size, sizeof(head)), e) < 0)
		return -1;
	memcpy(&header, head, sizeof(header));
	if (header.magic != IMAGE_MAGIC) {
		boot_image_refuse(file, head,
				  memcmp(head, ELFMAG, SELFMAG) == 0 ? "an ELF file" :
								       "not an Image",
				  e);
		return advise(e, WANTED);
	}
	if (header.flags & IMAGE_IS_BIG_ENDIAN)
		return fail(e, "it is big-endian; build a little-endian one");

	const uint64_t offset = header.image_size ? header.text_offset : OLD_TEXT_OFFSET;
	const uint64_t size = max_u64(header.image_size, file->size);
	if (!range_fits(offset, size, IMAGE_SIZE_MAX) || offset % sizeof(header.code[0]))
		return fail(e, "its header puts it at an odd address, or beyond 1 GiB; " WANTED);

	const uint64_t top = RAM_START + min_u64(memory->regions[0].size, BOOT_SPAN);
	*kernel = (struct loaded_kernel){ .entry = KERNEL_BASE + offset,
					  .end = KERNEL_BASE + offset + size,
					  .device_tree = top - DEVICE_TREE_SPACE };
	return boot_image_place(file, memory, 0, file->size, kernel->entry,
				size + DEVICE_TREE_SPACE, e);
}

int load_initrd(const struct guest_memory *memory, const struct boot_image *file,
		struct loaded_kernel *kernel, struct err *e)
{
	kernel->initrd_size = file->size;
	kernel->initrd_address = boot_image_place_initrd(file, memory, kernel->end,
							 kernel->device_tree, e);
	return kernel->initrd_address ? 0 : -1;
}
