/* What CPUID tells the guest: KVM's features, less those a snapshot cannot hold, on one socket. */
#pragma once

#include <linux/kvm.h>

#include "vmm/config.h"

#define CPUID_ENTRIES_MAX 256

/* struct kvm_cpuid2, with room for its entries. */
struct cpuid {
	uint32_t count, padding;
	struct kvm_cpuid_entry2 entries[CPUID_ENTRIES_MAX];
};

enum cpuid_register { EAX, EBX, ECX, EDX };

struct kvm_cpuid_entry2 *cpuid_find(const struct cpuid *cpuid, uint32_t leaf, uint32_t subleaf);
uint32_t *cpuid_register_of(struct kvm_cpuid_entry2 *entry, enum cpuid_register reg);

/* Hides what a snapshot cannot hold, and describes the machine's own topology. */
void cpuid_normalize(struct cpuid *cpuid, const struct machine_config *config);
/* A leaf that is left out reads as zeros too, and KVM searches the list hundreds of times. */
void cpuid_drop_empty(struct cpuid *cpuid);
void cpuid_set_apic_id(struct cpuid *cpuid, const struct machine_config *config, unsigned id);

/* Refuses a guest that may be using a feature that @offered lacks. */
must_check int cpuid_check_offered(const struct cpuid *guest, const struct cpuid *offered,
				   struct err *e);
