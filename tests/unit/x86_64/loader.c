#include <elf.h>

#include "tests/unit/driver.h"
#include "tests/unit/suites.h"
#include "vmm/x86_64/kaslr.h"

#define LOAD_AT (16 * MiB)
#define BZIMAGE_CODE_AT 1024

struct image {
	Elf64_Ehdr elf;
	Elf64_Phdr code_segment, note_segment;
	Elf64_Nhdr note;
	char owner[4];
	uint32_t pvh_entry;
	char code[20];
};

static const struct image good_elf = {
	.elf = { .e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB },
		 .e_type = ET_EXEC,
		 .e_machine = EM_X86_64,
		 .e_entry = LOAD_AT + 1,
		 .e_phoff = offsetof(struct image, code_segment),
		 .e_phentsize = sizeof(Elf64_Phdr),
		 .e_phnum = 2 },
	.code_segment = { .p_type = PT_LOAD,
			  .p_offset = offsetof(struct image, code),
			  .p_paddr = LOAD_AT,
			  .p_filesz = 20,
			  .p_memsz = MiB },
	.note_segment = { .p_type = PT_NOTE,
			  .p_offset = offsetof(struct image, note),
			  .p_filesz = 20 },
	.note = { .n_namesz = 4, .n_descsz = 4, .n_type = 18 },
	.owner = "Xen",
	.pvh_entry = LOAD_AT + 2,
	.code = "the kernel's code..",
};

static const struct boot_params good_bzimage = {
	.hdr = { .setup_sects = 1,
		 .syssize = (sizeof(struct boot_params) - BZIMAGE_CODE_AT) / 16,
		 .header = 0x53726448,
		 .version = 0x20c,
		 .xloadflags = XLF_KERNEL_64,
		 .pref_address = LOAD_AT,
		 .init_size = 2 * MiB,
		 .initrd_addr_max = 32 * MiB - 1 },
	.e820_table[50].addr = 0x1122334455667788, /* stands for the code */
};

static struct loaded_kernel kernel;

static int load_file(typeof(load_kernel) *load)
{
	scoped_fd fd = open("file", O_RDONLY);

	ck_assert_int_ge(fd, 0);
	return load(&board.memory, &(struct boot_image){ .fd = fd, .size = lseek(fd, 0, SEEK_END) },
		    &kernel, &last_error);
}

static int load(const void *bytes, size_t len)
{
	file_put("file", bytes, len);
	return load_file(load_kernel);
}

START_TEST(elf_is_entered_at_its_pvh_note)
{
	assert_ok(load(&good_elf, sizeof(good_elf)));
	ck_assert(kernel.is_pvh);
	ck_assert_uint_eq(kernel.entry, LOAD_AT + 2);
	ck_assert_uint_eq(kernel.end, LOAD_AT + MiB);
	ck_assert_mem_eq(board.memory.host + LOAD_AT, good_elf.code, sizeof(good_elf.code));
}

START_TEST(elf_without_a_sound_note_is_entered_in_64_bit_mode)
{
	static const Elf64_Nhdr notes[] = {
		{ 4, 4, 17 }, { 4, 3, 18 },	     { 4, 5, 18 },
		{ 0, 0, 0 },  { UINT32_MAX, 4, 18 }, { 4, UINT32_MAX, 18 },
	};
	struct image image = good_elf;

	for (size_t i = 0; i < ARRAY_SIZE(notes); i++) {
		image.note = notes[i];
		assert_ok(load(&image, sizeof(image)));
		ck_assert(!kernel.is_pvh);
		ck_assert_uint_eq(kernel.entry, LOAD_AT + 1);
	}
}

START_TEST(bzimage_is_loaded_without_its_setup_code)
{
	assert_ok(load(&good_bzimage, sizeof(good_bzimage)));
	ck_assert(!kernel.is_pvh);
	ck_assert_uint_eq(kernel.entry, LOAD_AT + 0x200);
	ck_assert_uint_eq(kernel.end, LOAD_AT + 2 * MiB);
	ck_assert_mem_eq(board.memory.host + LOAD_AT, (const char *)&good_bzimage + BZIMAGE_CODE_AT,
			 sizeof(good_bzimage) - BZIMAGE_CODE_AT);
	assert_ok(load(&good_bzimage, sizeof(good_bzimage) - 15));
	assert_fails(load(&good_bzimage, sizeof(good_bzimage) - 16), "truncated");
}

#define IN(good, member) \
	&(good), sizeof(good), offsetof(typeof(good), member), sizeof((good).member)

static const struct {
	const void *good;
	size_t size, offset, len;
	uint64_t value;
	const char *error;
} damages[] = {
	{ IN(good_elf, elf.e_ident[0]), 0, "neither an ELF file nor a bzImage" },
	{ &good_elf, sizeof(good_elf), 0, 2, 0x8b1f, "it is compressed" },
	{ IN(good_elf, elf.e_ident[EI_CLASS]), ELFCLASS32, "not for x86-64" },
	{ IN(good_elf, elf.e_machine), EM_AARCH64, "for aarch64" },
	{ IN(good_elf, elf.e_type), ET_DYN, "not a kernel" },
	{ IN(good_elf, elf.e_phentsize), 0, "header is damaged" },
	{ IN(good_elf, elf.e_phnum), 65, "over 64 segments" },
	{ IN(good_elf, elf.e_phnum), 0, "outside its code" },
	{ IN(good_elf, elf.e_phoff), UINT64_MAX, "truncated" },
	{ IN(good_elf, code_segment.p_offset), UINT64_MAX - 1, "truncated" },
	{ IN(good_elf, code_segment.p_paddr), MiB - 1, "not between" },
	{ IN(good_elf, code_segment.p_paddr), UINT64_MAX - 1, "not between" },
	{ IN(good_elf, code_segment.p_paddr), RAM_SIZE - MiB + 1, "at least 65 MiB" },
	{ IN(good_elf, code_segment.p_memsz), 19, "not between" },
	{ IN(good_elf, code_segment.p_memsz), UINT64_MAX, "not between" },
	{ IN(good_elf, note_segment.p_filesz), UINT64_MAX, "truncated" },
	{ IN(good_elf, pvh_entry), LOAD_AT + 20, "outside its code" },
	{ IN(good_elf, pvh_entry), LOAD_AT - 1, "outside its code" },
	{ IN(good_bzimage, hdr.version), 0x20b, "no 64-bit entry point" },
	{ IN(good_bzimage, hdr.xloadflags), 0, "no 64-bit entry point" },
	{ IN(good_bzimage, hdr.setup_sects), 255, "truncated" },
	{ IN(good_bzimage, hdr.syssize), 32, "holds no code" },
	{ IN(good_bzimage, hdr.syssize), UINT32_MAX, "not between" },
	{ IN(good_bzimage, hdr.pref_address), UINT64_MAX - 0xff, "not between" },
	{ IN(good_bzimage, hdr.init_size), RAM_SIZE, "at least 80 MiB" },
};

START_TEST(damaged_kernel_is_refused)
{
	file_put("file", damages[_i].good, damages[_i].size);
	file_patch("file", damages[_i].offset, &damages[_i].value, damages[_i].len);
	assert_fails(load_file(load_kernel), damages[_i].error);
}

START_TEST(elf_cut_at_any_length_is_refused)
{
	assert_fails(load("", 0), "it is empty");
	for (size_t len = 1; len < sizeof(good_elf); len++)
		assert_fails(load(&good_elf, len), len < SELFMAG ? "neither" : "truncated");
}

START_TEST(initrd_goes_as_high_as_the_kernel_allows)
{
	assert_ok(load(&good_elf, sizeof(good_elf)));
	file_put("file", "initrd", 6);
	assert_ok(load_file(load_initrd));
	ck_assert_uint_eq(kernel.initrd_address, RAM_SIZE - 4096);
	ck_assert_uint_eq(kernel.initrd_size, 6);
	ck_assert_mem_eq(board.memory.host + RAM_SIZE - 4096, "initrd", 6);

	assert_ok(load(&good_bzimage, sizeof(good_bzimage)));
	ck_assert_int_eq(truncate("file", 14 * MiB), 0);
	assert_ok(load_file(load_initrd));
	ck_assert_uint_eq(kernel.initrd_address, kernel.end);
	ck_assert_int_eq(truncate("file", 14 * MiB + 1), 0);
	assert_fails(load_file(load_initrd), "don't fit between the kernel and 32 MiB");
}

#define LINKED_AT (0x80000000 + LOAD_AT)

struct movable_image {
	struct image image;
	Elf64_Shdr names, table;
	char name[16];
	uint32_t relocations[6];
};

/* Its code is an address of 64 bits, a negated one of 32, and one of 32. */
static struct movable_image movable_elf(void)
{
	struct movable_image file = {
		.image = good_elf,
		.names = { .sh_name = 1, .sh_offset = offsetof(struct movable_image, name) },
		.table = { .sh_offset = offsetof(struct movable_image, relocations),
			   .sh_size = 24 },
		.name = ".kaslr_relocs",
		.relocations = { 0, LINKED_AT, 0, LINKED_AT + 8, 0, LINKED_AT + 12 },
	};

	file.image.elf.e_shoff = offsetof(struct movable_image, names);
	file.image.elf.e_shnum = 2;
	memset(file.image.code, 0, sizeof(file.image.code));
	return file;
}

static int load_and_move(const struct movable_image *file, const char *cmdline)
{
	assert_ok(load(file, sizeof(*file)));

	scoped_fd fd = open("file", O_RDONLY);
	return kaslr_apply(&board.memory, &(struct boot_image){ .fd = fd, .size = sizeof(*file) },
			   cmdline, &kernel, &last_error);
}

START_TEST(elf_with_relocations_moves_at_random)
{
	const struct movable_image file = movable_elf();
	const uint32_t *code = (uint32_t *)(board.memory.host + LOAD_AT);
	uint32_t lowest = UINT32_MAX, highest = 0;

	for (int i = 0; i < 100; i++) {
		assert_ok(load_and_move(&file, "quiet not_nokaslr nokaslr=0"));
		ck_assert(code[0] % (2 * MiB) == 0 && code[0] + kernel.end <= GiB);
		ck_assert(code[1] == 0 && code[2] == -code[0] && code[3] == code[0]);
		ck_assert(!kernel.is_pvh && (kernel.header.loadflags & KASLR_FLAG));
		ck_assert_uint_eq(kernel.entry, LOAD_AT + 1);
		lowest = min_u64(lowest, code[0]);
		highest = max_u64(highest, code[0]);
	}
	ck_assert_uint_gt(highest - lowest, GiB / 2);
	assert_ok(load_and_move(&file, "quiet nokaslr"));
	ck_assert(kernel.is_pvh && code[0] == 0);
}

START_TEST(damaged_relocations_are_refused)
{
	static const struct {
		size_t index;
		uint32_t value;
	} changes[] = { { 1, LINKED_AT - 1 },
			{ 1, LINKED_AT + MiB - 7 },
			{ 5, LINKED_AT + MiB - 3 },
			{ 5, UINT32_MAX },
			{ 5, 0 },
			{ 0, LINKED_AT } };
	struct movable_image file;

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		file = movable_elf();
		file.relocations[changes[i].index] = changes[i].value;
		assert_fails(load_and_move(&file, ""), ".kaslr_relocs is damaged");
	}
	file.table.sh_size = 0;
	assert_fails(load_and_move(&file, ""), ".kaslr_relocs is damaged");
	file.table.sh_size = UINT64_MAX;
	assert_fails(load_and_move(&file, ""), "is over 16 MiB");
}

void loader_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, board_setup, board_teardown);
	add_table_test(tests, damaged_kernel_is_refused, damages);
	tcase_add_test(tests, elf_is_entered_at_its_pvh_note);
	tcase_add_test(tests, elf_without_a_sound_note_is_entered_in_64_bit_mode);
	tcase_add_test(tests, bzimage_is_loaded_without_its_setup_code);
	tcase_add_test(tests, elf_cut_at_any_length_is_refused);
	tcase_add_test(tests, elf_with_relocations_moves_at_random);
	tcase_add_test(tests, damaged_relocations_are_refused);
	tcase_add_test(tests, initrd_goes_as_high_as_the_kernel_allows);
}
