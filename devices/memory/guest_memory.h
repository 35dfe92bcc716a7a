/* Guest RAM, and the one function that turns a guest address into a pointer. */
#pragma once

#include "base/err.h"

#define GUEST_REGIONS_MAX 3
#define HUGE_PAGE_SIZE (2 * MiB)

struct guest_region {
	uint64_t address;
	uint64_t size;
	uint8_t *host;
};

/* The regions lie back to back in one host mapping, as they do in a memory file. */
struct guest_memory {
	uint8_t *host;
	uint64_t size;
	struct guest_region regions[GUEST_REGIONS_MAX];
	size_t region_count;
	uint64_t *dirty; /* a bit for each page of the mapping, or NULL if nobody asks */
	size_t page_size;
	void *guarded_area;
	struct detached_pages *detached; /* NULL unless files lie under the mapping */
};

/* Maps zeroed memory, between guard pages, for regions whose address and size are set. */
must_check int guest_memory_map(struct guest_memory *memory, struct err *e);
void guest_memory_unmap(struct guest_memory *memory);

/* Maps RAM afresh, from the host's pool of huge pages. */
must_check int guest_memory_use_huge_pages(struct guest_memory *memory, struct err *e);
/* Records that files have been mapped over RAM. */
void guest_memory_set_file_backed(struct guest_memory *memory);

/*
 * Returns NULL unless all @len bytes lie in one region. The guest can change them at any moment:
 * copy a value out once, then check it, then use the copy.
 */
must_check void *guest_span(const struct guest_memory *memory, uint64_t address, uint64_t len);

/* Whoever writes through a span says so, for the next diff snapshot. */
void guest_mark_dirty(const struct guest_memory *memory, const void *span, size_t len);

must_check bool guest_write(const struct guest_memory *memory, uint64_t address, const void *from,
			    size_t len);

/*
 * Gives the host back the whole pages within a span, which may be NULL, and returns their size.
 * They then read as zero. Only a guest that has cut a memory file into very many pieces finds the
 * file's content instead.
 */
size_t guest_release(const struct guest_memory *memory, void *span, size_t len);
