#include "vmm/x86_64/cpu_check.h"

#include <string.h>

#define ALL_BUT(bits) (~(uint32_t)(bits))
#define REMEDY "take a new snapshot here, or boot the guest with a CPU baseline"

/*
 * The features that a guest may rely on. Left out are the bits that KVM changes as the guest runs,
 * and those that say that an old behaviour is gone.
 */
static const struct cpuid_bits relied_on[] = {
	{ LEAF_FEATURES, 0, ECX, ALL_BUT(BIT(3) /* MWAIT */ | BIT(27) /* OSXSAVE */) },
	{ LEAF_FEATURES, 0, EDX, ALL_BUT(BIT(9) /* APIC */) },
	{ LEAF_EXTENDED_FEATURES, 0, EBX, ALL_BUT(BIT(6) | BIT(13) /* no x87 pointers */) },
	{ LEAF_EXTENDED_FEATURES, 0, ECX, ALL_BUT(BIT(4) /* OSPKE */) },
	{ LEAF_EXTENDED_FEATURES, 0, EDX, UINT32_MAX },
	{ LEAF_EXTENDED_FEATURES, 1, EAX, UINT32_MAX },
	{ LEAF_EXTENDED_FEATURES, 1, EDX, UINT32_MAX },
	{ LEAF_EXTENDED_FEATURES, 2, EDX, UINT32_MAX },
	{ LEAF_XSAVE, 0, EAX, UINT32_MAX },
	{ LEAF_XSAVE, 0, EDX, UINT32_MAX },
	{ LEAF_XSAVE, 1, EAX, UINT32_MAX },
	{ LEAF_AMX, 1, EAX, UINT32_MAX },
	{ LEAF_AVX10, 0, EBX, ALL_BUT(0xff /* the version */) },
	{ LEAF_KVM_FEATURES, 0, EAX, UINT32_MAX },
	{ LEAF_AMD_FEATURES, 0, ECX, UINT32_MAX },
	{ LEAF_AMD_FEATURES, 0, EDX, UINT32_MAX },
	{ LEAF_POWER, 0, EDX, BIT(8) /* invariant TSC */ },
	{ LEAF_AMD_SIZES, 0, EBX, UINT32_MAX },
	{ LEAF_AMD_FEATURES_2, 0, EAX, UINT32_MAX },
	{ LEAF_AMD_FEATURES_2, 0, ECX, BIT(1) | BIT(2) | BIT(7) /* no TSA faults */ },
};

/* The bits of ARCH_CAPABILITIES by which a guest that runs no guests chooses its mitigations. */
static const struct {
	uint8_t bit;
	bool is_fault; /* and otherwise the absence of one, or a remedy */
	char name[14];
} mitigation_bits[] = {
	{ 0, false, "RDCL_NO" },  { 1, false, "IBRS_ALL" },	 { 2, true, "RSBA" },
	{ 4, false, "SSB_NO" },	  { 5, false, "MDS_NO" },	 { 7, false, "TSX_CTRL" },
	{ 8, false, "TAA_NO" },	  { 13, false, "SBDR_SSDP_NO" }, { 14, false, "FBSDP_NO" },
	{ 15, false, "PSDP_NO" }, { 17, false, "FB_CLEAR" },	 { 19, true, "RRSBA" },
	{ 20, false, "BHI_NO" },  { 24, false, "PBRSB_NO" },	 { 26, false, "GDS_NO" },
	{ 27, false, "RFDS_NO" }, { 28, false, "RFDS_CLEAR" },	 { 62, false, "ITS_NO" },
};

static int check_vendor(const struct cpuid *guest, const struct cpuid *offered, struct err *e)
{
	char saved[CPUID_VENDOR_SIZE], own[CPUID_VENDOR_SIZE];

	cpuid_vendor(guest, saved);
	cpuid_vendor(offered, own);
	if (strcmp(saved, own) == 0)
		return 0;
	return fail_as(e, ERR_INCOMPATIBLE,
		       "it was taken on a CPU from %s, and this one is from %s; "
		       "take a new snapshot here",
		       saved, own);
}

/* Linux picks its mitigation of SRSO by the family, and that of one side fails on the other. */
static int check_family(const struct cpuid *guest, const struct cpuid *offered, struct err *e)
{
	const bool was_later = is_zen3_or_later(guest);

	if (was_later == is_zen3_or_later(offered))
		return 0;
	return fail_as(e, ERR_INCOMPATIBLE,
		       "the guest chose its mitigations for a CPU %s AMD's Zen 3, and this one is "
		       "%s; take a new snapshot here",
		       was_later ? "as new as" : "older than", was_later ? "older" : "not");
}

static int check_bits(const struct cpuid_bits *b, const struct cpuid *guest,
		      const struct cpuid *offered, struct err *e)
{
	static const char *const names[] = { "EAX", "EBX", "ECX", "EDX" };
	const uint32_t used = cpuid_get(guest, b->leaf, b->subleaf, b->reg) & b->mask &
			      ~cpuid_alias_bits(guest, b);
	const uint32_t lacking = used ? used & ~cpuid_get(offered, b->leaf, b->subleaf, b->reg) : 0;

	if (!lacking)
		return 0;
	return fail_as(e, ERR_INCOMPATIBLE,
		       "the guest has a CPU feature that this host lacks (CPUID %#x.%u, %s bit "
		       "%d); " REMEDY,
		       b->leaf, b->subleaf, names[b->reg], __builtin_ctz(lacking));
}

static int check_at_most(const char *what, unsigned guest, unsigned offered, struct err *e)
{
	if (guest <= offered)
		return 0;
	return fail_as(e, ERR_INCOMPATIBLE, "the guest's %s is %u, and this CPU's is %u; " REMEDY,
		       what, guest, offered);
}

static unsigned avx10_version(const struct cpuid *cpuid)
{
	return cpuid_get(cpuid, LEAF_AVX10, 0, EBX) & 0xff;
}

int cpu_check_features(const struct cpuid *guest, const struct cpuid *offered, struct err *e)
{
	if (check_vendor(guest, offered, e) < 0 || check_family(guest, offered, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(relied_on); i++) {
		if (check_bits(&relied_on[i], guest, offered, e) < 0)
			return -1;
	}
	if (check_at_most("AVX10 version", avx10_version(guest), avx10_version(offered), e) < 0)
		return -1;
	return check_at_most("physical address width", cpuid_address_bits(guest),
			     cpuid_address_bits(offered), e);
}

uint64_t arch_capabilities_implied(uint64_t value)
{
	const uint64_t no_stale_data = BIT(13) | BIT(14) | BIT(15);

	if ((value & no_stale_data) == no_stale_data)
		value |= ARCH_CAP_FB_CLEAR;
	return value & BIT(27) /* RFDS_NO */ ? value | BIT(28) /* RFDS_CLEAR */ : value;
}

int cpu_check_mitigations(uint64_t guest, uint64_t offered, struct err *e)
{
	offered = arch_capabilities_implied(offered);
	for (size_t i = 0; i < ARRAY_SIZE(mitigation_bits); i++) {
		const bool is_fault = mitigation_bits[i].is_fault;

		if ((is_fault ? offered & ~guest : guest & ~offered) & BIT(mitigation_bits[i].bit))
			return fail_as(e, ERR_INCOMPATIBLE,
				       "the guest chose its mitigations for a CPU %s %s, and this "
				       "one %s it (ARCH_CAPABILITIES bit %u); " REMEDY,
				       is_fault ? "without" : "with", mitigation_bits[i].name,
				       is_fault ? "has" : "lacks", mitigation_bits[i].bit);
	}
	return 0;
}
