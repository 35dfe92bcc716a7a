#include "vmm/vmgenid.h"

#include <sys/random.h>

#include "devices/platform/vmclock.h"
#include "vmm/arch.h"

static int draw_generation_id(const struct guest_memory *memory, struct err *e)
{
	uint8_t id[VMGENID_SIZE];

	if (getrandom(id, sizeof(id), 0) < 0 ||
	    !guest_write(memory, arch_vmgenid_address, id, sizeof(id)))
		return fail_errno(e, "give the guest a generation id");
	return 0;
}

int vmgenid_install(const struct guest_memory *memory, struct err *e)
{
	if (!vmclock_install(memory, arch_vmclock_address))
		return fail(e, "install VMClock: its page is not in RAM");
	return draw_generation_id(memory, e);
}

int vmgenid_renew(const struct guest_memory *memory, struct err *e)
{
	if (!vmclock_record_restore(memory, arch_vmclock_address))
		return fail(e, "tell the guest of the restore: its VMClock page is not in RAM");
	return draw_generation_id(memory, e);
}
