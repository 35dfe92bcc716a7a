/* What a sandbox has used of its limits, and was last denied. It is a mapped file. */
#pragma once

#include "base/err.h"

#define LEDGER_NOTICES 32
#define LEDGER_TALLIES 1024

/* Why something was denied, for the user. A repeat only gets a new number. */
struct ledger_notice {
	uint64_t number;
	char text[760];
};

struct ledger_tally {
	uint64_t rule; /* the XXH64 of its text */
	uint64_t requests;
	uint64_t rested_at; /* the Unix time, in ns, at which its rate has no debt */
};

struct ledger {
	char magic[8];
	uint64_t version;
	uint64_t traffic;
	uint64_t last_notice;
	struct ledger_notice notices[LEDGER_NOTICES];
	struct ledger_tally tallies[LEDGER_TALLIES];
};

/* An empty file becomes a new ledger. NULL on failure. */
struct ledger *ledger_map(int fd, struct err *e);
void ledger_unmap(struct ledger *ledger);

void ledger_note(struct ledger *ledger, const char *text);
