/* What a sandbox has used of its limits, and was last denied. It is a mapped file. */
#pragma once

#include "base/err.h"

#define DENIALS_MAX 32
#define USAGE_COUNTERS_MAX 1024

/* Why something was denied, for the user. A repeat only gets a new number. */
struct denial {
	uint64_t number;
	char text[760];
};

struct usage_counter {
	uint64_t rule; /* the XXH64 of its text */
	uint64_t requests;
	uint64_t rested_at; /* the Unix time, in ns, at which its rate has no debt */
};

struct usage_counters {
	char magic[8];
	uint64_t version;
	uint64_t traffic;
	uint64_t last_notice;
	struct denial notices[DENIALS_MAX];
	struct usage_counter tallies[USAGE_COUNTERS_MAX];
};

/* An empty file becomes a new ledger. NULL on failure. */
struct usage_counters *usage_counters_map(int fd, struct err *e);
void usage_counters_unmap(struct usage_counters *usage_counters);

void usage_counters_add_denial(struct usage_counters *usage_counters, const char *text);
