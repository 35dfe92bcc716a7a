/* Moves sandboxes between nodes: on request, when their node drains, and when it is lost. */
#pragma once

#include "service/fleet/ownership.h"

must_check int migration_check_open(struct node *node, struct err *e);
/* Makes a released sandbox @node's, unless it is so already. */
struct instance *migration_adopt(struct node *node, const char *id, struct err *e);
/*
 * Hands each sandbox over once it is unused, or at @deadline. Another signal cuts this short.
 * Returns whether each sandbox is now on another node, or in the bucket.
 */
bool migration_evacuate(struct node *node, int signal_fd, uint64_t deadline);

/* Adopts this node's share of the sandboxes that lost nodes have left released. */
must_check int migration_rescue(struct node *node, struct err *e);
/* Discards the local copies of sandboxes that other nodes have taken. */
must_check int migration_drop_taken(struct node *node, struct err *e);
/* Resolves the ownership records whose sandboxes a crash or an outage has left missing here. */
must_check int migration_clean_up(struct node *node, struct err *e);
