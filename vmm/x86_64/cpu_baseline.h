/* Named CPUs with only what a vendor's servers have in common, so that guests can move among them.
 */
#pragma once

#include "base/cpu_baseline.h"
#include "vmm/cpu_template_parse.h"
#include "vmm/x86_64/cpuid.h"

/* Reduces @cpuid to the baseline. Refuses a CPU that lacks the baseline's instructions. */
must_check int cpu_baseline_apply(enum cpu_baseline baseline, struct cpuid *cpuid, struct err *e);

/* What every baseline does to ARCH_CAPABILITIES. */
struct bit_pattern cpu_baseline_arch_capabilities(uint64_t on_host);
