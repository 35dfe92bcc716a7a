/* Whether an address is this host's, as its routing tables say at the moment. */
#pragma once

#include "base/err.h"
#include "proto/address.h"

must_check int own_addresses_open(struct err *e);
/* Says yes if it cannot tell. Sends no packet. */
bool address_is_own(const struct address *address);
