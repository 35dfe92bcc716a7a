/* Takes a request to its route's handler, and turns the outcome into a reply. */
#pragma once

#include "api/http_server.h"
#include "vmm/vmm.h"

struct api {
	const char *instance_id;
	struct vmm vmm;
};

/* A server's answer(), with a struct api as its context. */
struct reply api_answer(void *context, const struct request *request);
