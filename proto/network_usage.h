/* The mapped file that holds what a sandbox has used of its limits, and its latest denials. */
#pragma once

#include "base/err.h"

#define DENIALS_MAX 32
#define USAGE_COUNTERS_MAX 1024
/* Texts that begin with this have half of the slots, so that no flood of denials hides them. */
#define DENIAL_NEW_URL "the sandbox has set "

/* Tells the user why something was denied. A repeated denial only gets a new number. */
struct denial {
	uint64_t number;
	char text[760];
};

struct usage_counter {
	uint64_t rule_hash; /* the XXH64 of the rule's text */
	uint64_t requests;
	uint64_t rate_paid_until; /* the Unix time, in ns, when a full burst is allowed again */
};

struct usage_counters {
	char magic[8];
	uint64_t version;
	uint64_t traffic;
	uint64_t last_denial;
	struct denial denials[DENIALS_MAX];
	struct usage_counter counters[USAGE_COUNTERS_MAX];
};

/* Initializes the file if it is empty. Returns NULL on failure. */
struct usage_counters *usage_counters_map(int fd, struct err *e);
void usage_counters_unmap(struct usage_counters *usage);

bool denial_is_new_url(const struct denial *denial);
void usage_counters_add_denial(struct usage_counters *usage, const char *text);
