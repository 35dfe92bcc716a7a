/* One request, on its way through its route's handler. */
#pragma once

#include "api/routes.h"

struct call {
	struct api *api;
	struct vmm *vmm;
	const struct passed_fds *passed;
	json_t *json;
	void *body; /* parsed by the route's schema */

	const char *action; /* for messages */
	json_t *result;
	bool deprecated;
	const char *fault_code;
	struct err e;
};
