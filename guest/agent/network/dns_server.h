/*
 * The guest's DNS server. It gives each name that the host allows a stand-in address in
 * 198.19.0.0/16, so that the agent can ask the host for a connection by name. The table is in the
 * guest, so a snapshot holds it together with the programs that have cached the addresses.
 */
#pragma once

#include <netinet/in.h>

#include "base/loop.h"

must_check int dns_server_start(struct loop *loop, struct err *e);
/* Returns the name that @address stands for, or NULL. */
const char *dns_server_find_name(struct in_addr address);
