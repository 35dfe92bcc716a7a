/* What a gateway asks of every node. */
#pragma once

#include "service/http/request.h"

/* Answers with a page of the tenant's sandboxes. */
request_fn fan_out_list;
/*
 * Has @nodes read the tenant's document now, and not within some seconds. Returns why some did not,
 * as an array of texts.
 */
json_t *fan_out_refresh(json_t *nodes, const char *tenant);
