#include "vmm/snapshot.h"

#include <string.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/kvm/device.h"
#include "snapshot/visit_fields.h"
#include "vmm/arch.h"
#include "vmm/restore_timing.h"
#include "vmm/uffd_backend.h"
#include "vmm/vmgenid.h"
#include "vmm/working_set.h"

#define SAVE_FIELDS                                                           \
	PATH_FIELD(snapshot_create, snapshot_path, .required = true),         \
		PATH_FIELD(snapshot_create, mem_file_path, .required = true), \
		FIELD(snapshot_create, snapshot_type, FIELD_ENUM, .names = NAMES("Full", "Diff"))

const struct schema snapshot_create_schema = { .size = sizeof(struct snapshot_create),
					       .fields = FIELDS(SAVE_FIELDS) };

const struct schema snapshot_prepare_schema = {
	.size = sizeof(struct snapshot_prepare),
	.fields = FIELDS(PATH_FIELD(snapshot_prepare, snapshot_path, .required = true),
			 PATH_FIELD(snapshot_prepare, mem_file_path),
			 PATH_FIELD(snapshot_prepare, working_set_path)),
};

static const struct schema memory_backend_schema = {
	.size = sizeof(struct memory_backend),
	.fields = FIELDS(FIELD(memory_backend, backend_type, FIELD_ENUM, .required = true,
			       .names = NAMES("File", "Uffd")),
			 PATH_FIELD(memory_backend, backend_path, .required = true)),
};

#define DRIVE_FILE_FIELDS                                                                      \
	FIELD(drive_override, drive_id, FIELD_STRING, .required = true, .max = DEVICE_ID_MAX), \
		PATH_FIELD(drive_override, path_on_host, .nullable = true),                    \
		FIELD(drive_override, layers, FIELD_STRINGS, .nullable = true,                 \
		      .max = DRIVE_LAYERS_MAX)

static const struct schema drive_swap_schema = {
	.size = sizeof(struct drive_override),
	.fields = FIELDS(DRIVE_FILE_FIELDS),
};

static const struct schema drive_override_schema = {
	.size = sizeof(struct drive_override),
	.fields = FIELDS(DRIVE_FILE_FIELDS, PATH_FIELD(drive_override, reserve_path),
			 FIELD(drive_override, skip_base_check, FIELD_BOOL)),
};

const struct schema snapshot_fork_schema = {
	.size = sizeof(struct snapshot_create),
	.fields = FIELDS(SAVE_FIELDS,
			 FIELD(snapshot_create, drive_overrides, FIELD_LIST,
			       .max = VIRTIO_DEVICES_MAX, .schema = &drive_swap_schema)),
};

static const struct schema network_override_schema = {
	.size = sizeof(struct network_override),
	.fields = FIELDS(FIELD(network_override, iface_id, FIELD_STRING, .required = true,
			       .max = DEVICE_ID_MAX),
			 FIELD(network_override, host_dev_name, FIELD_STRING, .required = true,
			       .max = DEVICE_ID_MAX)),
	.ignores_unknown = true,
};

static const struct schema vsock_override_schema = {
	.size = sizeof(struct vsock_override),
	.fields = FIELDS(PATH_FIELD(vsock_override, uds_path, .required = true),
			 PATH_FIELD(vsock_override, calls_to)),
	.ignores_unknown = true,
};

static const struct schema parent_schema = {
	.size = sizeof(struct snapshot_files_ref),
	.fields = FIELDS(PATH_FIELD(snapshot_files_ref, snapshot_path, .required = true),
			 PATH_FIELD(snapshot_files_ref, mem_file_path, .required = true),
			 FIELD(snapshot_files_ref, is_merged, FIELD_BOOL)),
};

const struct schema snapshot_load_schema = {
	.size = sizeof(struct snapshot_load),
	.fields = FIELDS(PATH_FIELD(snapshot_load, snapshot_path),
			 FIELD(snapshot_load, mem_backend, FIELD_OBJECT, .nullable = true,
			       .schema = &memory_backend_schema),
			 PATH_FIELD(snapshot_load, mem_file_path, .nullable = true),
			 FIELD(snapshot_load, track_dirty_pages, FIELD_BOOL),
			 FIELD(snapshot_load, enable_diff_snapshots, FIELD_BOOL),
			 FIELD(snapshot_load, resume_vm, FIELD_BOOL),
			 FIELD(snapshot_load, parents, FIELD_LIST, .max = MEMORY_CHAIN_MAX,
			       .schema = &parent_schema),
			 PATH_FIELD(snapshot_load, working_set_path),
			 FIELD(snapshot_load, record_working_set, FIELD_BOOL),
			 FIELD(snapshot_load, clock_realtime, FIELD_BOOL),
			 FIELD(snapshot_load, huge_pages, FIELD_ENUM,
			       .names = NAMES("Snapshot", "None", "Transparent", "2M")),
			 FIELD(snapshot_load, vsock_override, FIELD_OBJECT, .nullable = true,
			       .schema = &vsock_override_schema),
			 FIELD(snapshot_load, drive_overrides, FIELD_LIST,
			       .max = VIRTIO_DEVICES_MAX, .schema = &drive_override_schema),
			 FIELD(snapshot_load, network_overrides, FIELD_LIST,
			       .max = VIRTIO_DEVICES_MAX, .schema = &network_override_schema)),
};

void snapshot_visit_config(struct visitor *v, struct vm_config *config)
{
	struct err cause;

	visit_begin(v, "CONF");
	visit_fields(v, &vm_schema, config);
	if (v->loading && !v->failed && config_check(config, &cause) < 0)
		visit_refuse(v, "%s", cause.text);
	if (visit_optional(v, config->narrow_address_bits))
		visit_u8(v, &config->narrow_address_bits);
	visit_require(v, config->narrow_address_bits < KVM_ADDRESS_BITS_USUAL,
		      "the address width is impossible");
	visit_end(v);
}

int snapshot_describe(const char *path, uint32_t *version, struct err *e)
{
	scoped_state_file file = { 0 };
	const int result = state_file_open(&file, path, NULL, OWN_MACHINE, e);

	*version = file.version;
	return result < 0 && (e->code != ERR_INCOMPATIBLE || !file.version) ? -1 : 0;
}

static bool is_same_cpu(const struct cpu_config *a, const struct cpu_config *b)
{
	json_auto_t *first = a ? fields_print(&cpu_schema, a) : json_null();
	json_auto_t *second = b ? fields_print(&cpu_schema, b) : json_null();

	return json_equal(first, second);
}

static bool machine_fits(const struct vm_config *prepared, const struct vm_config *config)
{
	return prepared->machine->vcpu_count == config->machine->vcpu_count &&
	       prepared->machine->mem_size_mib == config->machine->mem_size_mib &&
	       prepared->machine->smt == config->machine->smt &&
	       config_device_count(prepared) == config_device_count(config) &&
	       is_same_cpu(prepared->cpu, config->cpu);
}

static int read_state(const char *ref, const struct passed_fds *passed, struct state_file *file,
		      struct visitor *v, struct memory_info *memory, struct vm_config *config,
		      struct err *e)
{
	if (state_file_open(file, ref, passed, OWN_MACHINE, e) < 0)
		return -1;
	*v = state_file_visitor(file, true, e);
	memory_info_visit(v, memory);
	snapshot_visit_config(v, config);
	restore_phase_end(PHASE_READ);
	return v->failed ? wrap(e, "state file %s", ref) : 0;
}

static int ensure_machine(struct vmm *vmm, const char *ref, const struct vm_config *config,
			  struct err *e)
{
	if (!vmm->machine)
		vmm->machine = machine_create(&vmm->host, config, e);
	else if (!machine_fits(&vmm->config, config))
		return fail(e,
			    "state file %s: its vCPUs, RAM or device count differ from those "
			    "that were prepared; prepare a monitor for it",
			    ref);
	return vmm->machine ? 0 : -1;
}

static int prepare_machine(struct vmm *vmm, const char *state_ref, const struct passed_fds *passed,
			   struct err *e)
{
	scoped_state_file file = { 0 };
	struct vm_config config = { 0 };
	struct memory_info memory = { 0 };
	struct visitor v;

	if (read_state(state_ref, passed, &file, &v, &memory, &config, e) < 0 ||
	    ensure_machine(vmm, state_ref, &config, e) < 0) {
		fields_free(&vm_schema, &config);
		return -1;
	}
	fields_free(&vm_schema, &vmm->config);
	state_file_free(&vmm->prepared);
	free(vmm->prepared_ref);
	vmm->config = config;
	vmm->prepared = file;
	vmm->prepared_memory = memory;
	vmm->prepared_memory.is_from_dirty_log = config.machine->track_dirty_pages;
	vmm->prepared_at = v.at;
	vmm->prepared_ref = xstrdup(state_ref);
	vmm->state = VMM_PREPARED;
	file.body = (struct buffer){ 0 };
	return 0;
}

static int map_files(struct vmm *vmm, const struct field_list *parent_list, const char *ref,
		     const struct passed_fds *passed, struct err *e)
{
	const struct snapshot_files_ref *parents = parent_list->items;
	struct guest_memory *memory = &vmm->machine->memory;
	struct memory_chain chain = { .ram = memory->host, .size = memory->size };

	for (size_t i = 0; i < parent_list->count; i++) {
		if (memory_chain_add_files(&chain, &parents[i], OWN_MACHINE, passed, e) < 0)
			return -1;
	}
	if (memory_chain_add(&chain, &vmm->prepared_memory, ref, passed, e) < 0)
		return -1;
	guest_memory_set_file_backed(memory);
	return 0;
}

int snapshot_prepare(struct vmm *vmm, const struct snapshot_prepare *request,
		     const struct passed_fds *passed, struct err *e)
{
	scoped_working_set set = { 0 };

	if (vmm->is_restored)
		return fail(e, "its memory has been prepared already; load it, or start another "
			       "monitor");
	if (request->working_set_path && !request->mem_file_path)
		return fail(e, "working_set_path needs mem_file_path; give both");
	if (working_set_read(&set, request->working_set_path, passed, e) < 0 ||
	    prepare_machine(vmm, request->snapshot_path, passed, e) < 0)
		return -1;
	if (!request->mem_file_path)
		return 0;
	if (working_set_check(&set, vmm->machine, e) < 0 ||
	    arch_prepare_to_prefault(vmm->machine, e) < 0 ||
	    map_files(vmm, &(struct field_list){ 0 }, request->mem_file_path, passed, e) < 0)
		return -1;
	vmm->is_restored = true;
	working_set_prefault(&set, vmm->machine);
	return 0;
}

static int map_memory(struct vmm *vmm, const struct snapshot_load *request,
		      const struct passed_fds *passed, struct err *e)
{
	const char *ref = request->mem_backend ? request->mem_backend->backend_path :
						 request->mem_file_path;
	const struct machine_config *config = vmm->config.machine;
	struct machine *machine = vmm->machine;

	if (!snapshot_load_has_server(request)) {
		if (!vmm->is_restored && map_files(vmm, &request->parents, ref, passed, e) < 0)
			return -1;
	} else if (machine_set_huge_pages(machine, config->huge_pages, e) < 0 ||
		   page_server_connect(machine, ref, passed, e) < 0) {
		return -1;
	}
	vmm->is_restored = true;
	vmm->last_snapshot = vmm->prepared_memory.id;
	if (request->record_working_set)
		working_set_begin_recording(machine);
	restore_phase_end(PHASE_MEMORY);
	return config->track_dirty_pages ? machine_track_dirty_pages(machine, e) : 0;
}

static int apply_state(struct vmm *vmm, const struct snapshot_load *request, struct err *e)
{
	struct visitor v = state_file_visitor(&vmm->prepared, true, e);

	restore_phase_end(PHASE_DEVICES);
	v.at = vmm->prepared_at;
	vmm->machine->advance_clock = request->clock_realtime;
	machine_visit(&v, vmm->machine);
	if (visit_finish(&v) < 0)
		return wrap(e, "state file %s", vmm->prepared_ref);
	state_file_free(&vmm->prepared);
	machine_forked(vmm->machine);
	if (vmgenid_renew(&vmm->machine->memory, e) < 0)
		return -1;
	arch_announce_clone(vmm->machine);
	return 0;
}

int snapshot_load(struct vmm *vmm, const struct snapshot_load *request,
		  const struct passed_fds *passed, struct err *e)
{
	scoped_working_set set = { 0 };

	restore_timing_begin();
	if (working_set_read(&set, request->working_set_path, passed, e) < 0 ||
	    (request->snapshot_path &&
	     prepare_machine(vmm, request->snapshot_path, passed, e) < 0) ||
	    working_set_check(&set, vmm->machine, e) < 0)
		return -1;
	if (snapshot_override(&vmm->config, request, e) < 0 ||
	    map_memory(vmm, request, passed, e) < 0 || vmm_create_devices(vmm, passed, e) < 0 ||
	    vmm_plug_devices(vmm, e) < 0 || apply_state(vmm, request, e) < 0) {
		/* A socket left behind would make the next attempt fail for another reason. */
		if (vmm->devices[DEVICE_VSOCK][0] &&
		    !file_ref_is_passed(vmm->config.vsock->uds_path))
			unlink(vmm->config.vsock->uds_path);
		return -1;
	}
	restore_phase_end(PHASE_STATE);
	working_set_prefault(&set, vmm->machine);
	restore_phase_end(PHASE_PREFAULT);
	vmm->state = VMM_PAUSED;
	if (request->resume_vm)
		vmm_resume(vmm);
	restore_timing_log();
	return 0;
}
