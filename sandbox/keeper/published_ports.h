/* The listeners of a sandbox's published ports. Their clients go to the proxy. */
#pragma once

#include "base/list.h"
#include "sandbox/keeper/proxy_process.h"

struct ports {
	struct list all;
	struct loop *loop;
	struct proxy *proxy;
};

/* Listens on those of @network's that are new, and writes the ports that it has chosen into it. */
must_check int ports_open(struct ports *ports, json_t *network, struct err *e);
/* Closes all but @network's, which may be NULL. */
void ports_close_others(struct ports *ports, json_t *network);
