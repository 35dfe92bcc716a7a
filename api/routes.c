#include "api/routes.h"

#include "api/config_file.h"
#include "api/logger.h"
#include "api/metrics_sink.h"
#include "base/version.h"
#include "vmm/arch.h"
#include "vmm/device_update.h"
#include "vmm/snapshot.h"

static int get_instance(struct call *call)
{
	static const char *const states[] = { [VMM_RUNNING] = "Running", [VMM_PAUSED] = "Paused" };
	const char *state = states[call->vmm->state] ?: "Not started";

	call->result = json_pack("{ss ss ss ss ss}", "id", call->api->instance_id, "state", state,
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

/* The only built-in template is "None", which takes the place of a custom one. */
static int set_machine(struct call *call, const struct machine_config *machine)
{
	call->deprecated = json_is_string(json_object_get(call->json, "cpu_template"));
	if (vmm_set_machine(call->vmm, machine, &call->e) < 0)
		return -1;
	return call->deprecated ? vmm_set_cpu(call->vmm, NULL, &call->e) : 0;
}

static int put_machine(struct call *call)
{
	return set_machine(call, call->body);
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
	return set_machine(call, &machine);
}

static int put_cpu(struct call *call)
{
	return vmm_set_cpu(call->vmm, call->body, &call->e);
}

static int put_boot_source(struct call *call)
{
	return vmm_set_boot_source(call->vmm, call->body, call->passed, &call->e);
}

/* The route's schema tells the kind of device. */
static int put_device(struct call *call)
{
	enum device_kind kind = 0;

	while (config_device_schema(kind) != call->route->schema)
		kind++;
	call->deprecated = kind == DEVICE_VSOCK && ((struct vsock_config *)call->body)->vsock_id;
	return vmm_set_device(call->vmm, kind, call->body, call->passed, &call->e);
}

static int patch_drive(struct call *call)
{
	return vmm_update_drive(call->vmm, call->body, call->passed, &call->e);
}

static int patch_interface(struct call *call)
{
	return vmm_update_interface(call->vmm, call->body, &call->e);
}

static int patch_pmem(struct call *call)
{
	return vmm_update_pmem(call->vmm, call->body, &call->e);
}

static int patch_fs(struct call *call)
{
	return vmm_update_fs(call->vmm, call->body, call->passed, &call->e);
}

static int put_serial(struct call *call)
{
	return vmm_set_serial(call->vmm, call->body, call->passed, &call->e);
}

static int put_logger(struct call *call)
{
	return logger_apply(call->body, call->passed, &call->e);
}

static int put_metrics(struct call *call)
{
	return metrics_sink_open(call->body, call->api->instance_id, call->vmm, call->passed,
				 &call->e);
}

struct action {
	enum { ACTION_START, ACTION_FLUSH_METRICS, ACTION_CTRL_ALT_DEL } action_type;
};

static const struct schema action_schema = {
	.size = sizeof(struct action),
	.fields = FIELDS(FIELD(action, action_type, FIELD_ENUM, .required = true,
			       .names = NAMES("InstanceStart", "FlushMetrics", "SendCtrlAltDel"))),
};

static int put_action(struct call *call)
{
	static const char *const actions[] = { "start the microVM", "flush the metrics",
					       "press Ctrl-Alt-Del" };
	const unsigned type = ((struct action *)call->body)->action_type;

	call->action = actions[type];
	if (check_phase(call->vmm, type == ACTION_START ? CONFIGURES : AFTER_START, &call->e) < 0)
		return -1;
	if (type == ACTION_START)
		return vmm_start(call->vmm, &call->e);
	if (type == ACTION_CTRL_ALT_DEL)
		return arch_press_ctrl_alt_del(call->vmm->machine, &call->e);
	metrics_sink_flush();
	return 0;
}

#define GETS(name) &metrics.get_api_requests.name##_count
#define PUTS(name) &metrics.put_api_requests.name##_count, &metrics.put_api_requests.name##_fails
#define PATCHES(name) \
	&metrics.patch_api_requests.name##_count, &metrics.patch_api_requests.name##_fails

const struct route routes[] = {
	{ HTTP_GET, ANY_PHASE, "", NULL, get_instance, "describe the microVM",
	  GETS(instance_info) },
	{ HTTP_GET, ANY_PHASE, "version", NULL, get_version, "get the version", GETS(vmm_version) },
	{ HTTP_GET, ANY_PHASE, "vm/config", NULL, get_config, "get the configuration" },
	{ HTTP_GET, ANY_PHASE, "machine-config", NULL, get_machine, "describe the machine",
	  GETS(machine_cfg) },
	{ HTTP_PUT, CONFIGURES, "machine-config", &machine_schema, put_machine,
	  "configure the machine", PUTS(machine_cfg) },
	{ HTTP_PATCH, CONFIGURES, "machine-config", NULL, patch_machine, "configure the machine",
	  PATCHES(machine_cfg) },
	{ HTTP_PUT, BEFORE_START, "cpu-config", &cpu_schema, put_cpu, "configure the CPU",
	  PUTS(cpu_cfg) },
	{ HTTP_PUT, CONFIGURES, "boot-source", &boot_source_schema, put_boot_source,
	  "set the boot source", PUTS(boot_source) },
	{ HTTP_PUT, CONFIGURES, "drives/", &drive_schema, put_device, "set a drive", PUTS(drive) },
	{ HTTP_PATCH, AFTER_START, "drives/", &drive_patch_schema, patch_drive, "change a drive",
	  PATCHES(drive) },
	{ HTTP_PUT, CONFIGURES, "network-interfaces/", &net_schema, put_device, "set an interface",
	  PUTS(network) },
	{ HTTP_PATCH, AFTER_START, "network-interfaces/", &net_patch_schema, patch_interface,
	  "change an interface", PATCHES(network) },
	{ HTTP_PUT, CONFIGURES, "pmem/", &pmem_schema, put_device, "set a pmem device",
	  PUTS(pmem) },
	{ HTTP_PATCH, AFTER_START, "pmem/", &pmem_patch_schema, patch_pmem, "change a pmem device",
	  PATCHES(pmem) },
	{ HTTP_GET, AFTER_START, "balloon/statistics", NULL, get_balloon_statistics,
	  "get the balloon's statistics" },
	{ HTTP_GET, AFTER_START, "balloon/hinting/status", NULL, get_hinting_status,
	  "get the balloon's hinting status" },
	{ HTTP_GET, ANY_PHASE, "balloon", NULL, get_balloon, "describe the balloon",
	  .is_exact = true },
	{ HTTP_PUT, CONFIGURES, "balloon", &balloon_schema, put_device, "set the balloon" },
	{ HTTP_PATCH, AFTER_START, "balloon/statistics", &balloon_interval_schema, patch_balloon,
	  "change the balloon" },
	{ HTTP_PATCH, AFTER_START, "balloon/hinting/start", &hinting_start_schema,
	  patch_hinting_start, "start the balloon's hinting", .body_is_optional = true },
	{ HTTP_PATCH, AFTER_START, "balloon/hinting/stop", NULL, patch_hinting_stop,
	  "stop the balloon's hinting", .body_is_optional = true },
	{ HTTP_PATCH, AFTER_START, "balloon", &balloon_amount_schema, patch_balloon,
	  "change the balloon", .is_exact = true },
	{ HTTP_PUT, CONFIGURES, "vsock", &vsock_schema, put_device, "set a socket device",
	  PUTS(vsock) },
	{ HTTP_PUT, CONFIGURES, "entropy", &entropy_schema, put_device, "set the entropy device" },
	{ HTTP_PUT, CONFIGURES, "fs", &fs_schema, put_device, "set the file system device" },
	{ HTTP_PATCH, AFTER_START, "fs", &fs_patch_schema, patch_fs,
	  "connect the file system device" },
	{ HTTP_PUT, BEFORE_START, "serial", &serial_schema, put_serial, "set up the serial port",
	  PUTS(serial) },
	{ HTTP_PUT, BEFORE_START, "logger", &logger_schema, put_logger, "set up the logger",
	  PUTS(logger) },
	{ HTTP_PUT, BEFORE_START, "metrics", &metrics_schema, put_metrics, "set up the metrics",
	  PUTS(metrics) },
	{ HTTP_PUT, CONFIGURES, "mmds/config", &mmds_schema, put_mmds_config,
	  "configure the metadata service", PUTS(mmds) },
	{ HTTP_GET, ANY_PHASE, "mmds", NULL, get_mmds, "get the metadata", GETS(mmds) },
	{ HTTP_PUT, ANY_PHASE, "mmds", NULL, change_mmds, "set the metadata", PUTS(mmds),
	  .is_exact = true, .body_is_data = true },
	{ HTTP_PATCH, ANY_PHASE, "mmds", NULL, change_mmds, "change the metadata", PATCHES(mmds),
	  .body_is_data = true },
	{ HTTP_PUT, ANY_PHASE, "actions", &action_schema, put_action, "take an action",
	  PUTS(actions) },
	{ HTTP_PATCH, AFTER_START, "vm", &vm_patch_schema, patch_vm,
	  "pause or resume the microVM" },
	{ HTTP_PUT, AFTER_START, "snapshot/create", &snapshot_create_schema, put_snapshot_create,
	  "create a snapshot" },
	{ HTTP_PUT, AFTER_START, "snapshot/fork", &snapshot_fork_schema, put_snapshot_fork,
	  "fork the microVM" },
	{ HTTP_PUT, AFTER_START, "snapshot/working-set", &working_set_schema, put_working_set,
	  "write the working set" },
	{ HTTP_PUT, RESTORES, "snapshot/prepare", &snapshot_prepare_schema, put_snapshot_prepare,
	  "prepare for a snapshot" },
	{ HTTP_PUT, RESTORES, "snapshot/load", &snapshot_load_schema, put_snapshot_load,
	  "load a snapshot" },
};

const size_t route_count = ARRAY_SIZE(routes);

const struct route unsupported_routes[] = {
	{ HTTP_DELETE, .path = "drives/", .action = "unplug a drive" },
	{ HTTP_DELETE, .path = "network-interfaces/", .action = "unplug an interface" },
	{ HTTP_DELETE, .path = "pmem/", .action = "unplug a pmem device" },
	{ HTTP_GET, .path = "hotplug/memory", .action = "describe hot-plugged memory" },
	{ HTTP_PUT, .path = "hotplug/memory", .action = "set up hot-plugged memory" },
	{ HTTP_PATCH, .path = "hotplug/memory", .action = "resize hot-plugged memory" },
};

const size_t unsupported_route_count = ARRAY_SIZE(unsupported_routes);
