#include "devices/platform/vmclock.h"

#define MAGIC 0x4b4c4356 /* "VCLK" */
#define NO_COUNTER 0xff
#define HAS_GENERATION BIT(8)
#define NOTIFIES BIT(9)

struct vmclock {
	uint32_t magic, size;
	uint16_t version;
	uint8_t counter, time_type;
	uint32_t sequence; /* odd during an update; a reader that sees it change starts again */
	uint64_t disruptions, flags;
	uint8_t time[72];
	uint64_t generation;
};
_Static_assert(offsetof(struct vmclock, generation) == 104, "as in the ABI");

bool vmclock_install(const struct guest_memory *memory, uint64_t address)
{
	const struct vmclock clock = { .magic = MAGIC,
				       .size = VMCLOCK_SIZE,
				       .version = 1,
				       .counter = NO_COUNTER,
				       .flags = HAS_GENERATION | NOTIFIES };

	return guest_write(memory, address, &clock, sizeof(clock));
}

bool vmclock_record_restore(const struct guest_memory *memory, uint64_t address)
{
	struct vmclock *clock = guest_span(memory, address, sizeof(*clock));

	if (!clock)
		return false;
	clock->sequence += 2;
	clock->disruptions++;
	clock->generation++;
	guest_mark_dirty(memory, clock, sizeof(*clock));
	return true;
}
