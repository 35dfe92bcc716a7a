/* The files that stay apart while the two sides of a checkout are on different commits. */
#pragma once

#include "sandbox/workspace/git/plan_commits.h"

enum rejoin { REJOIN_NONE_MOVES, REJOIN_HOST_MOVES, REJOIN_GUEST_MOVES };

/* The files that apart_rejoin() has changed, as they were. */
struct rejoined {
	struct buffer pointers, files;
};

void rejoined_free(struct rejoined *rejoined);
#define scoped_rejoined scoped(rejoined_free) struct rejoined

/* Gives each file that is no longer apart a base to be merged from. */
must_check int apart_rejoin(struct merge *merge, struct checkout *checkout, enum rejoin how,
			    struct rejoined *rejoined, struct err *e);
void apart_take_back_rejoin(const struct rejoined *rejoined);

/* Once it is known which side moves, marks the checkout's files and lists the uncommitted ones. */
must_check int apart_plan(struct merge *merge, struct checkout *checkout, struct err *e);
void apart_forget_outside_checkouts(struct merge *merge);
