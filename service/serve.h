/* `wick serve`: puts the service, its API and any fleet node together, and runs them. */
#pragma once

#include "service/core/service.h"
#include "service/http/server.h"

/* Opens the store's database. Refuses a fleet node's store unless the caller @is_node. */
struct database *service_open_store(bool is_node, struct err *e);
/* Serves until SIGTERM or SIGINT, and exits. Returns only a failure. @node_name may be NULL. */
must_check int service_run(const struct service_settings *settings, struct http_server *server,
			   const char *node_name, struct err *e);
