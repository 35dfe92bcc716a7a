/* The files that a guest is made from: kernels, initrds and disk layers. */
#include <elf.h>

#include "devices/block/disk.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/mutator.h"
#include "vmm/x86_64/kaslr.h"
#include "vmm/x86_64/layout.h"
#include "vmm/x86_64/loader.h"

#define PAGE (4 * KiB)
#define RAM_SIZE (KERNEL_MIN_ADDRESS + 64 * PAGE)
#define LOAD_AT (KERNEL_MIN_ADDRESS + PAGE)
#define LINKED_AT (0x80000000 + LOAD_AT)

/* As in docs/formats.md. */
#define LAYER_HEADER_SIZE 56
#define LAYER_BITMAP_AT (64 * KiB)
#define LAYER_DATA_AT (128 * KiB)
#define SECTORS 136
#define LAYER_SIZE (LAYER_DATA_AT + SECTORS * SECTOR_SIZE)

enum { KERNEL, LAYER };

static uint64_t dirty[DIV_ROUND_UP(RAM_SIZE / PAGE, 64)];
static struct guest_memory ram = { .regions = { { 0, RAM_SIZE } }, .region_count = 1 };

/* Whatever was written is marked for the next diff, and lies above the firmware. */
static void audit_and_clear_ram(void)
{
	static const uint8_t zeros[RAM_SIZE];

	for (uint64_t page = 0; page < RAM_SIZE / PAGE; page++) {
		if (!(dirty[page / 64] & BIT(page % 64)))
			continue;
		require(page * PAGE >= KERNEL_MIN_ADDRESS);
		memset(ram.host + page * PAGE, 0, PAGE);
	}
	require(memcmp(ram.host, zeros, RAM_SIZE) == 0);
	memset(dirty, 0, sizeof(dirty));
}

static void load_initrd_of(uint64_t size, struct loaded_kernel *kernel)
{
	scoped_fd fd = file_holding("initrd", 6);

	require_ok(ftruncate(fd, (off_t)size));
	if (!accepted(load_initrd(&ram, &(struct boot_image){ fd, size }, kernel, &last_error)))
		return;
	require(kernel->initrd_size == size && kernel->initrd_address % PAGE == 0);
	require(kernel->initrd_address >= kernel->end);
	require(range_fits(kernel->initrd_address, size,
			   min_u64(RAM_SIZE, kernel->header.initrd_addr_max + UINT64_C(1))));
	require(memcmp(ram.host + kernel->initrd_address, "initrd", min_u64(size, 6)) == 0);
}

static void fuzz_kernel(struct input *in)
{
	const uint64_t initrd_size = take_number(in) % BIT(40);
	scoped_fd fd = file_holding(in->at, in->len);
	struct loaded_kernel kernel;

	if (!ram.host)
		require_ok(guest_memory_map(&ram, &last_error));
	ram.dirty = dirty;
	if (accepted(
		    load_kernel(&ram, &(struct boot_image){ fd, in->len }, &kernel, &last_error))) {
		require(kernel.entry >= KERNEL_MIN_ADDRESS && kernel.entry < kernel.end);
		require(kernel.end <= RAM_SIZE);
		(void)accepted(kaslr_apply(&ram, &(struct boot_image){ fd, in->len }, "", &kernel,
					   &last_error));
		load_initrd_of(initrd_size, &kernel);
	}
	audit_and_clear_ram();
}

static int transfer(struct disk *disk, void *bytes, uint64_t sector, uint64_t count, bool writes)
{
	struct iovec iov = { bytes, count * SECTOR_SIZE };

	return disk_run_job(disk, &(struct disk_job){
					  .data = { .iov = &iov, .count = 1, .len = iov.iov_len },
					  .sector = sector,
					  .writes = writes });
}

/* The base is full of ones, and the layer of zeros. */
static void use_layer(struct disk *disk, const uint8_t *bitmap, uint8_t written)
{
	static uint8_t sectors[SECTORS][SECTOR_SIZE];

	memset(sectors[0], 2, SECTOR_SIZE);
	const bool wrote = transfer(disk, sectors[0], written, 1, true) == 0;
	require(wrote == (!disk->read_only && written < SECTORS));
	require_ok(transfer(disk, sectors, 0, SECTORS, false));
	for (unsigned i = 0; i < SECTORS; i++)
		require(sectors[i][0] ==
			(wrote && i == written ? 2 : !(bitmap[i / 8] & BIT(i % 8))));
}

static int open_on_base(struct disk *disk, int layer_fd, bool is_read_only)
{
	static uint8_t ones[SECTORS * SECTOR_SIZE];
	scoped_fd base_fd = file_holding(memset(ones, 1, sizeof(ones)), sizeof(ones));
	const struct drive_config config = { .path_on_host = "fd:0",
					     .layers = { .items = (char *[]){ "fd:1" },
							 .count = 1 },
					     .is_read_only = is_read_only };

	return disk_open(disk, &config,
			 &(struct passed_fds){ .fds = { base_fd, layer_fd }, .count = 2 },
			 &last_error);
}

static void fuzz_layer(struct input *in)
{
	const bool is_read_only = take_u8(in) % 2;
	const uint8_t written = take_u8(in);
	const uint64_t missing = min_u64(take_number(in), LAYER_SIZE);
	const struct input header = take_bytes(in, LAYER_HEADER_SIZE);
	scoped_fd fd = file_holding(header.at, header.len);
	uint8_t bitmap[32];
	struct disk disk;

	take_into(in, bitmap, sizeof(bitmap));
	require_ok(pwrite_all(fd, bitmap, sizeof(bitmap), LAYER_BITMAP_AT));
	require_ok(ftruncate(fd, (off_t)(LAYER_SIZE - missing)));
	if (missing == LAYER_SIZE) /* an empty file is formatted */
		memset(bitmap, 0, sizeof(bitmap));
	if (accepted(open_on_base(&disk, fd, is_read_only))) {
		use_layer(&disk, bitmap, written);
		require(file_size(fd) == LAYER_SIZE);
	} else {
		require(file_size(fd) == LAYER_SIZE - missing);
	}
	disk_close(&disk);
}

void fuzz_one(struct input *in)
{
	(take_u8(in) % 2 == KERNEL ? fuzz_kernel : fuzz_layer)(in);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t len_max, unsigned dice)
{
	return mutate_part(bytes, len, len_max, dice);
}

static void seed_kernel(const void *file, size_t len)
{
	scoped_buffer input = { 0 };

	buffer_append(&input, (uint8_t[]){ KERNEL, NUMBER(5000) }, 4);
	buffer_append(&input, file, len);
	seed(input.bytes, input.len);
}

static void seed_elf(const char owner[4], uint32_t note_type)
{
	struct image {
		Elf64_Ehdr elf;
		Elf64_Phdr code_segment, note_segment;
		Elf64_Nhdr note;
		char owner[4];
		uint32_t pvh_entry;
		char code[20];
		Elf64_Shdr names, table;
		char name[16];
		uint32_t relocations[6];
	} image = {
		.elf = { .e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB },
			 .e_type = ET_EXEC,
			 .e_machine = EM_X86_64,
			 .e_entry = LOAD_AT,
			 .e_phoff = offsetof(struct image, code_segment),
			 .e_phentsize = sizeof(Elf64_Phdr),
			 .e_phnum = 2,
			 .e_shoff = offsetof(struct image, names),
			 .e_shnum = 2 },
		.code_segment = { PT_LOAD, 0, offsetof(struct image, code), 0, LOAD_AT, 20, PAGE },
		.note_segment = { PT_NOTE, 0, offsetof(struct image, note), .p_filesz = 20 },
		.note = { 4, 4, note_type },
		.pvh_entry = LOAD_AT + 2,
		.code = "the kernel's code..",
		.names = { .sh_name = 1, .sh_offset = offsetof(struct image, name) },
		.table = { .sh_offset = offsetof(struct image, relocations), .sh_size = 24 },
		.name = ".kaslr_relocs",
		.relocations = { 0, LINKED_AT, 0, LINKED_AT + 8, 0, LINKED_AT + 12 },
	};

	memcpy(image.owner, owner, sizeof(image.owner));
	seed_kernel(&image, sizeof(image));
}

static void seed_layer(void)
{
	uint8_t input[4 + LAYER_HEADER_SIZE + 2] = { LAYER, false, 70, 0 };
	scoped_fd fd = file_holding("", 0);
	struct disk disk;

	require_ok(open_on_base(&disk, fd, false));
	disk_close(&disk);
	require_ok(pread_all(fd, input + 4, LAYER_HEADER_SIZE, 0));
	input[sizeof(input) - 1] = 0x3c;
	seed(input, sizeof(input));
}

void write_seeds(void)
{
	const struct boot_params bzimage = { .hdr = { .setup_sects = 1,
						      .syssize = 40,
						      .header = 0x53726448,
						      .version = 0x20c,
						      .xloadflags = XLF_KERNEL_64,
						      .pref_address = LOAD_AT,
						      .init_size = 8 * PAGE,
						      .initrd_addr_max = RAM_SIZE - PAGE - 1 } };

	seed_elf("Xen", 18);
	seed_elf("GNU", NT_GNU_BUILD_ID);
	seed_kernel(&bzimage, 2 * 512 + 40 * 16);
	seed_layer();
}
