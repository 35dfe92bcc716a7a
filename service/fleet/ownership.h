/*
 * Which node may run a sandbox. One that has never slept has no ownership record, and is where its
 * id says.
 *
 * While a sandbox sleeps, its ownership record offers it, and any node may take it by setting a new
 * term. Its holder withdraws the offer before it wakes the sandbox. Both are conditional writes to
 * one object, so only one succeeds. No clock plays a part, and no verdict on whether a node is
 * dead.
 */
#pragma once

#include "service/core/instance.h"
#include "service/fleet/bucket/document.h"

#define OWNERSHIP_RECORDS "deeds/"
#define OWNERSHIP_FILE \
	"deed" /* in the sandbox's folder: its term, and whether it may be on offer */

/* "node", "term", "is_offered", "row", "stamp" and "bundle"; or an empty object. */
json_t *ownership_read(const char *id, struct err *e);

/*
 * These are called in the instance's turn, and fail with ERR_MOVED if it is no longer ours. An
 * offer uploads the sandbox if it has changed.
 */
must_check int deed_offer(struct instance *inst, struct err *e);
must_check int deed_withdraw(struct instance *inst, struct err *e);
bool deed_may_be_offered(const struct instance *inst);
bool deed_may_exist(const struct instance *inst);

/* Fetches a sandbox into the empty @dir, and makes it ours. Returns its row. */
json_t *deed_take(const char *id, int dir, struct err *e);
/* Ends a sandbox of @tenant's that is on offer, whichever node has it; or fails with 404. */
must_check int deed_kill_offered(const char *id, const char *tenant, struct err *e);
/* Only if it is ours, and not on offer. */
must_check int deed_destroy(const char *id, struct err *e);

/* A node has a mark for each ownership record that may be its own. Returns their ids. */
json_t *deed_list_marks(const char *tag, struct err *e);
must_check int deed_unmark(const char *tag, const char *id, struct err *e);
