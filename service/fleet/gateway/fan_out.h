/* Sends one request to every node. */
#pragma once

#include "service/http/request.h"

/* Replies with a page of the tenant's sandboxes, merged from all nodes. */
request_fn fan_out_list;
/* Has @nodes pull the tenant's document now. Returns the messages of those that failed. */
json_t *fan_out_refresh(json_t *nodes, const char *tenant);
