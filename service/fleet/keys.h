/* API keys in a fleet. A tenant's document has their rows, and a pointer leads from each to it. */
#pragma once

#include "service/fleet/document.h"

must_check int fleet_key_announce(const char *key, const char *tenant, struct err *e);

/*
 * For a gateway, whose word is not the last: a node checks the key again. What these know of a
 * revocation is up to 10 s old. The first returns the tenant's name, or fails with 401.
 */
char *fleet_key_find_tenant(const char *key, struct err *e);
bool fleet_key_is_revoked(const char *hash);

/* Has every node read the tenant's keys now. Returns why some did not, as an array of texts. */
json_t *fleet_keys_tell_nodes(const char *tenant, struct err *e);
