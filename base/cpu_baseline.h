/* The named CPUs to which a guest can be held. Stored files have the names, and not the numbers. */
#pragma once

enum cpu_baseline { CPU_BASELINE_HOST, CPU_BASELINE_V3, CPU_BASELINE_V4 };

/* Ends with NULL. */
extern const char *const cpu_baseline_names[];

/* The highest whose instructions this machine has. */
enum cpu_baseline cpu_baseline_highest(void);
