/* A custom CPU template: bits of CPUID and of MSRs that the guest is to see set or clear. */
#pragma once

#include "vmm/cpu_template_parse.h"
#include "vmm/x86_64/cpuid.h"

#define TEMPLATE_MSRS_MAX 64

struct msr_patterns {
	size_t count;
	struct msr_pattern {
		uint32_t index;
		struct bit_pattern bits;
	} entries[TEMPLATE_MSRS_MAX];
};

/* For a template that has been checked. Refuses one that asks for what this host lacks. */
must_check int cpu_template_apply(const struct cpu_config *template, int kvm_fd,
				  struct cpuid *cpuid, struct msr_patterns *msrs, struct err *e);
