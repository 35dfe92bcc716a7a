/* Tracks the files that are not synced while a checkout's two sides are on different commits. */
#pragma once

#include "sandbox/workspace/git/checkout.h"

enum rejoin { REJOIN_NONE_MOVES, REJOIN_HOST_MOVES, REJOIN_GUEST_MOVES };

/* Gives each file that no longer diverges a base to merge from. @undo_log gets its old state. */
must_check int diverged_rejoin(struct checkout *checkout, enum rejoin how, struct buffer *undo_log,
			       struct err *e);
void diverged_cancel_rejoin(const struct buffer *undo_log);
/* Once it is known which side moves, marks the checkout's files and lists the uncommitted ones. */
must_check int diverged_plan(struct checkout *checkout, struct err *e);
