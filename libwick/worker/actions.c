#include "libwick/worker/actions.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "libwick/wick.h"
#include "proto/rule.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/copy_files.h"
#include "sandbox/exec/result.h"
#include "sandbox/image/builder.h"
#include "sandbox/image/import.h"
#include "sandbox/sandbox.h"
#include "sandbox/template.h"

#define SOCKET (WORKER_FIRST_FD + JOB_SOCKET)
#define REFILL_DELAY_US 5000 /* on a busy host, the claimant's first command goes first */

_Static_assert((int)WICK_REMOVED == SANDBOX_REMOVED, "the library's states are the store's");

struct job {
	struct request request;
	struct sandbox given, made;
	struct job_reply reply;
};

static struct command_spec take_command(struct request *request)
{
	return (struct command_spec){
		.argv = request_list(request, "argument"),
		.env = request_list(request, "env"),
		.user = request_text(request, "user"),
		.dir = request_text(request, "workdir"),
		.wants_terminal = request_number(request, "terminal", 0, 1),
	};
}

static struct network_spec take_network(struct request *request)
{
	return (struct network_spec){
		.allow = request_list(request, "allow"),
		.secrets = request_list(request, "secret"),
		.publish = request_list(request, "publish"),
		.max_connections = request_number(request, "max_connections", 1,
						  SANDBOX_CONNECTIONS_MAX),
		.bytes_per_s = request_number(request, "net_bytes_per_s", 1, INT64_MAX),
		.max_traffic = request_number(request, "max_traffic", 1, INT64_MAX),
	};
}

static struct sandbox_limits take_limits(struct request *request)
{
	return (struct sandbox_limits){
		.processes = request_number(request, "max_processes", 1, SANDBOX_PROCESSES_MAX),
		.io_mib_per_s = request_number(request, "io_mib_per_s", 1, SANDBOX_MIB_MAX),
		.iops = request_number(request, "iops", 1, UINT32_MAX),
		.lifetime_s = request_number(request, "lifetime_s", 1, SANDBOX_SECONDS_MAX),
		.audit_bytes = request_number(request, "audit_bytes", 1, AUDIT_BYTES_MAX),
	};
}

static struct sandbox_spec take_spec(struct request *request)
{
	return (struct sandbox_spec){
		.name = request_text(request, "name"),
		.image = request_text(request, "image"),
		.template = request_text(request, "template"),
		.size = { .cpus = request_number(request, "cpus", 1, SANDBOX_CPUS_MAX),
			  .memory_mib = request_number(request, "memory_mib",
						       SANDBOX_MEMORY_MIB_MIN, SANDBOX_MIB_MAX),
			  .disk_mib = request_number(request, "disk_mib", 1, SANDBOX_MIB_MAX) },
		.limits = take_limits(request),
		.network = take_network(request),
		.defaults = take_command(request),
		.labels = request_list(request, "label"),
	};
}

static int import(struct job *job, struct err *e)
{
	const char *source = request_needed(&job->request, "source");
	const char *name = request_needed(&job->request, "name");

	return request_check(&job->request, e) ?: image_import(source, name, IMAGE_SIZE_MAX_MIB, e);
}

static int build(struct job *job, struct err *e)
{
	struct request *request = &job->request;
	const struct sandbox_spec base = take_spec(request);
	const struct progress progress = { .output_fd = request_fd(request, "stdout") };
	const struct template_spec spec = {
		.name = request_needed(request, "name"),
		.image = base.image,
		.size = base.size,
		.defaults = base.defaults,
		.network = base.network,
		.setup = request_list(request, "setup"),
		.start = request_text(request, "start"),
		.ready = request_text(request, "ready"),
		.timeout_s = request_number(request, "timeout_s", 1, SANDBOX_SECONDS_MAX) ?:
				     RECIPE_TIMEOUT_S,
	};

	if (base.template)
		return fail(e, "a template is built on an image; give no template_name");
	if (*base.network.publish)
		return fail(e, "a template has no published port; leave those out");
	return request_check(request, e) ?: template_build(&spec, &progress, e);
}

static int make(struct job *job, const struct sandbox_spec *spec, struct err *e)
{
	if (request_check(&job->request, e) < 0 ||
	    sandbox_create(&job->made, spec, &(struct progress){ .output_fd = -1 }, e) < 0)
		return -1;
	return visit_greet(&job->made.record, e);
}

static int create(struct job *job, struct err *e)
{
	const struct sandbox_spec spec = take_spec(&job->request);

	return make(job, &spec, e);
}

static int warm(struct job *job, struct err *e)
{
	struct sandbox_spec spec = take_spec(&job->request);

	if (spec.name || spec.limits.lifetime_s || *spec.network.publish)
		return fail(e, "a pool's sandboxes have no name, lifetime or published port; leave "
			       "those out");
	spec.is_brief = true;
	usleep(REFILL_DELAY_US);
	return make(job, &spec, e);
}

static int find(struct job *job, struct err *e)
{
	const char *id = request_needed(&job->request, "name");

	return request_check(&job->request, e) ?: sandbox_open(&job->made, id, e);
}

static int make_copy(struct job *job, bool is_snapshot, struct err *e)
{
	struct request *request = &job->request;
	const struct sandbox_limits limits = take_limits(request);
	const struct copy_spec spec = {
		.name = request_text(request, "name"),
		.is_snapshot = is_snapshot,
		.limits = request_number(request, "replaces_limits", 0, 1) ? &limits : NULL,
	};

	if (request_check(request, e) < 0)
		return -1;
	return sandbox_copy(&job->made, &job->given, &spec, e);
}

static int fork_given(struct job *job, struct err *e)
{
	return make_copy(job, false, e);
}

static int snapshot_given(struct job *job, struct err *e)
{
	return make_copy(job, true, e);
}

static int inspect(struct job *job, struct err *e)
{
	job->reply.state = keeper_find_state(&job->given.record, e);
	return job->reply.state < 0 ? -1 : 0;
}

static int allow(struct job *job, struct err *e)
{
	const struct network_spec spec = take_network(&job->request);

	return request_check(&job->request, e) ?: sandbox_allow(&job->given, &spec, e);
}

static int publish(struct job *job, struct err *e)
{
	char *strings[] = { (char *)request_needed(&job->request, "publish"), NULL };
	struct publication made;

	if (request_check(&job->request, e) < 0 || publication_parse(&made, strings[0], e) < 0 ||
	    sandbox_publish(&job->given, strings, e) < 0)
		return -1;

	json_t *all = sandbox_published(&job->given);
	const char *last = json_string_value(json_array_get(all, json_array_size(all) - 1));
	if (!made.outside.port && publication_parse(&made, last ?: "", e) < 0)
		return -1;
	job->reply.host_port = made.outside.port;
	return 0;
}

static int unpublish(struct job *job, struct err *e)
{
	char *strings[] = { (char *)request_needed(&job->request, "host_port"), NULL };

	return request_check(&job->request, e) ?: sandbox_unpublish(&job->given, strings, e);
}

static int exec(struct job *job, struct err *e)
{
	struct request *request = &job->request;
	struct record *record = &job->given.record;
	const struct command_spec given = take_command(request);
	json_auto_t *settings = json_incref(json_object_get(record->json, "settings"));
	scoped_command command = { 0 };
	struct exec_result result = { 0 };
	const struct exec_request how = {
		.command = &command.spec,
		.fds = { request_fd(request, "stdin"), request_fd(request, "stdout"),
			 request_fd(request, "stderr") },
		.signal_fd = SOCKET,
		.timeout_ns = NS_PER_MS * request_number(request, "timeout_ms", 1,
							 SANDBOX_SECONDS_MAX * UINT64_C(1000)),
		.output_max = request_number(request, "max_output", 1, UINT64_MAX),
	};

	if (request_check(request, e) < 0 || command_make(&command, &given, "", settings, e) < 0 ||
	    visit_exec(record, &how, request_list(request, "label"), &result, e) < 0)
		return -1;
	(void)snprintf(job->reply.reason, sizeof(job->reply.reason), "%s", outcome_reason(&result));
	job->reply.exit_status = outcome_status(&result);
	job->reply.duration_us = result.duration_ns / 1000;
	job->reply.peak_memory_bytes = result.peak_memory;
	return 0;
}

/* As many lines as fit. */
static void name_held(const struct changes *held, struct job_reply *reply)
{
	scoped_buffer lines = { 0 };

	changes_describe(held, "", SIZE_MAX, &lines);
	if (lines.len)
		memcpy(reply->message, lines.bytes, min_u64(lines.len, sizeof(reply->message) - 1));
}

static int copy(struct job *job, bool goes_in, struct err *e)
{
	const char *on_host = request_needed(&job->request, "host_path");
	const char *in_guest = request_needed(&job->request, "guest_path");

	if (request_check(&job->request, e) < 0)
		return -1;
	if (goes_in)
		return transfer_in(&job->given.record, on_host, in_guest, SOCKET, e);

	scoped_changes held = { 0 };
	if (transfer_out(&job->given.record, in_guest, on_host, SOCKET, &held, e) < 0)
		return -1;
	name_held(&held, &job->reply);
	return 0;
}

static int copy_in(struct job *job, struct err *e)
{
	return copy(job, true, e);
}

static int copy_out(struct job *job, struct err *e)
{
	return copy(job, false, e);
}

static const struct {
	const char *name;
	int (*run)(struct job *job, struct err *e);
	int (*change)(struct sandbox *given, struct err *e);
} actions[] = {
	{ "exec", exec },
	{ "warm", warm },
	{ "create", create },
	{ "find", find },
	{ "fork", fork_given },
	{ "snapshot", snapshot_given },
	{ "inspect", inspect },
	{ "allow", allow },
	{ "publish", publish },
	{ "unpublish", unpublish },
	{ "copy-in", copy_in },
	{ "copy-out", copy_out },
	{ "import", import },
	{ "build", build },
	{ "keep", .change = sandbox_keep },
	{ "pause", .change = sandbox_pause },
	{ "resume", .change = sandbox_resume },
	{ "remove", .change = sandbox_remove },
};

static int carry_out(struct job *job, struct err *e)
{
	const char *name = request_needed(&job->request, "action");
	const int cwd = request_fd(&job->request, "cwd");
	struct record *record = &job->given.record;

	record->dir = request_fd(&job->request, "sandbox");
	if (request_check(&job->request, e) < 0 || (record->dir >= 0 && record_load(record, e) < 0))
		return -1;
	if (cwd >= 0 && fchdir(cwd) < 0)
		return fail_errno(e, "enter the program's working folder");
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (strcmp(name, actions[i].name) == 0)
			return actions[i].run ? actions[i].run(job, e) :
						actions[i].change(&job->given, e);
	}
	return fail(e, "this wick-keeper cannot '%s'; upgrade it to the library's release", name);
}

void actions_serve(void)
{
	static struct job job = { .given = SANDBOX_INIT, .made = SANDBOX_INIT };
	struct job_reply *reply = &job.reply;
	struct err e;

	request_read(&job.request);
	if (carry_out(&job, &e) < 0) {
		*reply = (struct job_reply){ .has_failed = true, .error_code = e.errnum };
		text_sanitize(e.text, strlen(e.text));
		memcpy(reply->message, e.text, strlen(e.text));
		sandbox_close(&job.made);
	}
	memcpy(reply->id, job.made.record.id, sizeof(reply->id));
	reply->has_booted = job.given.note.text[0] || job.made.note.text[0];

	record_close(&job.given.record); /* so that it is swept once the program closes it */

	const int fds[] = { job.made.record.dir, job.made.lease };
	TEMP_FAILURE_RETRY(unix_send(SOCKET, reply,
				     offsetof(struct job_reply, message) + strlen(reply->message),
				     fds, (fds[REPLY_DIR] >= 0) + (fds[REPLY_LEASE] >= 0)));
}
