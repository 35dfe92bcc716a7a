/*
 * Does random things to a new file and to a model of it in memory, and fails where they differ.
 * At the end it writes the model to its standard output. A seed always gives the same steps.
 *
 *	random-io FILE SEED STEPS
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"

#define FILE_MAX (512 * KiB)
#define DIRECT_UNIT (4 * KiB)
#define STEPS_SHOWN 16

struct range {
	size_t start, len;
};

static const char *path;
static int fd;
static uint64_t random_state;
static uint8_t model[FILE_MAX]; /* all zeros beyond model_size */
static size_t model_size;
static _Alignas(DIRECT_UNIT) uint8_t scratch[FILE_MAX];
static char history[STEPS_SHOWN][96];
static size_t step;

static _Noreturn void give_up(const char *reason)
{
	for (size_t i = step < STEPS_SHOWN ? 0 : step - STEPS_SHOWN + 1; i <= step; i++)
		warnx("step %zu: %s", i, history[i % STEPS_SHOWN]);
	errx(1, "%s", reason);
}

static long must(long result)
{
	if (result < 0)
		give_up(strerror(errno));
	return result;
}

/* A 64-bit linear congruential generator, whose upper half is random enough. */
static size_t below(size_t limit)
{
	random_state = random_state * UINT64_C(6364136223846793005) + 1;
	return (random_state >> 32) % limit;
}

/* Short ranges and those at the edges of pages find the most faults, so they come often. */
static struct range choose_range(void)
{
	struct range range = { .start = below(FILE_MAX) };

	if (below(4) == 0)
		range.start = min_u64(model_size, FILE_MAX - 1) - below(2) * (model_size > 0);
	if (below(4) == 0)
		range.start = ALIGN_DOWN(range.start, DIRECT_UNIT);
	range.len = 1 + below(BIT(below(19)));
	if (below(4) == 0)
		range.len = ALIGN_UP(range.start + range.len, DIRECT_UNIT) - range.start;
	range.len = min_u64(range.len, FILE_MAX - range.start);
	return range;
}

/* The result is empty only if the file is. */
static struct range within_file(struct range range)
{
	range.start = model_size ? range.start % model_size : 0;
	range.len = min_u64(range.len, model_size - range.start);
	return range;
}

static struct range aligned(struct range range)
{
	const size_t start = ALIGN_DOWN(range.start, DIRECT_UNIT);

	return (struct range){ .start = start,
			       .len = ALIGN_UP(range.start + range.len, DIRECT_UNIT) - start };
}

static void grow_model(struct range range)
{
	model_size = max_u64(model_size, range.start + range.len);
}

/* Returns the new bytes, none of which is zero, so that a hole is never mistaken for them. */
static const uint8_t *change_model(struct range range)
{
	const size_t first = below(251), stride = 1 + below(250);

	for (size_t i = 0; i < range.len; i++)
		model[range.start + i] = 1 + (first + i * stride) % 251;
	grow_model(range);
	return model + range.start;
}

static void compare(const uint8_t *bytes, struct range range)
{
	if (memcmp(bytes, model + range.start, range.len) == 0)
		return;

	size_t at = range.start;
	while (bytes[at - range.start] == model[at])
		at++;
	give_up(xasprintf("byte %zu is %u, not %u", at, bytes[at - range.start], model[at]));
}

static void expect_count(const char *what, long actual, size_t wanted)
{
	if ((size_t)must(actual) != wanted)
		give_up(xasprintf("%s is %ld, not %zu", what, actual, wanted));
}

static void read_from(int from, struct range range)
{
	const size_t asked = range.len;

	range.len = range.start < model_size ? min_u64(asked, model_size - range.start) : 0;
	expect_count("the count read", pread(from, scratch, asked, range.start), range.len);
	compare(scratch, range);
}

static void write_to(int to, struct range range)
{
	memcpy(scratch, change_model(range), range.len);
	expect_count("the count written", pwrite(to, scratch, range.len, range.start), range.len);
}

static void do_read(struct range range)
{
	read_from(fd, range);
}

static void do_write(struct range range)
{
	write_to(fd, range);
}

static void do_read_apart(struct range range)
{
	scoped_fd reader = must(open(path, O_RDONLY));

	read_from(reader, within_file(range));
}

static void do_write_apart(struct range range)
{
	scoped_fd writer = must(open(path, O_WRONLY));

	write_to(writer, range);
}

static void do_direct_read(struct range range)
{
	scoped_fd direct = must(open(path, O_RDONLY | O_DIRECT));

	read_from(direct, aligned(within_file(range)));
}

static void do_direct_write(struct range range)
{
	scoped_fd direct = must(open(path, O_WRONLY | O_DIRECT));

	write_to(direct, aligned(range));
}

static void do_append(struct range range)
{
	scoped_fd appender = must(open(path, O_WRONLY | O_APPEND));
	const struct range end = { .start = model_size,
				   .len = min_u64(range.len, FILE_MAX - model_size) };

	expect_count("the count appended", write(appender, change_model(end), end.len), end.len);
}

static void do_truncate(struct range range)
{
	must(below(2) ? ftruncate(fd, range.start) : truncate(path, range.start));
	memset(model + range.start, 0, FILE_MAX - range.start);
	model_size = range.start;
}

static uint8_t *map_file(void)
{
	uint8_t *bytes = mmap(NULL, FILE_MAX, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	must(bytes == MAP_FAILED ? -1 : 0);
	return bytes;
}

/* The rest of the last page must read as zeros too. */
static void do_mapped_read(struct range range)
{
	uint8_t *bytes = map_file();

	range = aligned(within_file(range));
	compare(bytes + range.start, range);
	must(munmap(bytes, FILE_MAX));
}

static void do_mapped_write(struct range range)
{
	uint8_t *bytes = map_file();

	range = within_file(range);
	memcpy(bytes + range.start, change_model(range), range.len);
	if (below(2))
		must(msync(bytes, FILE_MAX, MS_SYNC));
	must(munmap(bytes, FILE_MAX));
}

static void do_allocate(struct range range)
{
	const bool keeps_size = below(2);

	must(fallocate(fd, keeps_size ? FALLOC_FL_KEEP_SIZE : 0, range.start, range.len));
	if (!keeps_size)
		grow_model(range);
}

static void do_punch(struct range range)
{
	must(fd_punch_hole(fd, range.start, range.len));
	memset(model + range.start, 0, range.len);
}

/* The two ranges may not overlap. */
static void do_copy(struct range to)
{
	const struct range from = within_file(choose_range());
	off_t in = from.start, out = to.start;

	to.len = min_u64(min_u64(from.len, FILE_MAX - to.start), labs(in - out));
	if (!to.len)
		return;
	for (size_t left = to.len, copied; left; left -= copied) {
		copied = must(copy_file_range(fd, &in, fd, &out, left, 0));
		if (!copied)
			give_up("a copy ended early");
	}
	memcpy(model + to.start, model + from.start, to.len);
	grow_model(to);
}

static void do_sync(struct range range)
{
	must(below(2) ? fsync(fd) : fdatasync(fd));
}

static void do_reopen(struct range range)
{
	must(close(fd));
	fd = must(open(path, O_RDWR));
}

static void do_drop_pages(struct range range)
{
	errno = posix_fadvise(fd, range.start, 0, POSIX_FADV_DONTNEED);
	must(-errno);
}

/* With the file closed and clean, the guest forgets its name and inode too. */
static void do_drop_caches(struct range range)
{
	scoped_fd control = must(open("/proc/sys/vm/drop_caches", O_WRONLY));

	must(fsync(fd));
	must(close(fd));
	must(write(control, "3", 1));
	fd = must(open(path, O_RDWR));
}

static const struct operation {
	const char *name;
	void (*run)(struct range range);
	unsigned weight;
} operations[] = {
	{ "read", do_read, 14 },
	{ "write", do_write, 14 },
	{ "read through another descriptor", do_read_apart, 5 },
	{ "write through another descriptor", do_write_apart, 5 },
	{ "direct read", do_direct_read, 5 },
	{ "direct write", do_direct_write, 5 },
	{ "append", do_append, 5 },
	{ "truncate", do_truncate, 7 },
	{ "mapped read", do_mapped_read, 8 },
	{ "mapped write", do_mapped_write, 10 },
	{ "allocate", do_allocate, 3 },
	{ "punch a hole", do_punch, 4 },
	{ "copy", do_copy, 5 },
	{ "sync", do_sync, 2 },
	{ "reopen", do_reopen, 3 },
	{ "drop pages", do_drop_pages, 4 },
	{ "drop caches", do_drop_caches, 1 },
};

static const struct operation *choose_operation(void)
{
	const struct operation *operation = operations;
	size_t total = 0;

	for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
		total += operations[i].weight;
	for (size_t left = below(total); left >= operation->weight; operation++)
		left -= operation->weight;
	return operation;
}

static void take_step(const struct operation *operation, struct range range)
{
	struct stat st;

	(void)snprintf(history[step % STEPS_SHOWN], sizeof(history[0]), "%s, %zu at %zu, size %zu",
		       operation->name, range.len, range.start, model_size);
	operation->run(range);
	/* Not always, since asking refreshes the guest's attributes and could hide stale ones. */
	if (below(4) == 0) {
		must(fstat(fd, &st));
		expect_count("the size", st.st_size, model_size);
	}
	step++;
}

int main(int argc, char **argv)
{
	const struct range all = { .len = FILE_MAX };

	if (argc != 4)
		errx(2, "give a file, a seed and a number of steps");
	path = argv[1];
	/* Small states follow each other closely, and would soon give the same steps. */
	random_state = strtoull(argv[2], NULL, 10) * UINT64_C(0x9e3779b97f4a7c15);
	fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0644);
	if (fd < 0)
		err(1, "create %s", path);
	for (const size_t steps = strtoul(argv[3], NULL, 10); step < steps;) {
		const struct operation *operation = choose_operation();

		take_step(operation, choose_range());
	}
	take_step(&(struct operation){ .name = "last drop", .run = do_drop_caches }, all);
	take_step(&(struct operation){ .name = "last read", .run = do_read }, all);
	return write_all(STDOUT_FILENO, model, model_size) < 0;
}
