/* Finds the fleet's nodes: the addresses in Nomad's service registry. */
#pragma once

#include "service/util.h"

/* Follows the registry from now on. While Nomad cannot be reached, the last list stands. */
must_check int nomad_start(struct err *e);

/* Returns an object with a key for each address. Fails until Nomad has first answered. */
json_t *nomad_addresses(struct err *e);
/* Returns true until Nomad has first answered. */
bool nomad_lists(const char *address);
