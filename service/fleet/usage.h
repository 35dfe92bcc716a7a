/* Enforces a tenant's quota across all nodes, and gathers its usage from them. */
#pragma once

#include "service/core/capacity.h"
#include "service/fleet/node.h"

/*
 * If the tenant has a quota, tells the other nodes of any change in what it holds here. If the call
 * @listens, it learns what the tenant holds elsewhere even when nothing has changed here.
 */
must_check int fleet_usage_publish(struct node *node, const char *tenant, bool listens,
				   struct err *e);

/* These are hooks. The last is like usage_rows() for every node so far, and ignores @node. */
must_check int fleet_usage_reserve(struct node *node, const struct reservation_change *change,
				   struct err *e);
must_check int fleet_usage_sync(struct node *node, struct account *account, struct err *e);
json_t *fleet_usage_rows(struct node *node, const char *tenant, struct err *e);
