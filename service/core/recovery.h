/* Rebuilds instances from their rows, after a restart or when a sandbox comes from another node. */
#pragma once

#include "service/core/instance.h"

must_check int recovery_run(struct service *service, struct err *e);
struct instance *recovery_read_row(struct service *service, json_t *row, struct err *e);
/* Opens the instance's sandbox and registers it, or forgets the instance if there is none. */
must_check int recovery_attach(struct instance *inst, struct err *e);
