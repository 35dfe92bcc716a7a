#include "snapshot/memory_file.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/fd.h"

#define BATCH_PAGES 4096

static bool is_zero(const uint8_t *bytes, size_t len)
{
	return bytes[0] == 0 && memcmp(bytes, bytes + 1, len - 1) == 0;
}

/* mincore() cannot tell a page that was swapped out from one that was never touched. */
static bool host_has_no_swap(void)
{
	struct sysinfo info;

	return sysinfo(&info) == 0 && info.totalswap == 0;
}

/* Writes the runs of pages that are not zero, and leaves the rest as holes. */
static int write_batch(int fd, const uint8_t *ram, uint64_t start, size_t len, size_t page,
		       bool absent_means_zero)
{
	unsigned char resident[BATCH_PAGES];
	size_t run = 0;

	if (!absent_means_zero || mincore((void *)(ram + start), len, resident) < 0)
		memset(resident, 1, sizeof(resident));
	for (size_t at = 0; at <= len; at += page) {
		if (at < len && (resident[at / page] & 1) && !is_zero(ram + start + at, page)) {
			run += page;
			continue;
		}
		if (pwrite_all(fd, ram + start + at - run, run, (off_t)(start + at - run)) < 0)
			return -1;
		run = 0;
	}
	return 0;
}

int memory_file_write(struct output *out, const uint8_t *ram, uint64_t size, bool is_anonymous,
		      struct err *e)
{
	const size_t page = getpagesize();
	bool absent_means_zero = is_anonymous && host_has_no_swap();

	if (output_reset(out, size, e) < 0)
		return -1;
	if (out->is_device)
		return pwrite_all(out->fd, ram, size, 0) < 0 ? fail_errno(e, "write") : 0;
	for (uint64_t start = 0; start < size; start += BATCH_PAGES * page) {
		size_t len = min_u64(size - start, BATCH_PAGES * page);

		if (write_batch(out->fd, ram, start, len, page, absent_means_zero) < 0)
			return fail_errno(e, "write");
	}
	return 0;
}

int memory_file_map(int fd, uint64_t file_size, uint8_t *ram, uint64_t size, struct err *e)
{
	if (output_claim_for_reading(fd, e) < 0)
		return -1;
	if (file_size < size)
		return fail_as(e, ERR_CORRUPT,
			       "too short: it has %" PRIu64
			       " bytes, and the snapshot's RAM has %" PRIu64
			       "; give the memory file that was saved with this state file",
			       file_size, size);
	if (mmap(ram, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd,
		 0) == MAP_FAILED ||
	    madvise(ram, size, MADV_DONTDUMP) < 0)
		return fail_errno(e, "map");
	return 0;
}
