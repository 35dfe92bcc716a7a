/* The listeners of a sandbox's published ports. Their clients go to the proxy. */
#pragma once

#include "sandbox/keeper/proxy_process.h"

/* Listens on the new ports of @network, and writes into it those that the system has chosen. */
must_check int ports_open(struct proxy *proxy, json_t *network, struct err *e);
/* Closes all but the ports of @network, which may be NULL. */
void ports_close_others(json_t *network);
