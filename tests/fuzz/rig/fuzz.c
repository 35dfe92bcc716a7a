/* libFuzzer's entry points. */
#include "tests/fuzz/rig/fuzz.h"

#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/log.h"
#include "tests/fuzz/rig/clock.h"
#include "tests/fuzz/rig/faults.h"

#define SEEDS_OPTION "--write-seeds="
#define FDS_WATCHED 64

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len);

struct err last_error;

static const char *seed_dir;
static char *scratch;

void report_finding(const char *file, int line, const char *claim)
{
	(void)fprintf(stderr, "%s:%d: this does not hold: %s\nThe last error was: %s\n", file, line,
		      claim, last_error.text);
	abort();
}

void forget_last_error(void)
{
	last_error.text[0] = '\0';
}

bool is_explained_success(int result)
{
	require(result >= 0 || last_error.text[0]);
	return result >= 0;
}

void seed(const void *bytes, size_t len)
{
	static unsigned count;
	scoped_heap char *path = xasprintf("%s/%03u", seed_dir, count++);
	FILE *file = fopen(path, "w");

	require(file && fwrite(bytes, 1, len, file) == len && fclose(file) == 0);
}

const char *scratch_dir(void)
{
	return scratch;
}

int file_holding(const void *bytes, size_t len)
{
	const int fd = memfd_create("fuzz", MFD_CLOEXEC);

	require(fd >= 0 && pwrite_all(fd, bytes, len, 0) == 0);
	return fd;
}

uint64_t file_size(int fd)
{
	return lseek(fd, 0, SEEK_END);
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *walk)
{
	return remove(path);
}

static void remove_scratch(void)
{
	nftw(scratch, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	scratch = xasprintf("%s/wick-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	require(mkdtemp(scratch) && atexit(remove_scratch) == 0);
	(void)signal(SIGPIPE, SIG_IGN); /* as in the monitor */
	log_init(-1, "fuzz");		/* lines are formatted, and then lost */
	if (*argc == 2 && strncmp((*argv)[1], SEEDS_OPTION, strlen(SEEDS_OPTION)) == 0) {
		seed_dir = (*argv)[1] + strlen(SEEDS_OPTION);
		write_seeds();
		exit(0);
	}
	return 0;
}

static unsigned count_open_fds(void)
{
	struct pollfd fds[FDS_WATCHED];
	unsigned count = 0;

	for (int fd = 0; fd < FDS_WATCHED; fd++)
		fds[fd] = (struct pollfd){ .fd = fd };
	while (poll(fds, FDS_WATCHED, 0) < 0)
		require(errno == EINTR);
	for (int fd = 0; fd < FDS_WATCHED; fd++)
		count += !(fds[fd].revents & POLLNVAL);
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	const unsigned fds_before = count_open_fds();

	clock_reset();
	faults_reset();
	fuzz_one(&(struct input){ .at = bytes, .len = len });
	require(count_open_fds() == fds_before);
	return 0;
}
