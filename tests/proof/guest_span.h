/* The model of guest RAM, and the contracts of devices/memory/guest_span.c. */
#pragma once

#include "devices/memory/guest_memory.h"
#include "tests/proof/builtins.h"

#define PAGE 4096

/*
 * One layout of RAM, any at all: these constants are left undefined. Nothing says that RAM or the
 * dirty bitmap is valid memory, so code that dereferences either one fails the proof.
 */
/*@ axiomatic Layout {
	logic uint8_t *ram;
	logic uint64_t *bitmap;
	logic integer bitmap_words;
	logic integer regions;
	logic integer guest_page(integer r);
	logic integer host_page(integer r);
	logic integer region_size(integer r);
    }

    logic integer ram_size = bitmap_words * 64 * PAGE;
    logic integer region_address(integer r) = guest_page(r) * PAGE;
    logic integer region_offset(integer r) = host_page(r) * PAGE;

    predicate holds(integer r, integer address, integer len) = 0 <= r < regions &&
	region_address(r) <= address && address + len <= region_address(r) + region_size(r);

    predicate in_ram(uint8_t *p, integer len) = \base_addr(p) == \base_addr(ram) &&
	\exists integer r; 0 <= r < regions &&
	region_offset(r) <= p - ram && p - ram + len <= region_offset(r) + region_size(r);

    predicate aligned(uint8_t *p, integer unit) = (p - ram) % unit == 0;
*/

#ifdef OPAQUE_GUEST_MEMORY
/* For a caller that never looks inside the struct, and whose assigns clauses leave it alone. */
/*@ axiomatic Opaque { predicate describes(struct guest_memory *m) reads \nothing; } */
#else
/*@ predicate describes_region(struct guest_memory *m, integer r) = r < regions ==>
	m->regions[r].address == region_address(r) && m->regions[r].size == region_size(r) &&
	m->regions[r].host == ram + region_offset(r) &&
	0 <= region_offset(r) && region_offset(r) + region_size(r) <= ram_size;

    predicate describes(struct guest_memory *m) = \valid_read(m) &&
	m->host == ram && \base_addr(ram) != \base_addr(\null) && ram_size <= (1 << 56) &&
	m->region_count == regions && regions <= 3 &&
	describes_region(m, 0) && describes_region(m, 1) && describes_region(m, 2) &&
	(m->dirty == \null || m->dirty == bitmap); */
#endif

/*@ requires describes(memory);
    assigns \nothing;
    ensures in_bounds: \result == \null || in_ram((uint8_t *)\result, len);
    ensures exact: \result != \null ==> \exists integer r; holds(r, address, len) &&
	(uint8_t *)\result == ram + region_offset(r) + (address - region_address(r));
    ensures complete: \result == \null ==> \forall integer r; !holds(r, address, len);
    ensures aligned: \result != \null ==> ((uint8_t *)\result - ram - address) % 16 == 0;
*/
void *guest_span(const struct guest_memory *memory, uint64_t address, uint64_t len);

/*@ requires describes(memory);
    requires in_bounds: in_ram((uint8_t *)span, len);
    assigns \nothing;
*/
void guest_mark_dirty(const struct guest_memory *memory, const void *span, size_t len);

/*@ requires describes(memory);
    requires \valid_read((char *)from + (0 .. len - 1));
    assigns \nothing;
*/
bool guest_write(const struct guest_memory *memory, uint64_t address, const void *from, size_t len);

/* Trusted: the two ways in which guest_span.c writes to memory outside the model. */
/*@ requires in_bounds: in_ram((uint8_t *)to, len);
    requires \valid_read((char *)from + (0 .. len - 1));
    assigns \nothing;
*/
void *copy_to_guest(void *to, const void *from, size_t len);
#define memcpy copy_to_guest

/*@ requires in_bounds: \base_addr(word) == \base_addr(bitmap) && 0 <= word - bitmap < bitmap_words;
    assigns \nothing; */
void set_dirty_bits(uint64_t *word, uint64_t bits);
#define __atomic_or_fetch(word, bits, order) set_dirty_bits(word, bits)

/* From base/util.h, and proved with the rest. */
/*@ assigns \nothing;
    ensures exact: \result <==> offset + len <= size; */
static inline bool range_fits(uint64_t offset, uint64_t len, uint64_t size);

/*@ assigns \nothing;
    ensures \result == \min(a, b); */
static inline uint64_t min_u64(uint64_t a, uint64_t b);
