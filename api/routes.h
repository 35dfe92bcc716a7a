/* Firecracker's API, and Wick's additions to it. */
#pragma once

#include "api/server.h"
#include "vmm/vmm.h"

struct api {
	const char *instance_id;
	struct vmm vmm;
};

/* A server's answer(), with a struct api as its context. */
struct reply routes_answer(void *context, const struct request *request);
