#include "tests/fuzz/rig/ram.h"

#include "devices/virtio/virtio.h"
#include "tests/fuzz/rig/fuzz.h"

#define LOW_SIZE (RAM_SPARE + RAM_SPARE_SIZE)
#define HIGH_START (4 * GiB)
#define HIGH_SIZE ((VIRTIO_QUEUES_MAX - 1) * RAM_AREA_SIZE)
#define PAGES ((LOW_SIZE + HIGH_SIZE) / PAGE)

struct guest_memory ram;

/* By offset in the mapping. */
static uint8_t expected[PAGES * PAGE], is_lent[PAGES * PAGE];
static bool is_touched[PAGES];

static void map(void)
{
	guest_memory_unmap(&ram);
	ram = (struct guest_memory){ .regions = { { 0, LOW_SIZE }, { HIGH_START, HIGH_SIZE } },
				     .region_count = 2,
				     .dirty = xzalloc(PAGES / 8) };
	require_ok(guest_memory_map(&ram, &last_error));
}

/* Page faults would take most of an input's time, so the mapping is kept if it can be. */
void ram_reset(void)
{
	if (!ram.host || ram.detached)
		map();
	for (size_t page = 0; page < PAGES; page++) {
		if (!is_touched[page])
			continue;
		memset(ram.host + page * PAGE, 0, PAGE);
		memset(expected + page * PAGE, 0, PAGE);
		memset(is_lent + page * PAGE, false, PAGE);
		is_touched[page] = false;
	}
}

uint64_t ram_area(unsigned queue)
{
	return queue ? HIGH_START + (queue - 1) * RAM_AREA_SIZE : 0;
}

uint64_t take_address(struct input *in)
{
	const uint64_t edges[] = { 0,		RAM_SPARE,   LOW_SIZE,
				   ram_area(1), ram_area(2), HIGH_START + HIGH_SIZE };
	const uint8_t choice = take_u8(in);
	const uint64_t edge = edges[choice / 2 % ARRAY_SIZE(edges)], distance = take_number(in);

	return choice % 2 ? edge - distance : edge + distance;
}

/* Does not use guest_span(), which is under test. */
static bool find(uint64_t address, size_t len, size_t *offset)
{
	const bool is_high = address >= HIGH_START;

	address -= is_high ? HIGH_START : 0;
	*offset = address + (is_high ? LOW_SIZE : 0);
	if (len == 0 || !range_fits(address, len, is_high ? HIGH_SIZE : LOW_SIZE))
		return false;
	memset(&is_touched[*offset / PAGE], true, DIV_ROUND_UP(*offset % PAGE + len, PAGE));
	return true;
}

void ram_put(uint64_t address, const void *bytes, size_t len)
{
	size_t offset;

	if (!find(address, len, &offset))
		return;
	memcpy(ram.host + offset, bytes, len);
	memcpy(expected + offset, bytes, len);
	memset(is_lent + offset, false, len);
}

void ram_get(uint64_t address, void *to, size_t len)
{
	size_t offset;

	if (find(address, len, &offset))
		memcpy(to, ram.host + offset, len);
}

void ram_lend(uint64_t address, size_t len)
{
	size_t offset;

	if (find(address, len, &offset))
		memset(is_lent + offset, true, len);
}

__attribute__((no_sanitize("address", "undefined"))) static bool only_lent_bytes_differ(size_t page)
{
	bool strays = false;

	for (size_t at = page * PAGE; at < (page + 1) * PAGE; at++)
		strays |= (ram.host[at] != expected[at]) & !is_lent[at];
	return !strays;
}

void ram_audit(bool was_honest)
{
	for (size_t page = 0; page < PAGES; page++) {
		if (memcmp(ram.host + page * PAGE, expected + page * PAGE, PAGE) == 0)
			continue;
		require(ram.dirty[page / 64] & BIT(page % 64));
		require(!was_honest || only_lent_bytes_differ(page));
		memcpy(expected + page * PAGE, ram.host + page * PAGE, PAGE);
		is_touched[page] = true;
	}
	memset(ram.dirty, 0, PAGES / 8);
}
