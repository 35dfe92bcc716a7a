/* Finds a call's plane and route, and who may make it. */
#pragma once

#include "service/e2b/access_tokens.h"

/* Of the control plane. */
extern const struct route *const sandbox_routes,
	*const template_routes, *const secret_routes, *const operation_routes;
/* Of a sandbox. */
extern const struct route *const process_routes, *const file_routes, *const transfer_routes,
									     *const code_routes;
extern const struct route guest_port_route;
request_fn route_health;

/* Sets the call's route and names, unless it has them. Returns whether it now does. */
bool router_find(struct request *req, const struct route *routes);
/* The id in PORT-ID.DOMAIN, or else in the headers; or NULL. */
char *router_find_sandbox(const struct request *req, uint64_t *port);
/* Whether a call that names no sandbox is for one all the same. */
bool router_is_signed_only(const struct request *req);

/* Once the head has come. Sets the route, and the tenant or the stay. */
must_check int router_admit(struct request *req, struct err *e);
must_check int router_answer(struct request *req, struct err *e);
