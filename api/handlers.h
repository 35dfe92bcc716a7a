/* One request, on its way through its route's handler. */
#pragma once

#include "api/dispatch.h"

struct call {
	struct api *api;
	struct vmm *vmm;
	const struct passed_fds *passed;
	json_t *json;
	void *body; /* parsed by the route's schema */

	const char *action; /* for messages */
	json_t *result;
	bool deprecated;
	bool is_too_large; /* a refusal is then 413 */
	const char *fault_code;
	struct err e;
};

enum phase {
	ANY_PHASE,
	BEFORE_START,
	CONFIGURES, /* before a cold boot; afterwards no snapshot can be loaded */
	RESTORES,
	AFTER_START,
};

must_check int check_phase(const struct vmm *vmm, enum phase phase, struct err *e);
