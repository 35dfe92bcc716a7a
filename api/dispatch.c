#include "api/dispatch.h"

#include <ctype.h>
#include <string.h>

#include "api/metrics_sink.h"
#include "api/routes.h"
#include "base/log.h"
#include "base/text.h"

int check_phase(const struct vmm *vmm, enum phase phase, struct err *e)
{
	const bool started = vmm_has_started(vmm);

	if (phase == AFTER_START && !started)
		return fail(e, "not supported before starting the microVM; start it or load a "
			       "snapshot first");
	if (phase != ANY_PHASE && phase != AFTER_START && started)
		return fail(e, "not supported after starting the microVM; do it in a new monitor");
	if (phase == CONFIGURES && vmm->state == VMM_PREPARED)
		return fail(e,
			    "this monitor is prepared for a snapshot; load that, or use a new one");
	if (phase == RESTORES && vmm->state == VMM_CONFIGURING)
		return fail(e, "not allowed after configuring boot-specific resources; use a new "
			       "monitor");
	return 0;
}

static bool takes_id(const struct route *route)
{
	return *route->path && route->path[strlen(route->path) - 1] == '/';
}

/* Ignores leading slashes and surplus segments, as Firecracker does. Returns what follows. */
static const char *match(const struct route *route, const char *path)
{
	const size_t len = strlen(route->path) - takes_id(route);

	path += strspn(path, "/");
	if (strncmp(path, route->path, len) != 0 || (path[len] && path[len] != '/'))
		return NULL;
	path += len + (path[len] == '/');
	return route->is_exact && *path ? NULL : path;
}

/* The id in the path must equal the first field of the body. */
static int check_id(const struct route *route, const char *id, struct call *call)
{
	const struct field *field = &route->schema->fields[0];
	const char *in_body = json_string_value(json_object_get(call->json, field->name));
	const int len = (int)strcspn(id, "/");

	for (int i = 0; i < len || i == 0; i++) {
		if (!isalnum((unsigned char)id[i]) && id[i] != '_')
			return fail(&call->e, "'%.*s' is not an id; use letters, digits and '_'",
				    len, id);
	}
	if (strncmp(id, in_body, len) != 0 || in_body[len])
		return fail(&call->e, "the path says '%.*s' and %s says '%s'; make them the same",
			    len, id, field->name, in_body);
	return 0;
}

static int parse_body(const struct route *route, const struct request *request, struct call *call)
{
	if (route->method == HTTP_GET)
		return request->body_len ? fail(&call->e, "GET takes no body; leave it out") : 0;
	if (request->body_len == 0 && route->body_is_optional)
		return 0;
	if (request->body_len == 0)
		return fail(&call->e, "the request has no body; send JSON with Content-Length");
	if (request->passed->overflowed)
		return fail(&call->e, "not all passed descriptors could be kept; pass at most %d",
			    PASSED_FDS_MAX);
	call->json = json_parse(request->body, request->body_len, &call->e);
	if (!call->json)
		return -1;
	if (!route->body_is_data && !json_is_object(call->json))
		return fail(&call->e, "the body is not a JSON object; send one");
	if (!route->schema)
		return 0;
	call->body = xzalloc(route->schema->size);
	if (fields_parse(route->schema, call->json, call->body, &call->e) < 0)
		return -1;
	return takes_id(route) ? check_id(route, match(route, request->path), call) : 0;
}

static int handle(const struct route *route, const struct request *request, struct call *call)
{
	if (parse_body(route, request, call) < 0 ||
	    check_phase(call->vmm, route->phase, &call->e) < 0)
		return -1;
	if (route->phase == CONFIGURES)
		call->vmm->state = VMM_CONFIGURING;
	return route->handle(call);
}

static int run_route(const struct route *route, const struct request *request, struct call *call)
{
	const bool had_started = vmm_has_started(call->vmm);

	call->action = route->action;
	call->route = route;
	if (route->calls)
		metric_count(route->calls);

	const int result = handle(route, request, call);
	if (result < 0 && route->refusals)
		metric_count(route->refusals);
	if (call->deprecated)
		metric_count(&metrics.deprecated_api.deprecated_http_api_calls);
	if (!had_started && vmm_has_started(call->vmm))
		metrics_sink_start();
	if (call->body)
		fields_free(route->schema, call->body);
	free(call->body);
	json_decref(call->json);
	return result < 0 ? wrap(&call->e, "%s", call->action) : 0;
}

static const struct route *find_route(const struct route *table, size_t count,
				      const struct request *request)
{
	for (const struct route *route = table; route < table + count; route++) {
		if (route->method == request->method && match(route, request->path))
			return route;
	}
	return NULL;
}

static int dispatch(const struct request *request, struct call *call)
{
	const struct route *route = find_route(routes, route_count, request);
	const char *method = http_method_name(request->method);
	const bool shows_body = route && !route->body_is_data;

	log_debug("%s %s %.*s", method, request->path, shows_body ? (int)request->body_len : 0,
		  request->body);
	if (call->vmm->must_exit)
		return fail(&call->e, "the monitor is ending; start a new one");
	if (route)
		return run_route(route, request, call);

	route = find_route(unsupported_routes, unsupported_route_count, request);
	if (route)
		return fail(&call->e,
			    "%s: Wick does not support hot-plug; start a microVM that has what it "
			    "needs",
			    route->action);
	return fail(&call->e, "%s %s: there is no such route; check the method and the path",
		    method, request->path);
}

struct reply api_answer(void *context, const struct request *request)
{
	const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
	struct api *api = context;
	struct call call = { .api = api, .vmm = &api->vmm, .passed = request->passed };
	int status = 200;

	if (dispatch(request, &call) < 0) {
		log_error("Refused: %s", call.e.text);
		text_sanitize(call.e.text, strlen(call.e.text));
		call.result = json_pack("{ss ss*}", "fault_message", call.e.text, "fault_code",
					call.fault_code);
		status = call.is_too_large ? 413 : 400;
	}

	json_auto_t *result = call.result;
	return (struct reply){
		.status = result ? status : 204,
		.body = result ? json_dumps(result, flags) : NULL,
		.deprecated = call.deprecated,
	};
}
