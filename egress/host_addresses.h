/* Asks the routing tables whether an address belongs to this host. */
#pragma once

#include "base/err.h"
#include "proto/address.h"

must_check int host_addresses_open(struct err *e);
/* Returns true when in doubt. Sends no packet. */
bool host_has_address(const struct address *address);
