#include "vmm/boot_image.h"

#include <inttypes.h>
#include <string.h>

#include "base/architecture.h"
#include "base/fd.h"

#define INITRD_ALIGNMENT (4 * KiB)

int boot_image_read(const struct boot_image *file, void *to, uint64_t offset, uint64_t len,
		    struct err *e)
{
	if (!range_fits(offset, len, file->size))
		return fail(e, "truncated after %" PRIu64 " bytes; copy it again", file->size);
	return pread_all(file->fd, to, len, (off_t)offset) < 0 ? fail_errno(e, "read") : 0;
}

int boot_image_place(const struct boot_image *file, const struct guest_memory *memory,
		     uint64_t offset, uint64_t len, uint64_t address, uint64_t size, struct err *e)
{
	void *to = guest_span(memory, address, size);

	if (!to)
		return fail(e, "it needs at least %" PRIu64 " MiB of RAM; raise mem_size_mib",
			    DIV_ROUND_UP(address + size - memory->regions[0].address, MiB));
	guest_mark_dirty(memory, to, len);
	return boot_image_read(file, to, offset, len, e);
}

uint64_t boot_image_place_initrd(const struct boot_image *file, const struct guest_memory *memory,
				 uint64_t bottom, uint64_t top, struct err *e)
{
	const uint64_t address = ALIGN_DOWN(top - min_u64(file->size, top), INITRD_ALIGNMENT);

	if (address < bottom) {
		(void)fail(e,
			   "its %" PRIu64 " bytes don't fit between the kernel and %" PRIu64
			   " MiB; raise mem_size_mib or shrink it",
			   file->size, (top - memory->regions[0].address) / MiB);
		return 0;
	}
	return boot_image_place(file, memory, 0, file->size, address, file->size, e) ? 0 : address;
}

static bool has(const uint8_t *head, size_t offset, const char *magic)
{
	return memcmp(head + offset, magic, strlen(magic)) == 0;
}

static uint32_t guess_machine(const uint8_t *head)
{
	uint16_t machine;

	memcpy(&machine, head + offsetof(Elf64_Ehdr, e_machine), sizeof(machine));
	if (has(head, 0, ELFMAG))
		return machine;
	if (has(head, 0x38, "ARM\x64"))
		return EM_AARCH64;
	return has(head, 0x202, "HdrS") ? EM_X86_64 : EM_NONE;
}

/* Knows gzip, xz and zstd, and EFI programs that unpack themselves. */
static bool is_compressed(const uint8_t *head)
{
	return has(head, 0, "\x1f\x8b") || has(head, 0, "\3757zXZ") ||
	       has(head, 0, "\x28\xb5\x2f\xfd") || (has(head, 0, "MZ") && has(head, 4, "zimg"));
}

int boot_image_refuse(const struct boot_image *file, const uint8_t head[BOOT_IMAGE_HEAD_SIZE],
		      const char *otherwise, struct err *e)
{
	const uint32_t machine = guess_machine(head);

	if (machine != EM_NONE && machine != OWN_MACHINE)
		return fail(e, "it is for %s, and this host is %s", machine_name(machine),
			    machine_name(OWN_MACHINE));
	if (!file->size)
		return fail(e, "it is empty");
	return fail(e, "it is %s", is_compressed(head) ? "compressed" : otherwise);
}
