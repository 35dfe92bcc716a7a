/* Points a saved configuration at the files, TAP devices and socket of the clone. */
#include "base/file_ref.h"
#include "vmm/snapshot.h"

/* A saved "fd:N" meant a descriptor of another request, and must not claim one of this. */
static int override_path(char **path, const char *replacement, const char *remedy, struct err *e)
{
	if (replacement) {
		free(*path);
		*path = xstrdup(replacement);
	} else if (file_ref_is_passed(*path)) {
		return fail(e, "the saved VM had it as a passed descriptor; give it in %s", remedy);
	}
	return 0;
}

static int override_drive(struct drive_config *drive, const struct drive_override *override,
			  struct err *e)
{
	char **layers = drive->layers.items;

	free(drive->reserve_path); /* which only a forged file has */
	drive->reserve_path = override->reserve_path ? xstrdup(override->reserve_path) : NULL;
	drive->skip_base_check = override->skip_base_check;
	if (override_path(&drive->path_on_host, override->path_on_host, "drive_overrides", e) < 0)
		return -1;
	if (!override->layers.items) {
		for (size_t i = 0; i < drive->layers.count; i++) {
			if (override_path(&layers[i], NULL, "drive_overrides", e) < 0)
				return wrap(e, "layer %zu", i);
		}
		return 0;
	}

	struct drive_config draft = *drive, next;
	draft.layers = override->layers;
	fields_copy(&drive_schema, &next, &draft);
	fields_free(&drive_schema, drive);
	*drive = next;
	return 0;
}

/* Sorts overrides, which begin with an id as the devices do, into the order of the devices. */
static int match(const struct vm_config *config, enum device_kind kind,
		 const struct field_list *overrides, size_t size,
		 const void *for_device[VIRTIO_DEVICES_MAX], struct err *e)
{
	for (size_t i = 0; i < overrides->count; i++) {
		const void *override = (const char *)overrides->items + i * size;
		const char *id = config_device_id(kind, override);
		const size_t index = config_find(config, kind, id);

		if (index == config_count(config, kind) || for_device[index])
			return fail(e,
				    "'%s' is repeated, or is not in the snapshot; name each of its "
				    "devices at most once",
				    id);
		for_device[index] = override;
	}
	return 0;
}

static int override_drives(struct vm_config *config, const struct field_list *overrides,
			   struct err *e)
{
	static const struct drive_override none;
	const void *for_drive[VIRTIO_DEVICES_MAX] = { 0 };

	if (match(config, DEVICE_DRIVE, overrides, sizeof(none), for_drive, e) < 0)
		return wrap(e, "drive_overrides");
	for (size_t i = 0; i < config->drives.count; i++) {
		if (override_drive(config_drive(config, i), for_drive[i] ?: &none, e) < 0)
			return wrap(e, "drive '%s'", config_drive(config, i)->drive_id);
	}
	return 0;
}

static int override_interfaces(struct vm_config *config, const struct field_list *overrides,
			       struct err *e)
{
	const void *for_interface[VIRTIO_DEVICES_MAX] = { 0 };

	if (match(config, DEVICE_NET, overrides, sizeof(struct network_override), for_interface,
		  e) < 0)
		return wrap(e, "network_overrides");
	for (size_t i = 0; i < config->interfaces.count; i++) {
		const struct network_override *override = for_interface[i];
		struct net_config *net = config_device(config, DEVICE_NET, i);

		if (override_path(&net->host_dev_name, override ? override->host_dev_name : NULL,
				  "network_overrides", e) < 0)
			return wrap(e, "interface '%s'", net->iface_id);
	}
	return 0;
}

static int override_memory(struct vm_config *config, const struct snapshot_load *request,
			   struct err *e)
{
	struct machine_config *machine = config->machine;
	const bool has_server = snapshot_load_has_server(request);

	if (has_server && request->parents.count)
		return fail(e, "parents: a page server brings all of RAM; leave them out");
	if (request->huge_pages)
		machine->huge_pages = request->huge_pages - 1;
	if (machine->huge_pages == HUGE_PAGES_2M && !has_server) {
		if (request->huge_pages)
			return fail(e, "huge_pages: a file is mapped in small pages; use the Uffd "
				       "back end, or leave it out");
		machine->huge_pages = HUGE_PAGES_NONE;
	}
	machine->track_dirty_pages = request->track_dirty_pages || request->enable_diff_snapshots ||
				     request->record_working_set;
	return request->huge_pages ? config_check(config, e) : 0;
}

static int override_vsock(struct vsock_config *vsock, const struct vsock_override *override,
			  struct err *e)
{
	free(vsock->calls_to); /* which only a forged file has */
	vsock->calls_to = override && override->calls_to ? xstrdup(override->calls_to) : NULL;
	return override_path(&vsock->uds_path, override ? override->uds_path : NULL,
			     "vsock_override", e);
}

int snapshot_override(struct vm_config *config, const struct snapshot_load *request, struct err *e)
{
	const struct vsock_override *vsock = request->vsock_override;

	if (override_drives(config, &request->drive_overrides, e) < 0 ||
	    override_interfaces(config, &request->network_overrides, e) < 0)
		return -1;
	for (size_t i = 0; i < config->pmem.count; i++) {
		const struct pmem_config *pmem = config_device(config, DEVICE_PMEM, i);

		if (file_ref_is_passed(pmem->path_on_host))
			return fail(e,
				    "pmem '%s': the saved VM had it as a passed descriptor; save "
				    "one that names it by path",
				    pmem->id);
	}
	if (vsock && !config->vsock)
		return fail(e, "vsock_override: the snapshot has no vsock device; leave it out");
	if (config->vsock && override_vsock(config->vsock, vsock, e) < 0)
		return wrap(e, "vsock");
	return override_memory(config, request, e);
}
