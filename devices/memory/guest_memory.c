#include "devices/memory/guest_memory.h"

#include <inttypes.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <unistd.h>

/* Also the alignment of RAM, which lets KVM map the host's huge pages whole. */
#define GUARD_SIZE HUGE_PAGE_SIZE

/* Each detached range may split a mapping in three, and a process may have 65,530 by default. */
#define DETACHED_MAPPINGS_MAX 16384

struct detached_pages {
	uint64_t *bits;
	size_t mappings;
};

int guest_memory_map(struct guest_memory *memory, struct err *e)
{
	uint64_t size = 0;

	for (size_t i = 0; i < memory->region_count; i++)
		size += memory->regions[i].size;

	uint8_t *area = mmap(NULL, size + 3 * GUARD_SIZE, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (area == MAP_FAILED)
		return fail_errno(e, "map %" PRIu64 " MiB of guest RAM", size / MiB);

	memory->guarded_area = area;
	memory->host = area + -(uintptr_t)area % GUARD_SIZE + GUARD_SIZE;
	memory->size = size;
	memory->page_size = getpagesize();

	uint8_t *next = memory->host;
	for (size_t i = 0; i < memory->region_count; next += memory->regions[i++].size)
		memory->regions[i].host = next;
	if (mprotect(memory->host, size, PROT_READ | PROT_WRITE) < 0 ||
	    madvise(memory->host, size, MADV_DONTDUMP) < 0)
		return fail_errno(e, "map %" PRIu64 " MiB of guest RAM", size / MiB);
	return 0;
}

void guest_memory_unmap(struct guest_memory *memory)
{
	if (memory->guarded_area)
		munmap(memory->guarded_area, memory->size + 3 * GUARD_SIZE);
	if (memory->detached)
		free(memory->detached->bits);
	free(memory->detached);
	free(memory->dirty);
	*memory = (struct guest_memory){ 0 };
}

int guest_memory_use_huge_pages(struct guest_memory *memory, struct err *e)
{
	const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_2MB;
	/* RAM reserves no pages, so that hosts can overcommit. A trial finds an empty pool. */
	void *trial = mmap(NULL, HUGE_PAGE_SIZE, PROT_NONE, flags, -1, 0);

	if (trial == MAP_FAILED || munmap(trial, HUGE_PAGE_SIZE) < 0 ||
	    mmap(memory->host, memory->size, PROT_READ | PROT_WRITE,
		 flags | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED ||
	    madvise(memory->host, memory->size, MADV_DONTDUMP) < 0) {
		(void)fail_errno(e, "map %" PRIu64 " MiB of huge pages", memory->size / MiB);
		return advise(e, "add %" PRIu64 " to the sysctl vm.nr_hugepages",
			      memory->size / HUGE_PAGE_SIZE);
	}
	memory->page_size = HUGE_PAGE_SIZE;
	return 0;
}

void guest_memory_set_file_backed(struct guest_memory *memory)
{
	memory->detached = xzalloc(sizeof(*memory->detached));
}

/* Sets the bits of some pages, and returns whether any was clear. */
static bool add_pages(uint64_t *bits, uint64_t first, uint64_t count)
{
	bool added = false;

	for (uint64_t page = first, run; page < first + count; page += run) {
		run = min_u64(first + count - page, 64 - page % 64);

		const uint64_t mask = UINT64_MAX >> (64 - run) << page % 64;
		added |= (bits[page / 64] & mask) != mask;
		bits[page / 64] |= mask;
	}
	return added;
}

/* Dropping a private copy would bare the file under it, so put anonymous memory in its place. */
static bool detach(const struct guest_memory *memory, uint8_t *start, size_t len)
{
	struct detached_pages *detached = memory->detached;
	const size_t page = memory->page_size;

	if (!detached || detached->mappings == DETACHED_MAPPINGS_MAX)
		return false;
	detached->bits = detached->bits ?: xzalloc(ALIGN_UP(memory->size / page, 64) / 8);
	if (!add_pages(detached->bits, (start - memory->host) / page, len / page))
		return false;
	detached->mappings++;
	return mmap(start, len, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED &&
	       madvise(start, len, MADV_DONTDUMP) == 0;
}

size_t guest_release(const struct guest_memory *memory, void *span, size_t len)
{
	const size_t skipped = -(uintptr_t)span % memory->page_size;

	if (!span || len < skipped + memory->page_size)
		return 0;

	uint8_t *start = (uint8_t *)span + skipped;
	len = ALIGN_DOWN(len - skipped, memory->page_size);
	guest_mark_dirty(memory, start, len);
	return detach(memory, start, len) || madvise(start, len, MADV_DONTNEED) == 0 ? len : 0;
}
