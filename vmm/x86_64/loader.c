#include "vmm/x86_64/loader.h"

#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "vmm/x86_64/layout.h"

#define SEGMENTS_MAX 64
#define NOTES_MAX (64 * KiB)
#define XEN_NOTE_PVH_ENTRY 18

#define BOOT_FLAG 0xaa55
#define HEADER_MAGIC 0x53726448 /* "HdrS" */
#define PROTOCOL_WITH_64_BIT_ENTRY 0x20c
#define BZIMAGE_64_BIT_ENTRY 0x200
#define SETUP_SECTOR 512

#define WANTED "give an uncompressed x86-64 vmlinux, or a bzImage"

static int place(const struct guest_memory *memory, const struct boot_image *file, uint64_t offset,
		 uint64_t len, uint64_t address, uint64_t size, struct loaded_kernel *kernel,
		 struct err *e)
{
	if (address < KERNEL_MIN_ADDRESS || len > size ||
	    !range_fits(address, size, BOOT_MAPPED_SIZE))
		return fail(e, "a part of it is not between 1 MiB and 1 GiB; " WANTED);
	kernel->start = min_u64(kernel->start ?: address, address);
	kernel->end = max_u64(kernel->end, address + size);
	return boot_image_place(file, memory, offset, len, address, size, e);
}

static bool note_is(const Elf64_Nhdr *note, const uint8_t *name, const char *owner, uint32_t type)
{
	return note->n_type == type && note->n_namesz == strlen(owner) + 1 &&
	       memcmp(name, owner, note->n_namesz) == 0;
}

static int read_notes(const struct boot_image *file, const Elf64_Phdr *segment,
		      struct loaded_kernel *kernel, struct err *e)
{
	const uint64_t size = min_u64(segment->p_filesz, NOTES_MAX);
	scoped_heap uint8_t *notes = xzalloc(size);
	Elf64_Nhdr note;

	if (boot_image_read(file, notes, segment->p_offset, size, e) < 0)
		return -1;
	for (uint64_t at = 0; range_fits(at, sizeof(note), size);) {
		memcpy(&note, notes + at, sizeof(note));

		const uint64_t name = at + sizeof(note);
		const uint64_t value = name + ALIGN_UP((uint64_t)note.n_namesz, 4);
		uint32_t entry;

		if (!range_fits(value, note.n_descsz, size))
			break;
		if (note_is(&note, notes + name, "GNU", NT_GNU_ABI_TAG))
			return fail(e, "it is a program, not a kernel; " WANTED);
		if (note_is(&note, notes + name, "Xen", XEN_NOTE_PVH_ENTRY) &&
		    note.n_descsz >= sizeof(entry)) {
			memcpy(&entry, notes + value, sizeof(entry));
			kernel->entry = entry;
			kernel->is_pvh = true;
		}
		at = value + ALIGN_UP((uint64_t)note.n_descsz, 4);
	}
	return 0;
}

static int check_elf_header(const Elf64_Ehdr *elf, struct err *e)
{
	if (elf->e_machine == EM_AARCH64)
		return fail(e, "it is for aarch64, and this host is x86-64; " WANTED);
	if (elf->e_ident[EI_CLASS] != ELFCLASS64 || elf->e_ident[EI_DATA] != ELFDATA2LSB ||
	    elf->e_machine != EM_X86_64)
		return fail(e, "it is not for x86-64; " WANTED);
	if (elf->e_type != ET_EXEC)
		return fail(e, "it is a program or a library, not a kernel; " WANTED);
	if (elf->e_phentsize != sizeof(Elf64_Phdr) || elf->e_phnum > SEGMENTS_MAX)
		return fail(e, "its ELF header is damaged or lists over %d segments; " WANTED,
			    SEGMENTS_MAX);
	return 0;
}

static int load_elf(const struct guest_memory *memory, const struct boot_image *file,
		    struct loaded_kernel *kernel, struct err *e)
{
	Elf64_Phdr segments[SEGMENTS_MAX];
	Elf64_Ehdr elf;
	bool entry_is_loaded = false;

	if (boot_image_read(file, &elf, 0, sizeof(elf), e) < 0 || check_elf_header(&elf, e) < 0 ||
	    boot_image_read(file, segments, elf.e_phoff, elf.e_phnum * sizeof(segments[0]), e) < 0)
		return -1;

	kernel->entry = elf.e_entry;
	for (const Elf64_Phdr *s = segments; s < segments + elf.e_phnum; s++) {
		if (s->p_type == PT_NOTE && read_notes(file, s, kernel, e) < 0)
			return -1;
	}
	for (const Elf64_Phdr *s = segments; s < segments + elf.e_phnum; s++) {
		if (s->p_type != PT_LOAD || s->p_memsz == 0)
			continue;
		if (place(memory, file, s->p_offset, s->p_filesz, s->p_paddr, s->p_memsz, kernel,
			  e) < 0)
			return -1;
		entry_is_loaded |= kernel->entry - s->p_paddr < s->p_filesz;
	}
	if (!entry_is_loaded)
		return fail(e, "its entry point %#" PRIx64 " is outside its code; " WANTED,
			    kernel->entry);

	kernel->header = (struct setup_header){
		.boot_flag = BOOT_FLAG,
		.header = HEADER_MAGIC,
		.kernel_alignment = 16 * MiB,
		.initrd_addr_max = UINT32_MAX,
	};
	return 0;
}

static int load_bzimage(const struct guest_memory *memory, const struct boot_image *file,
			struct loaded_kernel *kernel, struct err *e)
{
	const struct setup_header *header = &kernel->header;

	if (header->version < PROTOCOL_WITH_64_BIT_ENTRY || !(header->xloadflags & XLF_KERNEL_64))
		return fail(e,
			    "this bzImage has no 64-bit entry point; give one of x86-64 Linux 3.8 "
			    "or later");

	const uint64_t offset = ((uint64_t)(header->setup_sects ?: 4) + 1) * SETUP_SECTOR;
	/* syssize is rounded up to 16 bytes, and the file need not be. */
	const uint64_t stated = (uint64_t)header->syssize * 16;
	const uint64_t present = file->size - min_u64(offset, file->size);
	const uint64_t len = present + 16 > stated ? min_u64(present, stated) : stated;

	if (len <= BZIMAGE_64_BIT_ENTRY)
		return fail(e, "this bzImage holds no code; copy it again");
	kernel->entry = header->pref_address + BZIMAGE_64_BIT_ENTRY;
	return place(memory, file, offset, len, header->pref_address,
		     max_u64(header->init_size, len), kernel, e);
}

int load_kernel(const struct guest_memory *memory, const struct boot_image *file,
		struct loaded_kernel *kernel, struct err *e)
{
	struct boot_params start = { 0 };

	*kernel = (struct loaded_kernel){ 0 };
	if (boot_image_read(file, &start, 0, min_u64(file->size, sizeof(start)), e) < 0)
		return -1;
	if (memcmp(&start, ELFMAG, SELFMAG) == 0)
		return load_elf(memory, file, kernel, e);
	if (start.hdr.header != HEADER_MAGIC) {
		boot_image_refuse(file, (uint8_t *)&start, "neither an ELF file nor a bzImage", e);
		return advise(e, WANTED);
	}
	kernel->header = start.hdr;
	return load_bzimage(memory, file, kernel, e);
}

int load_initrd(const struct guest_memory *memory, const struct boot_image *file,
		struct loaded_kernel *kernel, struct err *e)
{
	const uint64_t top = min_u64(memory->regions[0].size,
				     (uint64_t)kernel->header.initrd_addr_max + 1);

	kernel->initrd_size = file->size;
	kernel->initrd_address = boot_image_place_initrd(file, memory, kernel->end, top, e);
	return kernel->initrd_address ? 0 : -1;
}
