/*
 * A tenant's network policy for a sandbox. The proxy always has the operator's rules. A tenant can
 * only narrow them, or add headers to the requests that they allow.
 */
#pragma once

#include "service/core/service.h"

/* Checks the members "allowOut", "denyOut" and "rules" of @network. */
must_check int network_policy_check(struct service *service, const char *tenant, json_t *network,
				    struct err *e);
/* Changes the sandbox's rules if they differ. The headers last until its keeper ends. */
must_check int network_policy_apply(struct service *service, struct sandbox *sandbox,
				    const char *tenant, json_t *network, struct err *e);
