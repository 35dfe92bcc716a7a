#include "api/snapshot_routes.h"

#include "vmm/snapshot.h"

/* Firecracker times each of these in two threads. Here there is one. */
#define RECORD_LATENCY(name, start)                                                \
	(metrics.latencies_us.name.value = metrics.latencies_us.vmm_##name.value = \
		 (monotonic_ns() - (start)) / 1000)

struct vm_patch {
	enum { WANT_PAUSED, WANT_RESUMED } state;
};

const struct schema vm_patch_schema = {
	sizeof(struct vm_patch),
	FIELDS(FIELD(vm_patch, state, FIELD_ENUM, .required = true,
		     .names = NAMES("Paused", "Resumed"))),
};

int patch_vm(struct call *call)
{
	const uint64_t start = monotonic_ns();

	if (((struct vm_patch *)call->body)->state == WANT_PAUSED) {
		vmm_pause(call->vmm);
		RECORD_LATENCY(pause_vm, start);
	} else {
		vmm_resume(call->vmm);
		RECORD_LATENCY(resume_vm, start);
	}
	return 0;
}

int put_snapshot_create(struct call *call)
{
	const struct snapshot_create *create = call->body;
	const uint64_t start = monotonic_ns();

	if (call->vmm->state != VMM_PAUSED)
		return fail(&call->e, "the microVM is running; pause it with PATCH /vm first");
	if (snapshot_create(call->vmm, create, call->passed, &call->e) < 0)
		return -1;
	if (create->snapshot_type == SNAPSHOT_DIFF)
		RECORD_LATENCY(diff_create_snapshot, start);
	else
		RECORD_LATENCY(full_create_snapshot, start);
	return 0;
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

int put_snapshot_prepare(struct call *call)
{
	const struct snapshot_prepare *prepare = call->body;

	if (snapshot_prepare(call->vmm, prepare->snapshot_path, call->passed, &call->e) < 0)
		return restore_failed(call);
	return 0;
}

int put_snapshot_load(struct call *call)
{
	const struct snapshot_load *load = call->body;
	const uint64_t start = monotonic_ns();

	if (!load->snapshot_path && call->vmm->state != VMM_PREPARED)
		return fail(&call->e, "missing field 'snapshot_path'; add it");
	if (!load->mem_backend == !load->mem_file_path)
		return fail(&call->e, "give exactly one of mem_backend and mem_file_path");
	call->deprecated = load->mem_file_path || load->enable_diff_snapshots;
	if (snapshot_load(call->vmm, load, call->passed, &call->e) == 0) {
		RECORD_LATENCY(load_snapshot, start);
		return 0;
	}
	call->vmm->must_exit = true;
	call->vmm->exit_code = 1;
	call->vmm->end_reason = "load-failed";
	return restore_failed(call);
}
