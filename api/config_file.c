#include "api/config_file.h"

#include <fcntl.h>
#include <inttypes.h>

#include "api/logger.h"
#include "base/fd.h"

#define CONFIG_FILE_MAX (4 * MiB)
#define READ_SIZE (16 * KiB)

/* What a config file holds besides the configuration that a snapshot keeps. */
struct process_config {
	struct logger_config *logger;
};

static const struct schema process_schema = {
	sizeof(struct process_config),
	FIELDS(FIELD(process_config, logger, FIELD_OBJECT, .nullable = true,
		     .schema = &logger_schema),
	       UNSUPPORTED_FIELD("metrics"), UNSUPPORTED_FIELD("cpu-config"),
	       UNSUPPORTED_FIELD("mmds-config"), UNSUPPORTED_FIELD("memory-hotplug")),
	.ignores_unknown = true,
};

/* It may be a pipe, as with a shell's process substitution. */
static json_t *read_json(const char *path, struct err *e)
{
	scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	scoped_buffer text = { 0 };
	ssize_t got = -1;

	while (fd >= 0 && text.len <= CONFIG_FILE_MAX &&
	       (got = read(fd, buffer_reserve(&text, READ_SIZE), READ_SIZE)) > 0)
		text.len += got;
	if (got == 0)
		return json_parse(text.bytes, text.len, e);
	if (got < 0)
		(void)fail_errno(e, "read");
	else
		(void)fail(e, "it is over %" PRIu64 " MiB; check the path", CONFIG_FILE_MAX / MiB);
	return NULL;
}

static int apply(struct vmm *vmm, const struct vm_config *config,
		 const struct process_config *process, struct err *e)
{
	if (process->logger && logger_apply(process->logger, NULL, e) < 0)
		return wrap(e, "logger");
	if (vmm_set_machine(vmm, config->machine, e) < 0 ||
	    vmm_set_boot_source(vmm, config->boot, NULL, e) < 0)
		return -1;
	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++) {
		for (size_t i = 0; i < config_count(config, kind); i++) {
			if (vmm_set_device(vmm, kind, config_device(config, kind, i), NULL, e) < 0)
				return -1;
		}
	}
	return 0;
}

int config_file_start(struct vmm *vmm, const char *path, struct err *e)
{
	json_auto_t *json = read_json(path, e);
	struct process_config process = { 0 };
	struct vm_config config = { 0 };

	if (!json)
		return wrap(e, "config file %s", path);

	json_t *machine = json_object_get(json, "machine-config");
	if (!machine || json_is_null(machine))
		json_object_set_new(json, "machine-config",
				    fields_print(&machine_schema, vmm->config.machine));

	bool applied = fields_parse(&vm_schema, json, &config, e) == 0 &&
		       fields_parse(&process_schema, json, &process, e) == 0 &&
		       apply(vmm, &config, &process, e) == 0;
	fields_free(&vm_schema, &config);
	fields_free(&process_schema, &process);
	if (!applied)
		return wrap(e, "config file %s", path);
	return vmm_start(vmm, e) < 0 ? wrap(e, "start the microVM") : 0;
}

json_t *config_file_print(const struct vm_config *config)
{
	struct boot_source no_source = { .kernel_image_path = "" };
	struct vm_config shown = *config;

	shown.boot = shown.boot ?: &no_source;

	json_t *json = fields_print(&vm_schema, &shown);
	json_object_update_new(json, fields_print(&process_schema, &(struct process_config){ 0 }));
	return json;
}
