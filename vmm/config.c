#include "vmm/config.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

const struct schema machine_schema = {
	.size = sizeof(struct machine_config),
	.fields = FIELDS(FIELD(machine_config, vcpu_count, FIELD_U32, .required = true, .min = 1,
			       .max = VCPUS_MAX),
			 FIELD(machine_config, mem_size_mib, FIELD_U32, .required = true, .min = 1,
			       .max = MEMORY_MIB_MAX),
			 FIELD(machine_config, smt, FIELD_BOOL),
			 FIELD(machine_config, track_dirty_pages, FIELD_BOOL),
			 FIELD(machine_config, huge_pages, FIELD_ENUM,
			       .names = NAMES("None", "Transparent", "2M")),
			 FIELD(machine_config, cpu_template, FIELD_ENUM, .nullable = true,
			       .unprinted = true, .names = NAMES("None"))),
};

const struct schema boot_source_schema = {
	.size = sizeof(struct boot_source),
	.fields = FIELDS(PATH_FIELD(boot_source, kernel_image_path, .required = true),
			 PATH_FIELD(boot_source, initrd_path, .nullable = true),
			 FIELD(boot_source, boot_args, FIELD_STRING, .nullable = true,
			       .max = CMDLINE_MAX - 1)),
};

#define PART(json_name, member, field_kind, ...)        \
	{ .name = (json_name),                          \
	  .offset = offsetof(struct vm_config, member), \
	  .kind = field_kind,                           \
	  __VA_ARGS__ }

/* The devices come first, so that a kind is an index. */
static const struct field vm_fields[] = {
	[DEVICE_BALLOON] = PART("balloon", balloon, FIELD_OBJECT, .nullable = true,
				.schema = &balloon_schema),
	[DEVICE_DRIVE] = PART("drives", drives, FIELD_LIST, .max = VIRTIO_DEVICES_MAX,
			      .schema = &drive_schema),
	[DEVICE_NET] = PART("network-interfaces", interfaces, FIELD_LIST, .max = VIRTIO_DEVICES_MAX,
			    .schema = &net_schema),
	[DEVICE_PMEM] = PART("pmem", pmem, FIELD_LIST, .max = VIRTIO_DEVICES_MAX,
			     .schema = &pmem_schema),
	[DEVICE_VSOCK] = PART("vsock", vsock, FIELD_OBJECT, .nullable = true,
			      .schema = &vsock_schema),
	[DEVICE_ENTROPY] = PART("entropy", entropy, FIELD_OBJECT, .nullable = true,
				.schema = &entropy_schema),
	[DEVICE_FS] = PART("fs", fs, FIELD_OBJECT, .nullable = true, .unprinted_if_empty = true,
			   .schema = &fs_schema),
	PART("machine-config", machine, FIELD_OBJECT, .required = true, .schema = &machine_schema),
	PART("boot-source", boot, FIELD_OBJECT, .required = true, .schema = &boot_source_schema),
	PART("cpu-config", cpu, FIELD_OBJECT, .nullable = true, .schema = &cpu_schema),
	PART("mmds-config", mmds, FIELD_OBJECT, .nullable = true, .schema = &mmds_schema),
	{ 0 },
};

const struct schema vm_schema = { .size = sizeof(struct vm_config),
				  .fields = vm_fields,
				  .ignores_unknown = true };

static bool is_listed(enum device_kind kind)
{
	return vm_fields[kind].kind == FIELD_LIST;
}

static struct field_list devices_of(const struct vm_config *config, enum device_kind kind)
{
	const void *member = (const char *)config + vm_fields[kind].offset;
	void *const *only = member;

	return is_listed(kind) ? *(const struct field_list *)member :
				 (struct field_list){ .items = *only, .count = *only != NULL };
}

void config_borrow_devices(struct vm_config *config, enum device_kind kind, void *devices,
			   size_t count)
{
	void *member = (char *)config + vm_fields[kind].offset;

	if (is_listed(kind))
		*(struct field_list *)member = (struct field_list){ .items = devices,
								    .count = count };
	else
		*(void **)member = devices;
}

const struct schema *config_device_schema(enum device_kind kind)
{
	return vm_fields[kind].schema;
}

size_t config_count(const struct vm_config *config, enum device_kind kind)
{
	return devices_of(config, kind).count;
}

void *config_device(const struct vm_config *config, enum device_kind kind, size_t index)
{
	return (char *)devices_of(config, kind).items + index * vm_fields[kind].schema->size;
}

/* The id is the first field. */
const char *config_device_id(enum device_kind kind, const void *device)
{
	return is_listed(kind) ? *(char *const *)device : "";
}

size_t config_find(const struct vm_config *config, enum device_kind kind, const char *id)
{
	size_t i = 0;

	while (i < config_count(config, kind) &&
	       strcmp(config_device_id(kind, config_device(config, kind, i)), id) != 0)
		i++;
	return i;
}

size_t config_device_count(const struct vm_config *config)
{
	size_t count = 0;

	for (enum device_kind kind = 0; kind < DEVICE_KINDS; kind++)
		count += config_count(config, kind);
	return count;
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

	if (config_find(config, DEVICE_DRIVE, drive->drive_id) != index)
		return fail(e, "its id is taken; choose another");
	if (drive->is_root_device && index != 0)
		return fail(e, "there is a root device already; set is_root_device on only one");
	if (!all_are(drive->partuuid, is_uuid_character))
		return fail(e, "partuuid is not a partition UUID; give the one that blkid shows");
	return 0;
}

static int check_interface(const struct vm_config *config, size_t index, struct err *e)
{
	const struct net_config *all = config->interfaces.items, *net = &all[index];
	uint8_t mac[6];

	if (config_find(config, DEVICE_NET, net->iface_id) != index)
		return fail(e, "its id is taken; choose another");
	if (net->guest_mac && !parse_mac(net->guest_mac, mac))
		return fail(e, "guest_mac '%s' is malformed; give six hex pairs with colons",
			    net->guest_mac);
	for (size_t i = 0; net->guest_mac && i < index; i++) {
		if (all[i].guest_mac && strcasecmp(all[i].guest_mac, net->guest_mac) == 0)
			return fail(e, "interface '%s' has the same guest_mac; choose another",
				    all[i].iface_id);
	}
	return 0;
}

static int check_pmem(const struct vm_config *config, struct err *e)
{
	bool has_root = config->drives.count && config_drive(config, 0)->is_root_device;

	for (size_t i = 0; i < config->pmem.count; i++) {
		const struct pmem_config *pmem = config_device(config, DEVICE_PMEM, i);

		if (config_find(config, DEVICE_PMEM, pmem->id) != i)
			return fail(e, "pmem '%s': its id is taken; choose another", pmem->id);
		if (pmem->root_device && has_root)
			return fail(e,
				    "pmem '%s': there is a root device already; make only one "
				    "the root",
				    pmem->id);
		has_root |= pmem->root_device;
	}
	return 0;
}

/* Returns 0 unless the address is link-local, and outside the blocks that RFC 3927 reserves. */
static uint32_t parse_mmds_address(const struct mmds_config *mmds)
{
	uint32_t address;

	if (inet_pton(AF_INET, mmds->ipv4_address ?: MMDS_DEFAULT_ADDRESS, &address) != 1)
		return 0;
	return ntohl(address) >= 0xa9fe0100 && ntohl(address) <= 0xa9fefeff ? address : 0;
}

uint32_t config_mmds_address(const struct vm_config *config, const char *iface_id)
{
	for (size_t i = 0; config->mmds && i < config->mmds->network_interfaces.count; i++) {
		if (strcmp(((char **)config->mmds->network_interfaces.items)[i], iface_id) == 0)
			return parse_mmds_address(config->mmds);
	}
	return 0;
}

static int check_mmds(const struct vm_config *config, struct err *e)
{
	const struct field_list *ids = &config->mmds->network_interfaces;

	if (ids->count == 0)
		return fail(e, "network_interfaces is empty; name at least one");
	for (size_t i = 0; i < ids->count; i++) {
		const char *id = ((char **)ids->items)[i];

		if (config_find(config, DEVICE_NET, id) == config->interfaces.count)
			return fail(e, "there is no interface '%.255s'; add it first", id);
	}
	if (!parse_mmds_address(config->mmds))
		return fail(e,
			    "ipv4_address '%s' is invalid; give one from 169.254.1.0 to "
			    "169.254.254.255",
			    config->mmds->ipv4_address);
	return 0;
}

int config_check(const struct vm_config *config, struct err *e)
{
	const struct machine_config *machine = config->machine;

	if (machine->smt && !cpu_has_smt)
		return fail(e, "smt is not supported on this architecture; leave it out");
	if (machine->smt && machine->vcpu_count > 1 && machine->vcpu_count % 2)
		return fail(e, "vcpu_count is %u, and smt pairs vCPUs; give 1 or an even number",
			    machine->vcpu_count);
	if (machine->huge_pages != HUGE_PAGES_NONE && machine->mem_size_mib % 2)
		return fail(e, "mem_size_mib is %u, and a huge page has 2 MiB; give an even number",
			    machine->mem_size_mib);
	if (config->cpu && cpu_config_check(config->cpu, e) < 0)
		return -1;
	if (config->mmds && check_mmds(config, e) < 0)
		return wrap(e, "MMDS");
	if (config_device_count(config) > VIRTIO_DEVICES_MAX)
		return fail(e, "a microVM has at most %d virtio devices; use fewer",
			    VIRTIO_DEVICES_MAX);
	for (size_t i = 0; i < config->drives.count; i++) {
		if (check_drive(config, i, e) < 0)
			return wrap(e, "drive '%s'", config_drive(config, i)->drive_id);
	}
	for (size_t i = 0; i < config->interfaces.count; i++) {
		const struct net_config *net = config_device(config, DEVICE_NET, i);

		if (check_interface(config, i, e) < 0)
			return wrap(e, "interface '%s'", net->iface_id);
	}
	if (config->fs && !*config->fs->tag)
		return fail(e, "the file system's tag is empty; give the name to mount it by");
	if (config->balloon && config->balloon->amount_mib > machine->mem_size_mib)
		return fail(e, "the balloon's %u MiB exceed the %u MiB of RAM; make it smaller",
			    config->balloon->amount_mib, machine->mem_size_mib);
	return check_pmem(config, e);
}
