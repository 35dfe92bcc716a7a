#include "devices/memory/guest_memory.h"
#include "tests/unit/suites.h"

static struct guest_memory memory;

static void setup(void)
{
	/* The regions touch on the host, and the last two in the guest as well. */
	memory = (struct guest_memory){
		.regions = { { MiB, MiB }, { 4 * GiB, 2 * MiB }, { 4 * GiB + 2 * MiB, MiB } },
		.region_count = 3,
	};
	assert_ok(guest_memory_map(&memory, &last_error));
}

static void teardown(void)
{
	guest_memory_unmap(&memory);
}

START_TEST(span_stops_at_each_edge)
{
	static const uint64_t host_offsets[] = { 0, MiB, 3 * MiB };
	const uint64_t start = memory.regions[_i].address, size = memory.regions[_i].size;
	uint8_t *host = memory.host + host_offsets[_i];

	ck_assert_ptr_eq(guest_span(&memory, start, size), host);
	ck_assert_ptr_eq(guest_span(&memory, start, 1), host);
	ck_assert_ptr_eq(guest_span(&memory, start + size - 1, 1), host + size - 1);
	ck_assert_ptr_null(guest_span(&memory, start, size + 1));
	ck_assert_ptr_null(guest_span(&memory, start + 1, size));
	ck_assert_ptr_null(guest_span(&memory, start - 1, 2));
	ck_assert_ptr_null(guest_span(&memory, start + size - 1, 2));
}

START_TEST(span_refuses_holes_and_wrapping)
{
	static const uint64_t ranges[][2] = {
		{ 0, 1 },
		{ MiB - 1, 1 },
		{ 2 * MiB, 1 },
		{ 4 * GiB - 1, 1 },
		{ 4 * GiB + 3 * MiB, 1 },
		{ MiB, 4 * GiB },
		{ MiB + 1, UINT64_MAX },
		{ MiB + 8, -MiB },
		{ UINT64_MAX, 1 },
		{ UINT64_MAX, MiB + 2 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		ck_assert_msg(!guest_span(&memory, ranges[i][0], ranges[i][1]), "range %zu", i);
}

START_TEST(write_is_all_or_nothing)
{
	ck_assert(!guest_write(&memory, 2 * MiB - 2, "abc", 3));
	ck_assert_mem_eq(memory.host + MiB - 2, "\0\0\0", 3);
	ck_assert(guest_write(&memory, 2 * MiB - 2, "ab", 2));
	ck_assert_mem_eq(memory.host + MiB - 2, "ab\0", 3);
}

void guest_memory_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	add_table_test(tests, span_stops_at_each_edge, memory.regions);
	tcase_add_test(tests, span_refuses_holes_and_wrapping);
	tcase_add_test(tests, write_is_all_or_nothing);
}
