/*
 * Which node may run a sandbox. A sandbox that has never slept has no ownership record, and is on
 * the node that its id names.
 *
 * While a sandbox sleeps, its record says that it is released, and any node may take it by setting
 * a new term. The owner withdraws the release before it wakes the sandbox. Both are conditional
 * writes to one object, so only one succeeds. Neither clocks nor failure detection play a part.
 */
#pragma once

#include "service/core/instance.h"
#include "service/fleet/node.h"

#define OWNERSHIP_RECORDS "deeds/" /* then ID: "node", "term", IS_RELEASED, "row" and "bundle" */
#define IS_RELEASED "is_offered"

/* These are hooks, which core/service.h describes. A release uploads what has changed. */
must_check int ownership_release(struct node *node, struct instance *inst, struct err *e);
must_check int ownership_confirm(struct node *node, struct instance *inst, struct err *e);
must_check int ownership_withdraw(struct node *node, struct instance *inst, struct err *e);
must_check int ownership_destroy(struct node *node, const char *id, struct err *e);

/* Fetches a released sandbox into the empty @dir, and makes it @node's. Returns its row. */
json_t *ownership_take(struct node *node, const char *id, int dir, struct err *e);
/* Ends a released sandbox of @tenant's, whichever node has it; or fails with ERR_NOT_FOUND. */
must_check int ownership_kill_released(const char *id, const char *tenant, struct err *e);

/* Each node has an index in the bucket, of the ids of the sandboxes that it may own. */
json_t *owner_index_list(const char *tag, struct err *e);
must_check int owner_index_remove(const char *tag, const char *id, struct err *e);
