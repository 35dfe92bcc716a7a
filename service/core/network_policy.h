/*
 * A tenant's network settings. The proxy always has the operator's rules, and these can only take
 * away from them, or put headers in what they allow.
 */
#pragma once

#include "service/util.h"

/* Checks "allowOut", "denyOut" and "rules", in @network's other members' company. */
must_check int network_policy_check(json_t *network, const char *tenant, struct err *e);
/* Changes the sandbox if it must. The headers last until its keeper ends. */
must_check int network_policy_apply(struct sandbox *sandbox, const char *tenant, json_t *network,
				    struct err *e);
/* For a snapshot, whose clones then have no network until they are given one. */
void network_policy_deny_all(struct record *record);
