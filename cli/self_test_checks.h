/* What `wick doctor --self-test` tries with real guests, and what it times. */
#pragma once

#include "base/err.h"

#define TIMING_SAMPLES_MAX 20

enum timing_id {
	TIMING_BOOT,
	TIMING_RUN_OUTPUT,
	TIMING_RUN_EXIT,
	TIMING_PAUSE,
	TIMING_RESUME,
	TIMING_FORK,
	TIMING_COUNT,
};

extern const char *const timing_titles[TIMING_COUNT];

struct findings {
	char summary[200]; /* of the last check that passed */
	struct timing {
		uint64_t ns[TIMING_SAMPLES_MAX];
		size_t count;
	} timings[TIMING_COUNT];
};

struct self_test_check {
	const char *name;
	/* It is the only work of its process, and the store is its to fill. */
	int (*run)(struct findings *findings, struct err *e);
};

/* The first one boots the guest that the others restore. Ends with a zeroed row. */
extern const struct self_test_check self_test_checks[];
