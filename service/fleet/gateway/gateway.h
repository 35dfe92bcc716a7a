/* `wick gateway`: passes the clients' requests to a fleet's nodes. Its only state is caches. */
#pragma once

#include "service/http/server.h"

/* Serves until SIGTERM or SIGINT, and exits. Returns only a failure. */
must_check int gateway_run(struct http_server *server, struct err *e);
