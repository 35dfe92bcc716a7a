/* Describes sandboxes, their metrics and their snapshots in E2B's JSON. */
#pragma once

#include "service/e2b/access_tokens.h"

/* What a client needs to use the sandbox. The tokens are those of the request's key. */
json_t *describe_handle(const struct request *req, struct instance *inst);
json_t *describe_detail(const struct request *req, struct instance *inst);
/* @row has the "template", the "tag" and any "name". */
json_t *describe_snapshot(json_t *row);

request_fn route_list_sandboxes, route_sandbox_metrics;
