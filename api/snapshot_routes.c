/* The handlers that pause, save and restore. */
#include "api/routes.h"
#include "vmm/snapshot.h"
#include "vmm/working_set.h"

/* Firecracker times each request in two threads. Wick has one, and so reports its time twice. */
#define RECORD_LATENCY(name, start)                                                \
	(metrics.latencies_us.name.value = metrics.latencies_us.vmm_##name.value = \
		 (monotonic_ns() - (start)) / 1000)

struct vm_patch {
	enum { WANT_PAUSED, WANT_RESUMED } state;
};

const struct schema vm_patch_schema = {
	.size = sizeof(struct vm_patch),
	.fields = FIELDS(FIELD(vm_patch, state, FIELD_ENUM, .required = true,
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

int put_snapshot_fork(struct call *call)
{
	uint64_t paused_ns;

	if (snapshot_fork(call->vmm, call->body, call->passed, &paused_ns, &call->e) < 0)
		return -1;
	call->result = json_pack("{sI}", "paused_us", (json_int_t)(paused_ns / 1000));
	return 0;
}

struct working_set_request {
	char *working_set_path;
};

const struct schema working_set_schema = {
	.size = sizeof(struct working_set_request),
	.fields = FIELDS(PATH_FIELD(working_set_request, working_set_path, .required = true)),
};

int put_working_set(struct call *call)
{
	const struct working_set_request *request = call->body;

	return working_set_write(call->vmm->machine, request->working_set_path, call->passed,
				 &call->e);
}

/* Tells a manager whether to discard the snapshot or to look at the host. */
static int restore_failed(struct call *call)
{
	if (err_is_about_stored_file(&call->e))
		call->fault_code = call->e.code == ERR_CORRUPT ? "corrupt" : "incompatible";
	else
		call->fault_code = "host";
	return -1;
}

int put_snapshot_prepare(struct call *call)
{
	if (snapshot_prepare(call->vmm, call->body, call->passed, &call->e) < 0)
		return restore_failed(call);
	return 0;
}

int put_snapshot_load(struct call *call)
{
	const struct snapshot_load *load = call->body;
	const uint64_t start = monotonic_ns();

	if (!load->snapshot_path && call->vmm->state != VMM_PREPARED)
		return fail(&call->e, "missing field 'snapshot_path'; add it");
	if (call->vmm->is_restored && (load->snapshot_path || load->mem_backend ||
				       load->mem_file_path || load->parents.count))
		return fail(&call->e,
			    "the state and the memory have been prepared; leave their files out");
	if (!call->vmm->is_restored && !load->mem_backend == !load->mem_file_path)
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
