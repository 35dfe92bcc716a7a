#include "vmm/aarch64/loader.h"

#include <sys/mman.h>

#include "base/fd.h"
#include "tests/unit/suites.h"
#include "vmm/aarch64/layout.h"

#define RAM_SIZE (16 * MiB)

static struct guest_memory memory;
static struct loaded_kernel kernel;

static struct boot_image file_of(const void *bytes, size_t len, uint64_t size)
{
	const int fd = memfd_create("file", 0);

	assert_ok(write_all(fd, bytes, len));
	assert_ok(ftruncate(fd, (off_t)size));
	return (struct boot_image){ .fd = fd, .size = size };
}

static int load(uint64_t text_offset, uint64_t image_size)
{
	const uint64_t header[8] = { 0, text_offset, image_size, [7] = 0x644d5241 };
	const struct boot_image file = file_of(header, sizeof(header), 4 * KiB);

	guest_memory_unmap(&memory);
	memory = (struct guest_memory){ .regions = { { RAM_START, RAM_SIZE } }, .region_count = 1 };
	assert_ok(guest_memory_map(&memory, &last_error));
	return load_kernel(&memory, &file, &kernel, &last_error);
}

START_TEST(an_image_goes_where_its_header_says)
{
	assert_ok(load(MiB, MiB));
	ck_assert_uint_eq(kernel.entry, KERNEL_BASE + MiB);
	ck_assert_mem_eq(memory.host + 3 * MiB + 0x38, "ARM\x64", 4);
	assert_ok(load(UINT64_MAX, 0));
	ck_assert_uint_eq(kernel.entry, KERNEL_BASE + 0x80000);
}

START_TEST(kernel_initrd_and_device_tree_never_overlap)
{
	const struct boot_image fits = file_of("", 0, 2 * MiB),
				larger = file_of("", 0, 2 * MiB + 1);

	assert_ok(load(0, 12 * MiB));
	ck_assert_uint_eq(kernel.end, kernel.device_tree);
	assert_fails(load(0, 12 * MiB + 1), "at least 17 MiB");
	assert_fails(load(UINT64_MAX - 3, 8), "beyond 1 GiB");
	assert_fails(load(4, UINT64_MAX), "beyond 1 GiB");

	assert_ok(load(0, 10 * MiB));
	assert_ok(load_initrd(&memory, &fits, &kernel, &last_error));
	ck_assert_uint_eq(kernel.initrd_address, kernel.end);
	assert_fails(load_initrd(&memory, &larger, &kernel, &last_error), "don't fit");
}

void loader_tests(TCase *tests)
{
	tcase_add_test(tests, an_image_goes_where_its_header_says);
	tcase_add_test(tests, kernel_initrd_and_device_tree_never_overlap);
}
