#include "vmm/config.h"

#include <ctype.h>
#include <string.h>

const struct schema machine_schema = {
	sizeof(struct machine_config),
	FIELDS(FIELD(machine_config, vcpu_count, FIELD_U32, .required = true, .min = 1,
		     .max = VCPUS_MAX),
	       FIELD(machine_config, mem_size_mib, FIELD_U32, .required = true, .min = 1,
		     .max = MEMORY_MIB_MAX),
	       FIELD(machine_config, smt, FIELD_BOOL),
	       FIELD(machine_config, track_dirty_pages, FIELD_BOOL),
	       FIELD(machine_config, huge_pages, FIELD_ENUM, .names = NAMES("None")),
	       FIELD(machine_config, cpu_template, FIELD_ENUM, .nullable = true, .unprinted = true,
		     .names = NAMES("None"))),
};

const struct schema boot_source_schema = {
	sizeof(struct boot_source),
	FIELDS(FIELD(boot_source, kernel_image_path, FIELD_STRING, .required = true,
		     .max = FIELD_PATH_MAX),
	       FIELD(boot_source, initrd_path, FIELD_STRING, .nullable = true,
		     .max = FIELD_PATH_MAX),
	       FIELD(boot_source, boot_args, FIELD_STRING, .nullable = true,
		     .max = CMDLINE_MAX - 1)),
};

#define PART(json_name, member, field_kind, ...)        \
	{ .name = (json_name),                          \
	  .offset = offsetof(struct vm_config, member), \
	  .kind = field_kind,                           \
	  __VA_ARGS__ }

const struct schema vm_schema = {
	sizeof(struct vm_config),
	FIELDS(PART("machine-config", machine, FIELD_OBJECT, .required = true,
		    .schema = &machine_schema),
	       PART("boot-source", boot, FIELD_OBJECT, .required = true,
		    .schema = &boot_source_schema),
	       PART("drives", drives, FIELD_LIST, .max = VIRTIO_DEVICES_MAX,
		    .schema = &drive_schema),
	       PART("vsock", vsock, FIELD_OBJECT, .nullable = true, .schema = &vsock_schema)),
};

size_t config_find_drive(const struct vm_config *config, const char *id)
{
	size_t i = 0;

	while (i < config->drives.count && strcmp(config_drive(config, i)->drive_id, id) != 0)
		i++;
	return i;
}

size_t config_device_count(const struct vm_config *config)
{
	return config->drives.count + (config->vsock != NULL);
}

static bool all_are(const char *text, int (*is_allowed)(int))
{
	for (; text && *text; text++) {
		if (!is_allowed((unsigned char)*text))
			return false;
	}
	return true;
}

static int is_uuid_character(int c)
{
	return isalnum(c) || c == '-' || c == '/' || c == '=';
}

static int check_drive(const struct vm_config *config, size_t index, struct err *e)
{
	const struct drive_config *drive = config_drive(config, index);

	if (config_find_drive(config, drive->drive_id) != index)
		return fail(e, "its id is taken; choose another");
	if (drive->is_root_device && index != 0)
		return fail(e, "there is a root device already; set is_root_device on only one");
	if (!all_are(drive->partuuid, is_uuid_character))
		return fail(e, "partuuid is not a partition UUID; give the one that blkid shows");
	return 0;
}

int config_check(const struct vm_config *config, struct err *e)
{
	const struct machine_config *machine = config->machine;

	if (machine->smt && machine->vcpu_count > 1 && machine->vcpu_count % 2)
		return fail(e, "vcpu_count is %u, and smt pairs vCPUs; give 1 or an even number",
			    machine->vcpu_count);
	if (config->boot && !all_are(config->boot->boot_args, isprint))
		return fail(e, "boot_args holds a line break or another character that is not "
			       "printable ASCII; remove it");
	if (config_device_count(config) > VIRTIO_DEVICES_MAX)
		return fail(e, "a microVM has at most %d virtio devices; use fewer",
			    VIRTIO_DEVICES_MAX);
	for (size_t i = 0; i < config->drives.count; i++) {
		if (check_drive(config, i, e) < 0)
			return wrap(e, "drive '%s'", config_drive(config, i)->drive_id);
	}
	return 0;
}
