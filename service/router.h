/* Finds a call's plane and route, and who may make it. */
#pragma once

#include "service/call.h"

/* Of the control plane. */
extern const struct route *const sandbox_routes,
	*const template_routes, *const secret_routes, *const operation_routes;
/* Of a sandbox. */
extern const struct route *const process_routes, *const file_routes, *const transfer_routes,
									     *const code_routes;
extern const struct route guest_port_route;

/* Once the head has come. Sets the route, and the tenant or the stay. */
must_check int router_admit(struct call *call, struct err *e);
must_check int router_answer(struct call *call, struct err *e);

#define ACCESS_TOKEN "access"
#define TRAFFIC_TOKEN "traffic"
#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"
