/* The commands that Wick itself runs in a sandbox, outside the audit trail. */
#include "base/json.h"
#include "sandbox/exec/command.h"
#include "sandbox/handle.h"
#include "sandbox/template.h"

#define START_TIMEOUT_NS (600 * NS_PER_S)
#define LIMIT_TIMEOUT_NS (30 * NS_PER_S)
#define OUTPUT_MAX MiB

/* The start command may well end, as a daemon's parent does. */
const char command_start_script[] =
	"log=" TEMPLATE_START_LOG "; mkdir -p /tmp && : >$log || exit\n"
	"/bin/sh -c \"$0\" </dev/null >>$log 2>&1 & pid=$!\n"
	"until /bin/sh -c \"$1\" >/dev/null 2>&1; do\n"
	"	if [ -n \"$pid\" ] && ! kill -0 $pid 2>/dev/null; then\n"
	"		wait $pid || { status=$?; cat $log; exit $status; }\n"
	"		pid=\n"
	"	fi\n"
	"	sleep 0.1\n"
	"done";

static int run_as_job(const struct record *record, char *const *argv, struct err *e)
{
	const struct agent_attachment job = { .flags = ATTACHMENT_FOLLOWS | ATTACHMENT_ENDS_INPUT };
	const struct command_spec command = {
		.argv = argv, .is_login = true, .job = &job, .skips_audit = true
	};
	const struct cancellation limit = { .deadline = monotonic_ns() + START_TIMEOUT_NS };
	scoped_exec *session = command_open(record, &command, &limit, NULL, e);
	scoped_buffer output = { 0 };

	if (!session)
		return -1;
	exec_end_input(session);
	if (exec_await_job(session, e) < 0)
		return -1;
	if (exec_finish(session, &output, OUTPUT_MAX, e) == 0)
		return 0;
	if (!exec_result(session))
		return -1;
	return fail(e, "it exited with %d: %.*s", exec_result_status(exec_result(session)),
		    (int)output.len, (char *)output.bytes ?: "");
}

int command_warm_up(const struct record *record, bool is_login, struct err *e)
{
	const struct command_spec command = { .argv = (char *[]){ "sh", "-c", "true", NULL },
					      .skips_audit = true };
	const struct exec_io io = { .fds = { -1, -1, -1 },
				    .signal_fd = -1,
				    .timeout_ns = TEMPLATE_TIMEOUT_S * NS_PER_S };
	struct record without_defaults = *record;

	if (is_login)
		return run_as_job(record, SHELL_ARGV("exit 0"), e);
	without_defaults.json = NULL;

	/* The result does not matter, since an image need not have a shell. */
	scoped_exec *session = command_open(&without_defaults, &command, NULL, &io, e);
	if (!session)
		return -1;
	return session_run(session, e);
}

int command_start_services(const struct record *record, struct err *e)
{
	json_t *settings = json_object_get(record->json, "settings");
	char *start = (char *)text_or_null_at(settings, "start");
	char *ready = (char *)text_or_null_at(settings, "ready") ?: "true";
	char *const argv[] = { "/bin/sh", "-c", (char *)command_start_script, start, ready, NULL };

	if (start && run_as_job(record, argv, e) < 0)
		return wrap(e, "start '%.200s'", start);
	return 0;
}

int sandbox_start_services(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return command_start_services(&record, e);
}

/* A script does it, so that it also works in the snapshots that hold older agents. */
int sandbox_limit_inherited_commands(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_heap char *script = xasprintf("for limit in " AGENT_CGROUPS
					     "/*/pids.max; do echo %u >$limit; done",
					     record.limits.processes);
	const struct command_spec command = { .argv = (char *[]){ "/bin/sh", "-c", script, NULL },
					      .skips_audit = true };
	const struct cancellation limit = { .deadline = monotonic_ns() + LIMIT_TIMEOUT_NS };
	scoped_exec *session = session_open(&record, &command, &limit, NULL, NULL, e);
	scoped_buffer output = { 0 };

	/* The script may fail: a command can end meanwhile, and an image need not have a shell. */
	if (!session || (exec_finish(session, &output, OUTPUT_MAX, e) < 0 && !exec_result(session)))
		return wrap(e, "limit the sandbox's processes");
	return 0;
}
