/* Who is in the fleet: the addresses in Nomad's service registry. */
#pragma once

#include "service/util.h"

/* Follows the registry from now on. While Nomad cannot be reached, the last list stands. */
must_check int nomad_start(struct err *e);

/* An object with a key for each; or NULL, with why, until Nomad has first answered. */
json_t *nomad_addresses(struct err *e);
/* Says yes if it cannot tell. */
bool nomad_lists(const char *address);
