/* The named CPUs to which a guest can be held. Stored files have the names, and not the numbers. */
#pragma once

#include <stddef.h>

enum cpu_baseline { CPU_BASELINE_HOST, CPU_BASELINE_V3, CPU_BASELINE_V4 };

static const char *const cpu_baseline_names[] = { "host", "x86-64-v3", "x86-64-v4", NULL };
