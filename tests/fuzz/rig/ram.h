/* Guest RAM, in two regions, and a record of what the guest has put there and lent out. */
#pragma once

#include "devices/memory/guest_memory.h"
#include "tests/fuzz/rig/input.h"

#define PAGE (4 * KiB)
#define RAM_AREA_SIZE (96 * KiB) /* one for each queue */
#define RAM_SPARE RAM_AREA_SIZE	 /* the end of the low region, which no queue uses */
#define RAM_SPARE_SIZE (32 * KiB)

extern struct guest_memory ram;

/* Zeroes it. */
void ram_reset(void);
uint64_t ram_area(unsigned queue);
/* Mostly an address near the edge of an area or of a region. */
uint64_t take_address(struct input *in);

/* The guest's accesses. Outside RAM they do nothing. A write takes back what was lent. */
void ram_put(uint64_t address, const void *bytes, size_t len);
void ram_get(uint64_t address, void *to, size_t len);
/* Allows the device to write there. */
void ram_lend(uint64_t address, size_t len);

/*
 * Takes a diff snapshot: each page that the device has changed must be marked dirty. If the guest
 * @was_honest, so that the record is whole, each changed byte must also have been lent.
 */
void ram_audit(bool was_honest);
