/* Model-specific registers: which ones a snapshot holds, and moving them in and out of KVM. */
#pragma once

#include <linux/kvm.h>

#include "vmm/x86_64/cpu_template.h"

#define MSR_TSC 0x10
#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MSR_TSC_DEADLINE 0x6e0

#define MSRS_MAX 160 /* ours, and a template's */

/* struct kvm_msrs, with room for its entries. */
struct msrs {
	uint32_t count, padding;
	struct kvm_msr_entry entries[MSRS_MAX];
};

/* Lists the MSRs to save on this host, but for the TSC, in an order that is safe to restore. */
must_check int msrs_list_saved(struct msrs *msrs, int kvm_fd, const struct msr_patterns *template,
			       struct err *e);
/* Leaves out what a new vCPU has anyway. AMD's KVM logs each write of one of these. */
void msrs_drop_defaults(struct msrs *msrs);
struct kvm_msr_entry *msrs_find(const struct msrs *msrs, uint32_t index);
bool msr_is_saved(uint32_t index, const struct msr_patterns *template);

/* KVM stops at the first register that it refuses. These make that an error. */
must_check int msrs_get(int vcpu_fd, struct msrs *msrs, struct err *e);
/* This uses @msrs up. */
must_check int msrs_set(int vcpu_fd, struct msrs *msrs, const struct msr_patterns *template,
			struct err *e);

must_check int msr_get(int vcpu_fd, uint32_t index, uint64_t *value, struct err *e);
must_check int msr_set(int vcpu_fd, uint32_t index, uint64_t value, struct err *e);
