/* What is measured. Each function takes one sample. */
#pragma once

#include "bench/driver.h"

enum row_flag {
	NEW_SNAPSHOT = 1, /* otherwise it uses that of the row above */
	PREPARED = 2,
	PREFAULTS = 4, /* Wick is given the working set */
	WICK_ONLY = 8,
	NEEDS_ROOT = 16,
	ONCE = 32,    /* takes one sample, and no trial run */
	IS_SLOW = 64, /* takes few */
};

extern bool is_counted; /* the clock is that of tools/kvm-host --counted */

struct row {
	const char *name, *unit;
	double (*sample)(const struct program *program, const struct row *row);
	struct guest guest;
	unsigned flags;
	const char *arguments; /* for the guest's program */
};

typedef double sampler(const struct program *program, const struct row *row);

/* starts.c */
sampler time_first_reply, time_cold_boot, time_load, time_guest_byte, time_prepare;
sampler time_start_to_echo, time_jail_to_echo, time_shell;
/* Prints where the time of one load and one echo went, and returns it as JSON. */
json_t *break_down_restore(const struct program *wick);

/* sandboxes.c */
sampler time_wick_run, time_mounted_run, time_claim, time_claim_to_echo;
sampler time_fork_pause, time_fork;

/* service.c */
sampler time_served_command, time_login_shell;

/* density.c */
sampler measure_private_memory, measure_clone_memory, measure_crowded_start;

/* throughput.c */
sampler measure_disk, measure_tcp, measure_vsock, measure_egress;
