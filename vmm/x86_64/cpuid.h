/* What CPUID tells the guest: KVM's features, less those a snapshot cannot hold, on one socket. */
#pragma once

#include <linux/kvm.h>

#include "vmm/config.h"

#define CPUID_ENTRIES_MAX 256
#define CPUID_VENDOR_SIZE 13

#define LEAF_VENDOR 0
#define LEAF_FEATURES 1
#define LEAF_CACHES 4
#define LEAF_EXTENDED_FEATURES 7
#define LEAF_PMU 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_XSAVE 0xd
#define LEAF_AMX 0x1e
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AVX10 0x24
#define LEAF_KVM_FEATURES 0x40000001
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_BRAND 0x80000002
#define LEAF_AMD_L1_CACHE 0x80000005
#define LEAF_POWER 0x80000007
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_SVM 0x8000000a
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e
#define LEAF_AMD_ENCRYPTION 0x8000001f
#define LEAF_AMD_FEATURES_2 0x80000021
#define LEAF_AMD_PMU 0x80000022

/* struct kvm_cpuid2, with room for its entries. */
struct cpuid {
	uint32_t count, padding;
	struct kvm_cpuid_entry2 entries[CPUID_ENTRIES_MAX];
};

enum cpuid_register { EAX, EBX, ECX, EDX };

struct cpuid_bits {
	uint32_t leaf, subleaf;
	enum cpuid_register reg;
	uint32_t mask;
};

struct kvm_cpuid_entry2 *cpuid_find(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf);
uint32_t *cpuid_register_of(struct kvm_cpuid_entry2 *entry, enum cpuid_register reg);
/* A missing leaf reads as zeros, and stays missing. */
uint32_t cpuid_get(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf,
		   enum cpuid_register reg);
void cpuid_set_bits(struct cpuid *cpuid, const struct cpuid_bits *bits, uint32_t value);

void cpuid_vendor(const struct cpuid *cpuid, char name[CPUID_VENDOR_SIZE]);
bool cpuid_is_intel(const struct cpuid *cpuid);
/* Those bits in the register of @bits which only repeat what others say. */
uint32_t cpuid_alias_bits(const struct cpuid *cpuid, const struct cpuid_bits *bits);

static inline unsigned cpuid_address_bits(const struct cpuid *cpuid)
{
	return cpuid_get(cpuid, LEAF_AMD_SIZES, 0, EAX) & 0xff;
}

static inline bool cpuid_has_xsave(const struct cpuid *cpuid)
{
	return cpuid_get(cpuid, LEAF_FEATURES, 0, ECX) & BIT(26);
}

static inline bool cpuid_has_arch_capabilities(const struct cpuid *cpuid)
{
	return cpuid_get(cpuid, LEAF_EXTENDED_FEATURES, 0, EDX) & BIT(29);
}

/* Takes AMD's leaf from this CPU if KVM left it empty, as it does before Linux 6.6. */
void cpuid_add_l1_cache(struct cpuid *cpuid);
/* Hides what a snapshot cannot hold, and describes the machine's own topology. */
void cpuid_normalize(struct cpuid *cpuid, const struct machine_config *config);
/* A leaf that is left out reads as zeros too, and KVM searches the list hundreds of times. */
void cpuid_drop_empty(struct cpuid *cpuid);
void cpuid_set_apic_id(struct cpuid *cpuid, const struct machine_config *config, unsigned id);
