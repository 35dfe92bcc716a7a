/*
 * A node's record in the bucket gives the name and the address that belong to its tag. So the node
 * can be reached while it drains, and named once it is lost.
 */
#pragma once

#include "service/fleet/node.h"

#define NODE_RECORDS "nodes/" /* then TAG: "name", "address" and "renewed" */

bool store_is_of_node(void);
/* Sets the node's tag, which the store's first start chooses. */
must_check int node_record_join(struct node *node, struct err *e);
must_check int node_record_renew(const struct node *node, struct err *e);
/*
 * Returns the record's node as a peer. Fails with ERR_UNAVAILABLE while Nomad expects the node to
 * answer, and then with ERR_NOT_FOUND.
 */
json_t *node_record_reach(json_t *record, const char *tag, struct err *e);
