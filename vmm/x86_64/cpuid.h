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

must_check int cpuid_for_guest(struct cpuid *cpuid, int kvm_fd, const struct machine_config *config,
			       struct err *e);
void cpuid_set_apic_id(struct cpuid *cpuid, const struct machine_config *config, unsigned id);

/* Refuses a guest that may be using a feature that @offered lacks. */
must_check int cpuid_check_offered(const struct cpuid *guest, const struct cpuid *offered,
				   struct err *e);
