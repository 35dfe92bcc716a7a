/* Whether a guest that booted on one CPU can go on running on another. */
#pragma once

#include "vmm/x86_64/cpuid.h"

#define MSR_ARCH_CAPABILITIES 0x10a
#define ARCH_CAP_FB_CLEAR BIT(17)
#define ARCH_CAP_RRSBA BIT(19)

/* Whether that MSR tells a guest with this CPUID anything. On AMD, KVM only makes it up. */
static inline bool arch_capabilities_matter(const struct cpuid *cpuid)
{
	return cpuid_is_intel(cpuid) && cpuid_has_arch_capabilities(cpuid);
}

/* Adds to its @value the remedies for faults that the CPU does not have, since they hold trivially.
 */
uint64_t arch_capabilities_implied(uint64_t value);

static inline bool is_zen3_or_later(const struct cpuid *cpuid)
{
	const unsigned extended_family = cpuid_get(cpuid, LEAF_FEATURES, 0, EAX) >> 20 & 0xff;

	return extended_family >= 0xa && !cpuid_is_intel(cpuid);
}

/* Refuses a guest that may be using a feature or an address that @offered lacks. */
must_check int cpu_check_features(const struct cpuid *guest, const struct cpuid *offered,
				  struct err *e);
/* Refuses a guest that chose its mitigations for a safer CPU. Both are values of that MSR. */
must_check int cpu_check_mitigations(uint64_t guest, uint64_t offered, struct err *e);
