#pragma once

#include "service/util.h"

/* Opens what is stored, for the commands that manage keys too. */
must_check int service_open_store(struct err *e);
/* Serves with the global settings, and exits after SIGTERM or SIGINT. Returns only a failure. */
must_check int service_run(struct err *e);
