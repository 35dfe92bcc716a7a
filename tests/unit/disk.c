#include <stdio.h>
#include <sys/stat.h>

#include "devices/block/disk.h"
#include "tests/unit/suites.h"

/* Not a whole bitmap word, and more than one scan or one bitmap write covers. */
#define SECTORS 5003
#define BYTES (SECTORS * SECTOR_SIZE)

#define LAYERS(...) ((char *[]){ __VA_ARGS__, NULL })

static struct disk disk = { .base_fd = -1 }, other = { .base_fd = -1 };
static uint8_t model[BYTES], scratch[BYTES];

static int reopen(struct disk *d, bool read_only, char **layers)
{
	struct drive_config config = { .path_on_host = "base",
				       .is_read_only = read_only,
				       .layers.items = layers };

	while (layers[config.layers.count])
		config.layers.count++;
	disk_close(d);
	return disk_open(d, &config, NULL, &last_error);
}

static void transfer(bool writes, uint8_t *bytes, uint64_t sector, uint64_t count)
{
	const size_t len = count * SECTOR_SIZE, cut = 1 + random_below(len - 1);
	struct iovec iov[] = { { bytes, cut }, { bytes + cut, len - cut } };
	struct disk_job job = { .data = { .iov = iov, .count = 2, .len = len },
				.sector = sector,
				.writes = writes };

	ck_assert_int_eq(disk_run_job(&disk, &job), 0);
}

static void write_range(uint64_t sector, uint64_t count)
{
	for (uint64_t i = sector; i < sector + count; i++) {
		memset(model + i * SECTOR_SIZE, (int)random_below(256), SECTOR_SIZE);
		random_fill(model + i * SECTOR_SIZE, 8);
	}
	transfer(true, model + sector * SECTOR_SIZE, sector, count);
}

static void check_range(uint64_t sector, uint64_t count)
{
	transfer(false, scratch, sector, count);
	ck_assert_msg(memcmp(scratch, model + sector * SECTOR_SIZE, count * SECTOR_SIZE) == 0,
		      "%ju sectors at %ju differ", (uintmax_t)count, (uintmax_t)sector);
}

static void setup(void)
{
	for (size_t i = 0; i < SECTORS; i++)
		random_fill(model + i * SECTOR_SIZE, 8);
	file_put("base", model, BYTES);
	for (char **name = LAYERS("a", "b", "c", "d"); *name; name++)
		file_put(*name, "", 0);
}

static void teardown(void)
{
	disk_close(&disk);
	disk_close(&other);
}

static void stack_two_layers(void)
{
	assert_ok(reopen(&disk, false, LAYERS("a")));
	write_range(0, 2);
	assert_ok(reopen(&disk, false, LAYERS("a", "b")));
	write_range(1, 2);
	disk_close(&disk);
}

START_TEST(layers_behave_like_an_array)
{
	char *names[] = { "a", "b", "c", "d" }, *chain[5] = { NULL };
	scoped_buffer base = file_get("base");

	for (size_t top = 0; top < ARRAY_SIZE(names); top++) {
		chain[top] = names[top];
		for (int step = 0; step < 300; step++) {
			const uint64_t sector = random_below(SECTORS);
			const uint64_t count =
				1 + random_below(min_u64(SECTORS - sector, step % 7 ? 4 : 200));

			if (step % 60 == 0)
				assert_ok(reopen(&disk, false, chain));
			(random_below(2) ? write_range : check_range)(sector, count);
		}
		write_range(SECTORS - 1, 1);
		check_range(0, SECTORS);
	}
	write_range(63, 4500);
	assert_ok(reopen(&disk, true, chain));
	check_range(0, SECTORS);
	assert_file_holds("base", base.bytes, base.len);
}

START_TEST(write_leaves_lower_layers_alone)
{
	stack_two_layers();
	scoped_buffer lower = file_get("a");

	assert_ok(reopen(&disk, false, LAYERS("a", "b")));
	write_range(0, 70);
	assert_file_holds("a", lower.bytes, lower.len);
}

START_TEST(wrong_order_is_refused)
{
	stack_two_layers();
	assert_fails(reopen(&disk, false, LAYERS("b", "a")), "layer b: it was not made on");
	assert_fails(reopen(&disk, false, LAYERS("b")), "layer b: it was not made on");
	assert_fails(reopen(&disk, true, LAYERS("a", "a")), "layer a: it was not made on");
	assert_fails(reopen(&disk, false, LAYERS("c", "b")), "layer c: not a Wick disk layer");
}

START_TEST(base_of_another_size_is_refused)
{
	stack_two_layers();
	ck_assert_int_eq(truncate("base", BYTES - SECTOR_SIZE), 0);
	assert_fails(reopen(&disk, false, LAYERS("a")), "5003 sectors, and this one has 5002");
}

START_TEST(base_with_other_content_is_refused_and_a_copy_is_not)
{
	const struct timespec long_ago[] = { { 1 }, { 1 } };
	const uint8_t other_byte = ~model[BYTES - 1];

	memset(model + 512 * KiB, 0, 256 * KiB);
	file_put("base", model, BYTES);
	ck_assert_int_eq(utimensat(AT_FDCWD, "base", long_ago, 0), 0);
	scoped_buffer original = file_get("base");
	stack_two_layers();

	file_patch("base", BYTES - 1, &other_byte, 1);
	assert_fails(reopen(&disk, false, LAYERS("a", "b")), "layer a: it was made on a base with");

	file_put("copy", original.bytes, original.len);
	ck_assert_int_eq(rename("copy", "base"), 0);
	scoped_fd base = open("base", O_WRONLY);
	ck_assert_int_eq(fd_punch_hole(base, 516 * KiB, 200 * KiB), 0);
	assert_ok(reopen(&disk, false, LAYERS("a", "b")));
	check_range(0, SECTORS);
}

START_TEST(durable_layer_shows_new_sectors_only_once_they_are_synced)
{
	char *layers[] = { "a" };
	const struct drive_config config = { .path_on_host = "base",
					     .cache_type = CACHE_WRITEBACK,
					     .layers = { .items = layers, .count = 1 } };

	assert_ok(disk_open(&disk, &config, NULL, &last_error));
	write_range(0, 3);
	check_range(0, 8);
	scoped_buffer before = file_get("a");
	ck_assert_uint_eq(before.bytes[64 * KiB], 0);

	ck_assert_int_eq(disk_flush(&disk), 0);
	scoped_buffer after = file_get("a");
	ck_assert_uint_eq(after.bytes[64 * KiB], 7);

	write_range(4000, 900);
	assert_ok(reopen(&disk, true, LAYERS("a")));
	check_range(0, SECTORS);
}

START_TEST(damaged_layer_is_refused)
{
	struct stat st;

	stack_two_layers();
	ck_assert_int_eq(stat("b", &st), 0);
	const off_t sizes[] = { st.st_size - 1, 64 * KiB + 1, 4096, 56 };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		ck_assert_int_eq(truncate("b", sizes[i]), 0);
		assert_fails(reopen(&disk, false, LAYERS("a", "b")), "layer b: truncated");
		ck_assert_int_eq(last_error.code, ERR_CORRUPT);
	}
	file_patch("a", 8, "\2", 1);
	assert_fails(reopen(&disk, false, LAYERS("a")), "format version 2");
	ck_assert_int_eq(last_error.code, ERR_INCOMPATIBLE);
	file_put("c", "notes", 5);
	assert_fails(reopen(&disk, false, LAYERS("c")), "not a Wick disk layer");
	assert_file_holds("c", "notes", 5);
}

START_TEST(rewritten_lower_layer_is_refused)
{
	stack_two_layers();
	assert_ok(reopen(&disk, false, LAYERS("a")));
	assert_ok(reopen(&disk, false, LAYERS("a", "b"))); /* opening alone changes nothing */
	assert_ok(reopen(&disk, false, LAYERS("a")));
	write_range(9, 1);
	assert_fails(reopen(&disk, false, LAYERS("a", "b")), "has been written since");
}

START_TEST(locks_allow_readers_and_one_writer)
{
	stack_two_layers();
	assert_ok(reopen(&disk, false, LAYERS("a", "b")));
	assert_ok(reopen(&other, false, LAYERS("a", "c")));
	assert_fails(reopen(&other, false, LAYERS("a", "b")), "lock b: another drive");
	assert_fails(reopen(&other, false, LAYERS("a", "b", "d")), "lock b: another drive");
	assert_fails(reopen(&other, false, LAYERS("a")), "lock a: another drive");
	assert_fails(reopen(&other, false, LAYERS(NULL)), "lock base: another drive");
	disk_set_locked(&disk, false);
	assert_ok(reopen(&other, false, LAYERS("a", "b")));
}

START_TEST(base_that_looks_like_a_layer_stays_raw)
{
	stack_two_layers();
	scoped_buffer layer = file_get("a");

	memcpy(model, layer.bytes, BYTES);
	file_put("base", model, BYTES);
	assert_ok(reopen(&disk, false, LAYERS(NULL)));
	check_range(0, SECTORS);
}

void disk_tests(TCase *tests)
{
	tcase_add_checked_fixture(tests, setup, teardown);
	tcase_add_test(tests, layers_behave_like_an_array);
	tcase_add_test(tests, write_leaves_lower_layers_alone);
	tcase_add_test(tests, wrong_order_is_refused);
	tcase_add_test(tests, base_of_another_size_is_refused);
	tcase_add_test(tests, base_with_other_content_is_refused_and_a_copy_is_not);
	tcase_add_test(tests, durable_layer_shows_new_sectors_only_once_they_are_synced);
	tcase_add_test(tests, damaged_layer_is_refused);
	tcase_add_test(tests, rewritten_lower_layer_is_refused);
	tcase_add_test(tests, locks_allow_readers_and_one_writer);
	tcase_add_test(tests, base_that_looks_like_a_layer_stays_raw);
}
