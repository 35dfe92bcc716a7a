#include "api/config_file.h"

#include <fcntl.h>
#include <inttypes.h>

#include "api/logger.h"
#include "api/metrics_sink.h"
#include "base/fd.h"
#include "base/file.h"
#include "vmm/device_update.h"

#define CONFIG_FILE_MAX (4 * MiB)

/* What a config file holds besides the configuration that a snapshot keeps. */
struct process_config {
	struct logger_config *logger;
	struct metrics_config *metrics;
};

static const struct schema process_schema = {
	.size = sizeof(struct process_config),
	.fields = FIELDS(FIELD(process_config, logger, FIELD_OBJECT, .nullable = true,
			       .schema = &logger_schema),
			 FIELD(process_config, metrics, FIELD_OBJECT, .nullable = true,
			       .schema = &metrics_schema),
			 UNSUPPORTED_FIELD("memory-hotplug")),
	.ignores_unknown = true,
};

/* The file may be a pipe, as with a shell's process substitution. */
static json_t *read_json(const char *path, uint64_t size_max, struct err *e)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	scoped_buffer text = { 0 };

	if (fd >= 0 && file_read(fd, size_max, &text) == 0)
		return json_parse(text.bytes, text.len, e);
	if (errno != EFBIG)
		(void)fail_errno(e, "read");
	else
		(void)fail(e, "it is over %" PRIu64 " MiB; check the path", size_max / MiB);
	return NULL;
}

int config_file_load_metadata(struct vmm *vmm, const char *path, struct err *e)
{
	/* The limit is on the compact form, and a file may be indented. */
	json_auto_t *json = read_json(path, ALIGN_UP(4 * vmm->mmds.size_max, MiB) + CONFIG_FILE_MAX,
				      e);

	if (!json || vmm_change_metadata(vmm, json, false, e) < 0)
		return wrap(e, "metadata file %s", path);
	return 0;
}

/* The machine may be left out, and the CPU template may be in a file of its own. */
static int fill_in_defaults(const struct vmm *vmm, json_t *json, struct err *e)
{
	json_t *machine = json_object_get(json, "machine-config");
	const char *cpu_path = json_string_value(json_object_get(json, "cpu-config"));
	json_t *cpu = cpu_path ? read_json(cpu_path, CONFIG_FILE_MAX, e) : NULL;

	if (cpu_path && !cpu)
		return wrap(e, "cpu-config %s", cpu_path);
	if (cpu)
		json_object_set_new(json, "cpu-config", cpu);
	if (!machine || json_is_null(machine))
		json_object_set_new(json, "machine-config",
				    fields_print(&machine_schema, vmm->config.machine));
	return 0;
}

static int apply(struct api *api, const struct vm_config *config,
		 const struct process_config *process, struct err *e)
{
	struct vmm *vmm = &api->vmm;

	if (process->logger && logger_apply(process->logger, NULL, e) < 0)
		return wrap(e, "logger");
	if (process->metrics &&
	    metrics_sink_open(process->metrics, api->instance_id, vmm, NULL, e) < 0)
		return wrap(e, "metrics");
	if (vmm_set_machine(vmm, config->machine, e) < 0 || vmm_set_cpu(vmm, config->cpu, e) < 0 ||
	    vmm_set_boot_source(vmm, config->boot, NULL, e) < 0)
		return -1;
	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++) {
		for (size_t i = 0; i < config_count(config, kind); i++) {
			if (vmm_set_device(vmm, kind, config_device(config, kind, i), NULL, e) < 0)
				return -1;
		}
	}
	return config->mmds ? vmm_set_mmds(vmm, config->mmds, e) : 0;
}

int config_file_start(struct api *api, const char *path, struct err *e)
{
	json_auto_t *json = read_json(path, CONFIG_FILE_MAX, e);
	struct process_config process = { 0 };
	struct vm_config config = { 0 };
	const bool applied = json && fill_in_defaults(&api->vmm, json, e) == 0 &&
			     fields_parse(&vm_schema, json, &config, e) == 0 &&
			     fields_parse(&process_schema, json, &process, e) == 0 &&
			     apply(api, &config, &process, e) == 0;

	fields_free(&vm_schema, &config);
	fields_free(&process_schema, &process);
	if (!applied)
		return wrap(e, "config file %s", path);
	if (vmm_start(&api->vmm, e) < 0)
		return wrap(e, "start the microVM");
	metrics_sink_start();
	return 0;
}

json_t *config_file_print(const struct vm_config *config)
{
	struct boot_source no_source = { .kernel_image_path = "" };
	struct vm_config shown = *config;

	shown.boot = shown.boot ?: &no_source;
	shown.cpu = NULL; /* as in Firecracker */

	json_t *json = fields_print(&vm_schema, &shown);
	json_object_update_new(json, fields_print(&process_schema, &(struct process_config){ 0 }));
	return json;
}
