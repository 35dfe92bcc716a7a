#include "base/cpu_baseline.h"

#include <stddef.h>

const char *const cpu_baseline_names[] = { "host", "x86-64-v3", "x86-64-v4", NULL };

#ifdef __x86_64__
#include <sys/platform/x86.h>

enum cpu_baseline cpu_baseline_highest(void)
{
	if (CPU_FEATURE_ACTIVE(AVX512BW) && CPU_FEATURE_ACTIVE(AVX512VL))
		return CPU_BASELINE_V4;
	return CPU_FEATURE_ACTIVE(AVX2) ? CPU_BASELINE_V3 : CPU_BASELINE_HOST;
}
#else
enum cpu_baseline cpu_baseline_highest(void)
{
	return CPU_BASELINE_HOST;
}
#endif
