/* The only way from a guest's address to the host's memory. Proved: see docs/proof.md. */
#include <string.h>
#include <unistd.h>

#include "devices/memory/guest_memory.h"

void *guest_span(const struct guest_memory *memory, uint64_t address, uint64_t len)
{
	/*@ loop invariant missed: \forall integer r; 0 <= r < i ==> !holds(r, address, len);
	    loop assigns i;
	    loop variant memory->region_count - i; */
	for (size_t i = 0; i < memory->region_count; i++) {
		const struct guest_region *region = &memory->regions[i];

		if (address >= region->address &&
		    range_fits(address - region->address, len, region->size))
			return region->host + (address - region->address);
	}
	return NULL;
}

void guest_mark_dirty(const struct guest_memory *memory, const void *span, size_t len)
{
	if (!memory->dirty || len == 0)
		return;

	const uint64_t size = getpagesize(), offset = (const uint8_t *)span - memory->host;
	const uint64_t end = DIV_ROUND_UP(offset + len, size);

	/*@ loop assigns page, bits;
	    loop variant end - page; */
	for (uint64_t page = offset / size, bits; page < end; page += bits) {
		bits = min_u64(end - page, 64 - page % 64);
		__atomic_or_fetch(&memory->dirty[page / 64], UINT64_MAX >> (64 - bits) << page % 64,
				  __ATOMIC_RELAXED);
	}
}

bool guest_write(const struct guest_memory *memory, uint64_t address, const void *from, size_t len)
{
	void *to = guest_span(memory, address, len);

	if (!to)
		return false;
	memcpy(to, from, len);
	guest_mark_dirty(memory, to, len);
	return true;
}
