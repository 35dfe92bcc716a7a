#include "vmm/x86_64/kaslr.h"

#include <elf.h>
#include <string.h>
#include <sys/random.h>

#include "vmm/x86_64/layout.h"

#define SECTION_NAME ".kaslr_relocs"
#define SECTIONS_MAX 128
#define TABLE_MAX (16 * MiB)

/* Linux maps physical address 0 here, in the 32 bits that the table has, and for 1 GiB. */
#define KERNEL_MAP UINT32_C(0x80000000)
#define KERNEL_MAP_SIZE BOOT_MAPPED_SIZE
#define KERNEL_ALIGNMENT (2 * MiB)

/* The table has three lists of addresses, and each begins with a zero. */
enum relocation { BEFORE_LISTS, ADD_64, SUBTRACT_32, ADD_32 };

static bool has_word(const char *text, const char *word)
{
	const size_t len = strlen(word);

	for (const char *at = text; (at = strstr(at, word)); at++) {
		if ((at == text || at[-1] == ' ') && (!at[len] || at[len] == ' '))
			return true;
	}
	return false;
}

/* A kernel needs no section headers to boot, so damaged ones count as none. */
static bool find_table(const struct boot_image *file, Elf64_Ehdr *elf, Elf64_Shdr *table)
{
	Elf64_Shdr sections[SECTIONS_MAX];
	char name[sizeof(SECTION_NAME)];
	struct err e;

	if (boot_image_read(file, elf, 0, sizeof(*elf), &e) < 0 ||
	    memcmp(elf->e_ident, ELFMAG, SELFMAG) != 0 || elf->e_shnum > SECTIONS_MAX ||
	    elf->e_shstrndx >= elf->e_shnum ||
	    boot_image_read(file, sections, elf->e_shoff, elf->e_shnum * sizeof(*table), &e) < 0)
		return false;
	for (size_t i = elf->e_shnum; i--;) {
		const uint64_t name_at = sections[elf->e_shstrndx].sh_offset + sections[i].sh_name;

		*table = sections[i];
		if (boot_image_read(file, name, name_at, sizeof(name), &e) == 0 &&
		    memcmp(name, SECTION_NAME, sizeof(name)) == 0)
			return true;
	}
	return false;
}

/* @image is the @size bytes that are loaded at @start. */
static bool relocate(uint8_t *image, uint64_t start, uint64_t size, const uint32_t *table,
		     size_t count, uint32_t offset)
{
	enum relocation kind = BEFORE_LISTS;

	for (size_t i = 0; i < count; i++) {
		const uint64_t at = (uint32_t)(table[i] - KERNEL_MAP - start);
		uint64_t wide;
		uint32_t narrow;

		if (!table[i]) {
			kind++;
		} else if (at + (kind == ADD_64 ? sizeof(wide) : sizeof(narrow)) > size) {
			return false;
		} else if (kind == ADD_64) {
			memcpy(&wide, image + at, sizeof(wide));
			wide += offset;
			memcpy(image + at, &wide, sizeof(wide));
		} else {
			memcpy(&narrow, image + at, sizeof(narrow));
			narrow += kind == SUBTRACT_32 ? -offset : offset;
			memcpy(image + at, &narrow, sizeof(narrow));
		}
	}
	return kind == ADD_32 && !table[0];
}

int kaslr_apply(const struct guest_memory *memory, const struct boot_image *file,
		const char *cmdline, struct loaded_kernel *kernel, struct err *e)
{
	Elf64_Ehdr elf;
	Elf64_Shdr section;
	uint32_t random;

	if (has_word(cmdline, "nokaslr") || !find_table(file, &elf, &section))
		return 0;
	if (section.sh_size > TABLE_MAX)
		return fail(e, "its section " SECTION_NAME " is over 16 MiB; remove that section");
	if (getrandom(&random, sizeof(random), 0) < 0)
		return fail_errno(e, "choose its address");

	const uint64_t places = (KERNEL_MAP_SIZE - kernel->end) / KERNEL_ALIGNMENT + 1;
	const uint64_t size = kernel->end - kernel->start;
	uint8_t *image = guest_span(memory, kernel->start, size); /* each part is in RAM */
	scoped_heap uint32_t *table = xzalloc(section.sh_size);

	if (boot_image_read(file, table, section.sh_offset, section.sh_size, e) < 0)
		return -1;
	guest_mark_dirty(memory, image, size);
	if (!relocate(image, kernel->start, size, table, section.sh_size / sizeof(*table),
		      random % places * KERNEL_ALIGNMENT))
		return fail(e, "its section " SECTION_NAME " is damaged; copy it again");

	/* The PVH entry works only where the kernel was linked. */
	kernel->is_pvh = false;
	kernel->entry = elf.e_entry;
	kernel->header.loadflags |= KASLR_FLAG;
	return 0;
}
