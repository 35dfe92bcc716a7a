#include "vmm/x86_64/cpu_baseline.h"

#include "vmm/x86_64/cpu_check.h"

#define CASCADE_LAKE 0x50657
#define MILAN 0xa00f11
#define ADDRESS_BITS_MAX 46
#define VIRTUAL_ADDRESS_BITS 48

/*
 * A baseline needs the bits of its level, as the x86-64 psABI defines it. Of the rest it keeps
 * what Intel's servers have from Cascade Lake on, or AMD's from Milan on, under Linux 5.10 or
 * later. This clears every other bit of the registers that cpu_check.c looks at, so it suits later
 * CPUs.
 */
static const struct kept_bits {
	uint32_t leaf, subleaf;
	enum cpuid_register reg;
	uint32_t v3, v4, intel, amd;
} kept[] = {
	/* PCLMULQDQ, PCID, x2APIC, AES and RDRAND. */
	{ LEAF_FEATURES, 0, ECX, .v3 = 0x34d83201, .intel = 0x42220002, .amd = 0x42220002 },
	{ LEAF_FEATURES, 0, EDX, .intel = 0x078bfbff, .amd = 0x078bfbff },
	/* FSGSBASE, TSC_ADJUST, SMEP, INVPCID, RDSEED, ADX, SMAP, CLFLUSHOPT, CLWB; ERMS or SHA. */
	{ LEAF_EXTENDED_FEATURES, 0, EBX, .v3 = 0x00000128, .v4 = 0xd0030000, .intel = 0x019c26c3,
	  .amd = 0x219c0483 },
	/* UMIP and protection keys; on AMD also VAES, VPCLMULQDQ and RDPID. */
	{ LEAF_EXTENDED_FEATURES, 0, ECX, .intel = 0x0000000c, .amd = 0x0040060c },
	/* MD_CLEAR, IBRS, STIBP, ARCH_CAPABILITIES and SSBD. */
	{ LEAF_EXTENDED_FEATURES, 0, EDX, .intel = 0xac000400, .amd = 0x20000000 },
	{ LEAF_EXTENDED_FEATURES, 1, EAX },
	{ LEAF_EXTENDED_FEATURES, 1, EBX },
	{ LEAF_EXTENDED_FEATURES, 1, ECX },
	{ LEAF_EXTENDED_FEATURES, 1, EDX },
	{ LEAF_EXTENDED_FEATURES, 2, EDX },
	/* The registers of protection keys; XSAVEOPT, XSAVEC, XGETBV1 and XSAVES. */
	{ LEAF_XSAVE, 0, EAX, .v3 = 0x7, .v4 = 0xe0, .intel = 0x200, .amd = 0x200 },
	{ LEAF_XSAVE, 0, EDX },
	{ LEAF_XSAVE, 1, EAX, .intel = 0xf, .amd = 0xf },
	{ LEAF_AMX, 1, EAX },
	{ LEAF_AVX10, 0, EBX },
	{ LEAF_KVM_FEATURES, 0, EAX, .intel = 0x01007efb, .amd = 0x01007efb },
	/* PREFETCHW; on AMD also CMP_LEGACY, CR8_LEGACY, SSE4a, misaligned SSE and OSVW. */
	{ LEAF_AMD_FEATURES, 0, ECX, .v3 = 0x21, .intel = 0x100, .amd = 0x3d2 },
	{ LEAF_AMD_FEATURES, 0, EDX, .intel = 0x2c100800, .amd = 0x2fd3fbff },
	/* IBPB, IBRS, STIBP and SSBD; on AMD also CLZERO, XSAVEERPTR, WBNOINVD and VIRT_SSBD. */
	{ LEAF_AMD_SIZES, 0, EBX, .intel = 0x0100d000, .amd = 0x0302d205 },
	/* NO_NESTED_DATA_BP, LFENCE_RDTSC, VERW_CLEAR and NULL_SEL_CLR_BASE. */
	{ LEAF_AMD_FEATURES_2, 0, EAX, .amd = 0x65 },
	{ LEAF_AMD_FEATURES_2, 0, ECX },
};

/*
 * Kept are RDCL_NO, IBRS_ALL, RSBA, SKIP_L1DFL_VMENTRY, MDS_NO, PSCHANGE_MC_NO, TSX_CTRL,
 * SBDR_SSDP_NO, PSDP_NO, GDS_NO and RFDS_NO. Only some of those CPUs have RRSBA or need FB_CLEAR,
 * so guests assume both.
 */
struct bit_pattern cpu_baseline_arch_capabilities(uint64_t on_host)
{
	return (struct bit_pattern){
		.mask = ~UINT64_C(0x0c00a0ef),
		.value = ARCH_CAP_RRSBA | (arch_capabilities_implied(on_host) & ARCH_CAP_FB_CLEAR),
	};
}

static void set_register(struct cpuid *cpuid, uint32_t leaf, enum cpuid_register reg,
			 uint32_t value)
{
	cpuid_set_bits(cpuid, &(struct cpuid_bits){ .leaf = leaf, .reg = reg, .mask = UINT32_MAX },
		       value);
}

/* Linux also chooses mitigations by the model. AMD's older families need other ones than Milan. */
static void set_model(struct cpuid *cpuid)
{
	if (cpuid_is_intel(cpuid)) {
		set_register(cpuid, LEAF_FEATURES, EAX, CASCADE_LAKE);
	} else if (is_zen3_or_later(cpuid)) {
		set_register(cpuid, LEAF_FEATURES, EAX, MILAN);
		set_register(cpuid, LEAF_AMD_FEATURES, EAX, MILAN);
	}
}

int cpu_baseline_apply(enum cpu_baseline baseline, struct cpuid *cpuid, struct err *e)
{
	const bool intel = cpuid_is_intel(cpuid);

	for (const struct kept_bits *row = kept; row < kept + ARRAY_SIZE(kept); row++) {
		const uint32_t needed = row->v3 | (baseline == CPU_BASELINE_V4 ? row->v4 : 0);
		const struct cpuid_bits hidden = {
			.leaf = row->leaf,
			.subleaf = row->subleaf,
			.reg = row->reg,
			.mask = ~(needed | (intel ? row->intel : row->amd)),
		};

		if (needed & ~cpuid_get(cpuid, row->leaf, row->subleaf, row->reg))
			return fail_as(e, ERR_INCOMPATIBLE,
				       "this host's CPU lacks instructions of the baseline %s; "
				       "choose a lower one, or another host",
				       cpu_baseline_names[baseline]);
		cpuid_set_bits(cpuid, &hidden, 0);
	}
	set_model(cpuid);
	set_register(cpuid, LEAF_AMD_SIZES, EAX,
		     VIRTUAL_ADDRESS_BITS << 8 |
			     min_u64(cpuid_address_bits(cpuid), ADDRESS_BITS_MAX));
	return 0;
}
