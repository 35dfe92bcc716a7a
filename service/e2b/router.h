/* Finds a request's route in E2B's API, and checks that its client may call that. */
#pragma once

#include "service/e2b/access_tokens.h"

/* The control plane. */
extern const struct route *const sandbox_routes, *const template_routes;
extern const struct route *const secret_routes, *const monitoring_routes;
/* The ports of a sandbox. */
extern const struct route *const process_routes, *const file_routes, *const file_transfer_routes;
extern const struct route *const interpreter_routes, port_proxy_route;
request_fn route_health;

/* Makes @server serve the API for @service. */
void router_install(struct http_server *server, struct service *service);
/* Sets the request's route, and its tenant or its guest. */
must_check int router_admit(struct request *req, struct err *e);
/* A handler that succeeds without a reply gives 204, or for an RPC an empty message. */
must_check int router_handle(struct request *req, struct err *e);

/* Returns the id in PORT-ID.DOMAIN, or else in the headers; or NULL. */
char *router_find_sandbox(const struct request *req, uint64_t *port);
/* Whether a request that names no sandbox is for the one that its signature identifies. */
bool router_is_signed_only(const struct request *req);
