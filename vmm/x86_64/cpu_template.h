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
	} entries[TEMPLATE_MSRS_MAX + 1]; /* one is a baseline's */
};

/* What a host offers a guest. */
struct cpu_model {
	struct cpuid cpuid; /* less each vCPU's own numbers */
	uint64_t arch_capabilities;
	struct msr_patterns msrs; /* the changes to a new vCPU's */
};

/*
 * Turns what KVM supports into what this guest is offered. @template has been checked, or is NULL.
 * Leaves that the host lacks are passed over, since a snapshot brings its template to other hosts.
 */
must_check int cpu_model_shape(struct cpu_model *model, const struct machine_config *config,
			       const struct cpu_config *template, int kvm_fd, struct err *e);
/* At a boot, such a leaf is a mistake. */
must_check int cpu_template_require_leaves(const struct cpu_config *template,
					   const struct cpuid *cpuid, struct err *e);
