#include "vmm/aarch64/register_check.h"

#include <inttypes.h>

#include "base/util.h"

#define FIELD_AT(shift) (UINT64_C(0xf) << (shift))
#define ID_DFR0 SYSTEM_REGISTER(0, 0, 1, 2)
#define ID_MMFR4 SYSTEM_REGISTER(0, 0, 2, 6)
#define FIRST_FEATURE_ID SYSTEM_REGISTER(0, 0, 1, 0)
#define ID_AA64DFR0 SYSTEM_REGISTER(0, 0, 5, 0)
#define ID_AA64MMFR2 SYSTEM_REGISTER(0, 0, 7, 2)

/* Older kernels showed these, though their guests could use none of them. Later ones hide them. */
static const struct {
	uint64_t id, fields;
} unusable[] = {
	{ ID_DFR0, FIELD_AT(24) /* PerfMon */ },
	{ ID_MMFR4, FIELD_AT(24) /* CCIDX */ },
	{ ID_AA64PFR0,
	  FIELD_AT(24) /* GICv4 */ | FIELD_AT(40) /* MPAM */ | FIELD_AT(44) /* AMU */ },
	{ ID_AA64DFR0, FIELD_AT(0) /* DebugVer */ | FIELD_AT(8) /* PMUVer */ |
			       FIELD_AT(32) /* PMSVer */ | FIELD_AT(40) /* TraceFilt */ },
	{ ID_AA64MMFR2, FIELD_AT(20) /* CCIDX */ | FIELD_AT(24) /* NV */ },
};

static bool is_between(uint64_t id, uint64_t first, uint64_t last)
{
	return id >= first && id <= last;
}

bool register_is_id(uint64_t id)
{
	return is_between(id, MIDR, SYSTEM_REGISTER(0, 0, 7, 7));
}

/* No guest has performance counters, but Linux 5.10 lists their registers all the same. */
static bool is_pmu_register(uint64_t id)
{
	return is_between(id, SYSTEM_REGISTER(0, 9, 14, 0), SYSTEM_REGISTER(0, 9, 14, 7)) ||
	       is_between(id, SYSTEM_REGISTER(3, 9, 12, 0), SYSTEM_REGISTER(3, 9, 14, 7)) ||
	       is_between(id, SYSTEM_REGISTER(3, 14, 8, 0), SYSTEM_REGISTER(3, 14, 15, 7));
}

int register_check_missing(uint64_t id, struct err *e)
{
	if (is_pmu_register(id))
		return 0;
	return fail_as(e, ERR_INCOMPATIBLE,
		       "the guest has register %#" PRIx64
		       ", which this host's CPU or kernel lacks; take a new snapshot here",
		       id);
}

/* A larger field promises more, except that in some of them all ones stands for nothing. */
static bool covers(uint64_t offered, uint64_t saved)
{
	for (unsigned shift = 0; shift < 64; shift += 4) {
		const unsigned have = offered >> shift & 0xf, need = saved >> shift & 0xf;

		if (have != need && (have < need || have == 0xf))
			return false;
	}
	return true;
}

uint64_t register_adapt_id(uint64_t id, uint64_t saved, uint64_t offered)
{
	for (size_t i = 0; i < ARRAY_SIZE(unusable); i++) {
		if (unusable[i].id == id)
			return (saved & ~unusable[i].fields) | (offered & unusable[i].fields);
	}
	return saved;
}

int register_check_id(uint64_t id, uint64_t saved, uint64_t offered, struct err *e)
{
	if (id < FIRST_FEATURE_ID && saved != offered)
		return fail_as(e, ERR_INCOMPATIBLE,
			       "it was taken on another model of CPU; take a new snapshot here");
	if (covers(offered, register_adapt_id(id, saved, offered)))
		return 0;
	return fail_as(e, ERR_INCOMPATIBLE,
		       "the guest has a CPU feature that this host lacks (in register %#" PRIx64
		       "); take a new snapshot here",
		       id);
}
