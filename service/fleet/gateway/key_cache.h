/* API keys in a fleet. A tenant's document has their rows, and a pointer leads from each to it. */
#pragma once

#include "service/fleet/bucket/document.h"
#include "service/http/request.h"

must_check int fleet_key_announce(const char *key, const char *tenant, struct err *e);

/*
 * These are for a gateway, whose word is not the last: a node checks each key and token again. What
 * they know of a revocation is up to 10 s old.
 */

/* Sets the call's tenant and credential from its API key. Fails with 401. */
must_check int fleet_key_admit(struct request *req, struct err *e);
bool fleet_key_is_revoked(const char *tag);
/* The same without asking the bucket. */
bool fleet_key_is_known_revoked(const char *tag);

/* Has every node read the tenant's keys now. Returns why some did not, as an array of texts. */
json_t *fleet_keys_tell_nodes(const char *tenant, struct err *e);
