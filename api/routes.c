#include "api/routes.h"

#include <ctype.h>
#include <string.h>

#include "api/balloon_routes.h"
#include "api/config_file.h"
#include "api/logger.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "vmm/live.h"
#include "vmm/snapshot.h"

enum phase {
	ANY_PHASE,
	BEFORE_START,
	CONFIGURES, /* before a cold boot; afterwards no snapshot can be loaded */
	RESTORES,
	AFTER_START,
};

struct route {
	enum http_method method;
	enum phase phase;
	const char *path; /* a final '/' is followed by an id */
	const struct schema *schema;
	int (*handle)(struct call *call);
	const char *action;
	bool body_is_optional;
};

static int get_instance(struct call *call)
{
	const enum vmm_state state = call->vmm->state;

	call->result = json_pack("{ss ss ss ss ss}", "id", call->api->instance_id, "state",
				 state == VMM_RUNNING ? "Running" :
				 state == VMM_PAUSED  ? "Paused" :
							"Not started",
				 "vmm_version", FIRECRACKER_API_LEVEL, "app_name", "Firecracker",
				 "wick_version", WICK_VERSION);
	return 0;
}

static int get_version(struct call *call)
{
	call->result = json_pack("{ss}", "firecracker_version", FIRECRACKER_API_LEVEL);
	return 0;
}

static int get_machine(struct call *call)
{
	call->result = fields_print(&machine_schema, call->vmm->config.machine);
	return 0;
}

static int get_config(struct call *call)
{
	call->result = config_file_print(&call->vmm->config);
	return 0;
}

static int put_machine(struct call *call)
{
	call->deprecated = json_is_string(json_object_get(call->json, "cpu_template"));
	return vmm_set_machine(call->vmm, call->body, &call->e);
}

static int patch_machine(struct call *call)
{
	json_auto_t *merged = fields_print(&machine_schema, call->vmm->config.machine);
	struct machine_config machine = { 0 };
	bool changes_something = false;
	const char *name;
	json_t *value;

	json_object_foreach(call->json, name, value) {
		if (!json_is_null(value) || !json_object_get(merged, name))
			json_object_set(merged, name, value);
		changes_something |= !json_is_null(value);
	}
	if (fields_parse(&machine_schema, merged, &machine, &call->e) < 0)
		return -1;
	if (!changes_something)
		return fail(&call->e, "the body sets no field; give an object with at least one");
	call->deprecated = json_is_string(json_object_get(call->json, "cpu_template"));
	return vmm_set_machine(call->vmm, &machine, &call->e);
}

static int put_boot_source(struct call *call)
{
	return vmm_set_boot_source(call->vmm, call->body, call->passed, &call->e);
}

static int put_drive(struct call *call)
{
	return vmm_set_device(call->vmm, DEVICE_DRIVE, call->body, call->passed, &call->e);
}

static int patch_drive(struct call *call)
{
	return live_update_drive(call->vmm, call->body, call->passed, &call->e);
}

static int put_interface(struct call *call)
{
	return vmm_set_device(call->vmm, DEVICE_NET, call->body, call->passed, &call->e);
}

static int patch_interface(struct call *call)
{
	return live_update_interface(call->vmm, call->body, &call->e);
}

static int put_pmem(struct call *call)
{
	return vmm_set_device(call->vmm, DEVICE_PMEM, call->body, call->passed, &call->e);
}

static int patch_pmem(struct call *call)
{
	return live_update_pmem(call->vmm, call->body, &call->e);
}

static int put_entropy(struct call *call)
{
	return vmm_set_device(call->vmm, DEVICE_ENTROPY, call->body, call->passed, &call->e);
}

static int put_serial(struct call *call)
{
	return vmm_set_serial(call->vmm, call->body, call->passed, &call->e);
}

static int put_logger(struct call *call)
{
	return logger_apply(call->body, call->passed, &call->e);
}

static int put_vsock(struct call *call)
{
	const struct vsock_config *vsock = call->body;

	call->deprecated = vsock->vsock_id != NULL;
	return vmm_set_device(call->vmm, DEVICE_VSOCK, vsock, call->passed, &call->e);
}

static int check_phase(const struct vmm *vmm, enum phase phase, struct err *e)
{
	const bool started = vmm->state == VMM_RUNNING || vmm->state == VMM_PAUSED;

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

struct action {
	enum { ACTION_START, ACTION_CTRL_ALT_DEL } action_type;
};

static const struct schema action_schema = {
	sizeof(struct action),
	FIELDS(FIELD(action, action_type, FIELD_ENUM, .required = true,
		     .names = NAMES("InstanceStart", "SendCtrlAltDel"))),
};

static int put_action(struct call *call)
{
	const bool starts = ((struct action *)call->body)->action_type == ACTION_START;

	call->action = starts ? "start the microVM" : "press Ctrl-Alt-Del";
	if (check_phase(call->vmm, starts ? CONFIGURES : AFTER_START, &call->e) < 0)
		return -1;
	return starts ? vmm_start(call->vmm, &call->e) :
			vmm_press_ctrl_alt_del(call->vmm, &call->e);
}

struct vm_patch {
	enum { WANT_PAUSED, WANT_RESUMED } state;
};

static const struct schema vm_patch_schema = {
	sizeof(struct vm_patch),
	FIELDS(FIELD(vm_patch, state, FIELD_ENUM, .required = true,
		     .names = NAMES("Paused", "Resumed"))),
};

static int patch_vm(struct call *call)
{
	if (((struct vm_patch *)call->body)->state == WANT_PAUSED)
		vmm_pause(call->vmm);
	else
		vmm_resume(call->vmm);
	return 0;
}

static int put_snapshot_create(struct call *call)
{
	if (call->vmm->state != VMM_PAUSED)
		return fail(&call->e, "the microVM is running; pause it with PATCH /vm first");
	return snapshot_create(call->vmm, call->body, call->passed, &call->e);
}

/* Tells a manager whether to discard the snapshot or to look at the host. */
static int restore_failed(struct call *call)
{
	static const char *const codes[] = {
		[ERR_OTHER] = "host",
		[ERR_CORRUPT] = "corrupt",
		[ERR_INCOMPATIBLE] = "incompatible",
	};

	call->fault_code = codes[call->e.kind];
	return -1;
}

static int put_snapshot_prepare(struct call *call)
{
	const struct snapshot_prepare *prepare = call->body;

	if (snapshot_prepare(call->vmm, prepare->snapshot_path, call->passed, &call->e) < 0)
		return restore_failed(call);
	return 0;
}

static int put_snapshot_load(struct call *call)
{
	const struct snapshot_load *load = call->body;

	if (!load->snapshot_path && call->vmm->state != VMM_PREPARED)
		return fail(&call->e, "missing field 'snapshot_path'; add it");
	if (!load->mem_backend == !load->mem_file_path)
		return fail(&call->e, "give exactly one of mem_backend and mem_file_path");
	call->deprecated = load->mem_file_path || load->enable_diff_snapshots;
	if (snapshot_load(call->vmm, load, call->passed, &call->e) == 0)
		return 0;
	call->vmm->must_exit = true;
	call->vmm->exit_code = 1;
	call->vmm->end_reason = "load-failed";
	return restore_failed(call);
}

/* The first match wins, so a longer path stands before one that it begins with. */
static const struct route routes[] = {
	{ HTTP_GET, ANY_PHASE, "", NULL, get_instance, "describe the microVM" },
	{ HTTP_GET, ANY_PHASE, "version", NULL, get_version, "get the version" },
	{ HTTP_GET, ANY_PHASE, "vm/config", NULL, get_config, "get the configuration" },
	{ HTTP_GET, ANY_PHASE, "machine-config", NULL, get_machine, "describe the machine" },
	{ HTTP_PUT, CONFIGURES, "machine-config", &machine_schema, put_machine,
	  "configure the machine" },
	{ HTTP_PATCH, CONFIGURES, "machine-config", NULL, patch_machine, "configure the machine" },
	{ HTTP_PUT, CONFIGURES, "boot-source", &boot_source_schema, put_boot_source,
	  "set the boot source" },
	{ HTTP_PUT, CONFIGURES, "drives/", &drive_schema, put_drive, "set a drive" },
	{ HTTP_PATCH, AFTER_START, "drives/", &drive_patch_schema, patch_drive, "change a drive" },
	{ HTTP_PUT, CONFIGURES, "network-interfaces/", &net_schema, put_interface,
	  "set an interface" },
	{ HTTP_PATCH, AFTER_START, "network-interfaces/", &net_patch_schema, patch_interface,
	  "change an interface" },
	{ HTTP_PUT, CONFIGURES, "pmem/", &pmem_schema, put_pmem, "set a pmem device" },
	{ HTTP_PATCH, AFTER_START, "pmem/", &pmem_patch_schema, patch_pmem,
	  "change a pmem device" },
	{ HTTP_GET, AFTER_START, "balloon/statistics", NULL, get_balloon_statistics,
	  "get the balloon's statistics" },
	{ HTTP_GET, AFTER_START, "balloon/hinting/status", NULL, get_hinting_status,
	  "get the balloon's hinting status" },
	{ HTTP_GET, ANY_PHASE, "balloon", NULL, get_balloon, "describe the balloon" },
	{ HTTP_PUT, CONFIGURES, "balloon", &balloon_schema, put_balloon, "set the balloon" },
	{ HTTP_PATCH, AFTER_START, "balloon/statistics", &balloon_interval_schema,
	  patch_balloon_statistics, "change the balloon" },
	{ HTTP_PATCH, AFTER_START, "balloon/hinting/start", &hinting_start_schema,
	  patch_hinting_start, "start the balloon's hinting", .body_is_optional = true },
	{ HTTP_PATCH, AFTER_START, "balloon/hinting/stop", NULL, patch_hinting_stop,
	  "stop the balloon's hinting", .body_is_optional = true },
	{ HTTP_PATCH, AFTER_START, "balloon", &balloon_amount_schema, patch_balloon,
	  "change the balloon" },
	{ HTTP_PUT, CONFIGURES, "vsock", &vsock_schema, put_vsock, "set a socket device" },
	{ HTTP_PUT, CONFIGURES, "entropy", &entropy_schema, put_entropy, "set the entropy device" },
	{ HTTP_PUT, BEFORE_START, "serial", &serial_schema, put_serial, "set up the serial port" },
	{ HTTP_PUT, BEFORE_START, "logger", &logger_schema, put_logger, "set up the logger" },
	{ HTTP_PUT, ANY_PHASE, "actions", &action_schema, put_action, "take an action" },
	{ HTTP_PATCH, AFTER_START, "vm", &vm_patch_schema, patch_vm,
	  "pause or resume the microVM" },
	{ HTTP_PUT, AFTER_START, "snapshot/create", &snapshot_create_schema, put_snapshot_create,
	  "create a snapshot" },
	{ HTTP_PUT, RESTORES, "snapshot/prepare", &snapshot_prepare_schema, put_snapshot_prepare,
	  "prepare for a snapshot" },
	{ HTTP_PUT, RESTORES, "snapshot/load", &snapshot_load_schema, put_snapshot_load,
	  "load a snapshot" },
};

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
	return path + len + (path[len] == '/');
}

/* The id is the first field of its body. */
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
	if (!json_is_object(call->json))
		return fail(&call->e, "the body is not a JSON object; send one");
	if (!route->schema)
		return 0;
	call->body = xzalloc(route->schema->size);
	if (fields_parse(route->schema, call->json, call->body, &call->e) < 0)
		return -1;
	return takes_id(route) ? check_id(route, match(route, request->path), call) : 0;
}

static int follow(const struct route *route, const struct request *request, struct call *call)
{
	call->action = route->action;

	int result = parse_body(route, request, call);
	if (result == 0)
		result = check_phase(call->vmm, route->phase, &call->e);
	if (result == 0 && route->phase == CONFIGURES)
		call->vmm->state = VMM_CONFIGURING;
	if (result == 0)
		result = route->handle(call);
	if (call->body)
		fields_free(route->schema, call->body);
	free(call->body);
	json_decref(call->json);
	return result < 0 ? wrap(&call->e, "%s", call->action) : 0;
}

static int dispatch(const struct request *request, struct call *call)
{
	if (call->vmm->must_exit)
		return fail(&call->e, "the monitor is ending; start a new one");
	for (const struct route *route = routes; route < routes + ARRAY_SIZE(routes); route++) {
		if (route->method == request->method && match(route, request->path))
			return follow(route, request, call);
	}
	return fail(&call->e, "%s %s: there is no such route; check the method and the path",
		    http_method_name(request->method), request->path);
}

struct reply routes_answer(void *context, const struct request *request)
{
	struct api *api = context;
	struct call call = { .api = api, .vmm = &api->vmm, .passed = request->passed };
	int status = 200;

	log_debug("%s %s %.*s", http_method_name(request->method), request->path,
		  (int)request->body_len, request->body);
	if (dispatch(request, &call) < 0) {
		log_error("Refused: %s", call.e.text);
		text_sanitize(call.e.text, strlen(call.e.text));
		call.result = json_pack("{ss ss*}", "fault_message", call.e.text, "fault_code",
					call.fault_code);
		status = 400;
	}

	json_auto_t *result = call.result;
	return (struct reply){
		.status = result ? status : 204,
		.body = result ? json_dumps(result, JSON_COMPACT) : NULL,
		.deprecated = call.deprecated,
	};
}
