/* The routes of Firecracker's API and of Wick's additions to it, and their handlers. */
#pragma once

#include "api/dispatch.h"

/* One request, on its way through its route's handler. */
struct call {
	const struct route *route;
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

typedef int route_handler(struct call *call);

enum phase {
	ANY_PHASE,
	BEFORE_START,
	CONFIGURES, /* before a cold boot; afterwards no snapshot can be loaded */
	RESTORES,
	AFTER_START,
};

must_check int check_phase(const struct vmm *vmm, enum phase phase, struct err *e);

struct route {
	enum http_method method;
	enum phase phase;
	const char *path; /* a final '/' is followed by an id */
	const struct schema *schema;
	route_handler *handle;
	const char *action;
	struct metric *calls, *refusals;
	bool is_exact; /* or else a misspelt longer path would end up here */
	bool body_is_optional;
	bool body_is_data; /* any JSON value, which may be secret */
};

/* The first match wins, so a longer path stands before one that it begins with. */
extern const struct route routes[];
extern const size_t route_count;

/* Firecracker's routes that Wick refuses by name. Each has only a method, a path and an action. */
extern const struct route unsupported_routes[];
extern const size_t unsupported_route_count;

/* balloon_routes.c */
extern const struct schema balloon_amount_schema, balloon_interval_schema, hinting_start_schema;
route_handler get_balloon, patch_balloon, get_balloon_statistics;
route_handler get_hinting_status, patch_hinting_start, patch_hinting_stop;

/* mmds_routes.c */
route_handler get_mmds, change_mmds, put_mmds_config;

/* snapshot_routes.c */
extern const struct schema vm_patch_schema, working_set_schema;
route_handler patch_vm, put_snapshot_create, put_snapshot_fork, put_working_set;
route_handler put_snapshot_prepare, put_snapshot_load;
