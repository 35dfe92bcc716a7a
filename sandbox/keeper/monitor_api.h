/* An HTTP client for a monitor's public API. */
#pragma once

#include <jansson.h>

#include "base/net/unix_socket.h"
#include "sandbox/keeper/monitor_process.h"

/* Takes @body, which may be NULL, as may @passed. A refusal becomes the error. */
must_check int monitor_call(struct monitor *monitor, const char *method, const char *path,
			    json_t *body, const struct passed_fds *passed, struct err *e);
/* The same, and gives the reply's body. */
must_check int monitor_ask(struct monitor *monitor, const char *method, const char *path,
			   json_t *body, const struct passed_fds *passed, json_t **result,
			   struct err *e);
