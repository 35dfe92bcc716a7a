/*
 * What a gateway knows of API keys, and how `wick key` informs the fleet. A tenant's document has
 * its keys' rows, and a pointer leads from each key's hash to the tenant. What a gateway knows of a
 * revocation is up to 10 s old, so a node checks each key and token again.
 */
#pragma once

#include "service/http/request.h"

/* Sets the request's tenant and credential from its API key. */
must_check int fleet_key_admit(struct request *req, struct err *e);
bool fleet_key_is_revoked(struct service *unused, const char *tag);
/* The same without asking the bucket. */
bool fleet_key_is_known_revoked(const char *tag);

must_check int fleet_key_announce(const char *key, const char *tenant, struct err *e);
/* Has every node read the tenant's keys now. Returns what fan_out_refresh() does. */
json_t *fleet_keys_notify_nodes(const char *tenant, struct err *e);
