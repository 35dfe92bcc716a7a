#include "snapshot/memory_file.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "base/fd.h"
#include "base/file.h"

#define BATCH_PAGES 4096
#define HUGE_PIECE (64 * KiB) /* lies within one huge page */

/* mincore() cannot tell a page that was swapped out from one that was never touched. */
static bool host_has_no_swap(void)
{
	struct sysinfo info;

	return sysinfo(&info) == 0 && info.totalswap == 0;
}

/* Calls every page resident unless the answer can be trusted. */
static void find_resident(const uint8_t *start, size_t len, bool is_trusted,
			  unsigned char resident[BATCH_PAGES])
{
	if (!is_trusted || mincore((void *)start, len, resident) < 0)
		memset(resident, 1, BATCH_PAGES);
}

/* Writes the runs of pages that are not zero, and leaves the rest as holes. */
static int write_batch(int fd, const uint8_t *ram, uint64_t start, size_t len, size_t page,
		       bool absent_means_zero)
{
	unsigned char resident[BATCH_PAGES];
	size_t run = 0;

	find_resident(ram + start, len, absent_means_zero, resident);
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

/* Writes every byte, and reads no huge page that is not there. */
static int write_range(int fd, const uint8_t *ram, uint64_t start, uint64_t len,
		       enum absent_page absent)
{
	if (absent != ABSENT_ZERO)
		return pwrite_all(fd, ram + start, len, (off_t)start);

	scoped_heap uint8_t *zeros = xzalloc(HUGE_PIECE);
	unsigned char resident[BATCH_PAGES];

	for (uint64_t at = start, piece; at < start + len; at += piece) {
		piece = min_u64(start + len - at, HUGE_PIECE - at % HUGE_PIECE);
		find_resident(ram + at, 1, true, resident);
		if (pwrite_all(fd, resident[0] & 1 ? ram + at : zeros, piece, (off_t)at) < 0)
			return -1;
	}
	return 0;
}

int memory_file_write(struct output *out, const uint8_t *ram, uint64_t size,
		      enum absent_page absent, struct err *e)
{
	const size_t page = getpagesize();
	const bool absent_means_zero = absent == ABSENT_ZERO ||
				       (absent == ABSENT_ZERO_OR_SWAPPED && host_has_no_swap());

	if (output_reset(out, size, e) < 0)
		return -1;
	if (out->is_device)
		return write_range(out->fd, ram, 0, size, absent) < 0 ? fail_errno(e, "write") : 0;
	for (uint64_t start = 0; start < size; start += BATCH_PAGES * page) {
		size_t len = min_u64(size - start, BATCH_PAGES * page);

		if (write_batch(out->fd, ram, start, len, page, absent_means_zero) < 0)
			return fail_errno(e, "write");
	}
	return 0;
}

uint8_t *memory_pages_in_use(const uint8_t *ram, uint64_t size, bool can_be_swapped)
{
	const uint64_t page = getpagesize(), count = size / page;
	const bool absent_means_untouched = !can_be_swapped || host_has_no_swap();
	uint8_t *pages = xzalloc(ALIGN_UP(count, 64) / 8); /* whole words, as the dirty log has */
	unsigned char resident[BATCH_PAGES];

	for (uint64_t first = 0; first < count; first += BATCH_PAGES) {
		const uint64_t batch = min_u64(count - first, BATCH_PAGES);

		find_resident(ram + first * page, batch * page, absent_means_untouched, resident);
		for (uint64_t i = 0; i < batch; i++)
			pages[(first + i) / 8] |= (resident[i] & 1) << i % 8;
	}
	return pages;
}

/* The first page from @page on whose bit is @wanted, or @count. */
static uint64_t find_page(const uint8_t *pages, uint64_t page, uint64_t count, bool wanted)
{
	while (page < count && (pages[page / 8] >> page % 8 & 1) != wanted)
		page += page % 8 == 0 && pages[page / 8] == (wanted ? 0 : UINT8_MAX) ? 8 : 1;
	return min_u64(page, count);
}

bool page_run_next(struct page_run *run, const uint8_t *pages, uint64_t ram_size)
{
	const uint64_t size = getpagesize(), count = ram_size / size;
	const uint64_t first = find_page(pages, (run->start + run->len) / size, count, true);

	*run = (struct page_run){ .start = first * size,
				  .len = (find_page(pages, first, count, false) - first) * size };
	return run->len != 0;
}

int memory_file_write_pages(struct output *out, const uint8_t *ram, uint64_t size,
			    const uint8_t *pages, enum absent_page absent, struct err *e)
{
	struct page_run run = { 0 };

	if (out->old_size != size && output_reset(out, size, e) < 0)
		return -1;
	while (page_run_next(&run, pages, size)) {
		if (write_range(out->fd, ram, run.start, run.len, absent) < 0)
			return fail_errno(e, "write");
	}
	return 0;
}

int memory_file_lock(int fd, uint64_t file_size, uint64_t size, struct err *e)
{
	if (output_lock_for_reading(fd, e) < 0)
		return -1;
	if (file_size < size)
		return fail_as(e, ERR_CORRUPT,
			       "too short: it has %" PRIu64
			       " bytes, and the snapshot's RAM has %" PRIu64
			       "; give the memory file that was saved with this state file",
			       file_size, size);
	return 0;
}

int memory_file_map_range(int fd, uint8_t *ram, uint64_t start, uint64_t len)
{
	if (mmap(ram + start, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
		 fd, (off_t)start) == MAP_FAILED)
		return -1;
	return madvise(ram + start, len, MADV_DONTDUMP);
}

int memory_file_map(int fd, uint64_t file_size, uint8_t *ram, uint64_t size, struct err *e)
{
	if (memory_file_lock(fd, file_size, size, e) < 0)
		return -1;
	return memory_file_map_range(fd, ram, 0, size) < 0 ? fail_errno(e, "map") : 0;
}
