#include "devices/guest_memory.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Also the alignment of RAM, which lets KVM map the host's huge pages whole. */
#define GUARD_SIZE (2 * MiB)

int guest_memory_map(struct guest_memory *memory, struct err *e)
{
	uint64_t size = 0;

	for (size_t i = 0; i < memory->region_count; i++)
		size += memory->regions[i].size;

	uint8_t *area = mmap(NULL, size + 3 * GUARD_SIZE, PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (area == MAP_FAILED)
		return fail_errno(e, "map %" PRIu64 " MiB of guest RAM", size / MiB);

	size_t slack = ALIGN_UP((uintptr_t)area, GUARD_SIZE) - (uintptr_t)area;
	if (slack)
		munmap(area, slack);
	munmap(area + slack + size + 2 * GUARD_SIZE, GUARD_SIZE - slack);
	memory->host = area + slack + GUARD_SIZE;
	memory->size = size;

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
	if (memory->host)
		munmap(memory->host - GUARD_SIZE, memory->size + 2 * GUARD_SIZE);
	free(memory->dirty);
	*memory = (struct guest_memory){ 0 };
}

void guest_release(const struct guest_memory *memory, void *span, size_t len)
{
	const size_t page = getpagesize(), skipped = -(uintptr_t)span % page;

	if (!span || len < skipped + page)
		return;
	madvise((char *)span + skipped, ALIGN_DOWN(len - skipped, page), MADV_DONTNEED);
	guest_mark_dirty(memory, span, len);
}
