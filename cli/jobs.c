/* wick exec -d, ps, logs and attach */
#include "cli/jobs.h"

#include <signal.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/foreground.h"
#include "cli/print.h"

#define LISTED_ARGS_MAX 16
#define LISTED_ARG_MAX 200
#define LIST_TIMEOUT_NS (300 * NS_PER_S)
#define JOBS_MAX (AGENT_COMMANDS_MAX + 2 * AGENT_ENDED_JOBS_MAX)

/* The note has the service's form, so that each lists the other's jobs. */
static char *make_note(char *const *argv)
{
	json_auto_t *args = json_array();

	for (size_t i = 0; i < LISTED_ARGS_MAX && argv[i]; i++) {
		scoped_heap char *arg = xasprintf("%.*s", LISTED_ARG_MAX, argv[i]);

		json_array_append_new(args, json_printable(arg));
	}

	json_auto_t *note = json_pack("{s{sO sO}}", "config", "cmd", json_array_get(args, 0),
				      "args", args);
	json_array_remove(args, 0);
	return json_dumps(note, JSON_COMPACT);
}

int jobs_start(struct sandbox *sandbox, const struct command_spec *given,
	       const struct options *options, struct err *e)
{
	const struct agent_attachment job = {
		.timeout_ms = (uint64_t)(options->timeout_s * 1000) + (options->timeout_s > 0),
		.backlog = AGENT_BACKLOG_MAX,
	};
	scoped_heap char *note = make_note(given->argv);
	struct command_spec command = *given;
	scoped_buffer none = { 0 };

	if (options->text[OPTION_RESULT] || options->numbers[OPTION_MAX_OUTPUT])
		return fail(e, "a detached command has no --result or --max-output; see 'wick ps' "
			       "and 'wick logs'");
	command.job = &job;
	command.job_note = note;

	scoped_exec *session = exec_open(sandbox, &command, NULL, e);
	if (!session || exec_await_job(session, e) < 0 || exec_finish(session, &none, 0, e) < 0)
		return -1;
	printf("%u\n", exec_job(session).pid);
	return 0;
}

static json_t *describe(const struct agent_job *job, const char *note_text)
{
	json_auto_t *note = json_loads(note_text ?: "", 0, NULL);
	json_t *config = json_object_get(note, "config"),
	       *args = json_pack("[s]", text_at(config, "cmd"));
	const uint32_t status = job->result.signal ? 128 + job->result.signal :
						     job->result.exit_code;

	json_array_extend(args, json_object_get(config, "args"));
	return json_pack("{sI sb so* so}", "job", (json_int_t)job->process.pid, "tty",
			 job->process.has_terminal, "exit_status",
			 job->is_over ? json_integer(status & UINT8_MAX) : NULL, "command", args);
}

/* Oldest first. @sandbox is NULL if it could not be opened. */
static json_t *list_jobs(struct sandbox *sandbox, struct err *e)
{
	const struct command_spec command = { .argv = (char *[]){ BUILTIN_JOBS, NULL },
					      .is_builtin = true,
					      .skips_audit = true };
	const struct cancellation limit = { .deadline = monotonic_ns() + LIST_TIMEOUT_NS };
	json_auto_t *list = json_array();
	struct message entry;
	struct agent_job job;

	if (!sandbox)
		return NULL;

	scoped_exec *session = exec_open(sandbox, &command, &limit, e);
	int result = session ? 1 : -1;
	while (result > 0 && json_array_size(list) < JOBS_MAX) {
		result = exec_receive_record(session, &entry, 0, e);
		if (result > 0 && message_take(&entry, &job, sizeof(job)))
			json_array_append_new(list, describe(&job, message_take_text(&entry)));
	}
	return result < 0 ? NULL : json_incref(list);
}

static int list(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);
	json_auto_t *jobs = list_jobs(sandbox, e);

	if (!jobs)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(jobs));
	puts("    JOB  STATE       COMMAND");
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		json_t *job = json_array_get(jobs, i), *args = json_object_get(job, "command");
		scoped_buffer row = { 0 };

		buffer_printf(&row, "%7lld  ", number_at(job, "job"));
		if (json_object_get(job, "exit_status"))
			buffer_printf(&row, "exited %-3lld ", number_at(job, "exit_status"));
		else
			buffer_printf(&row, "%-11s", "running");
		for (size_t k = 0; k < json_array_size(args); k++)
			buffer_printf(&row, " %s", text_in(args, k));
		print_line(&row);
	}
	return 0;
}

static json_t *find_job(struct sandbox *sandbox, const struct options *options, struct err *e)
{
	json_auto_t *jobs = list_jobs(sandbox, e);
	const char *wanted = options->operands[1];
	uint64_t number = 0;

	for (size_t i = json_array_size(jobs); i--;) {
		if (!wanted || (parse_u64(wanted, strlen(wanted), UINT32_MAX, &number) &&
				(json_int_t)number == number_at(json_array_get(jobs, i), "job")))
			return json_incref(json_array_get(jobs, i));
	}
	if (jobs)
		(void)fail(e,
			   "sandbox '%s' has no job%s%s; see 'wick ps %s', or start one with 'wick "
			   "exec -d'",
			   sandbox_id(sandbox), wanted ? " " : "", wanted ?: "",
			   sandbox_id(sandbox));
	return NULL;
}

static int logs(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);
	json_auto_t *job = find_job(sandbox, options, e);
	const struct agent_attachment attachment = {
		.pid = number_at(job, "job"),
		.flags = ATTACHMENT_REPLAYS |
			 (options->text[OPTION_FOLLOW] ? ATTACHMENT_FOLLOWS : 0),
	};
	const struct command_spec command = { .job = &attachment };
	const struct exec_io io = { .fds = { -1, STDOUT_FILENO, STDERR_FILENO }, .signal_fd = -1 };
	struct exec_result result;

	if (!job)
		return -1;
	(void)signal(SIGPIPE, SIG_IGN);
	return sandbox_exec(sandbox, &command, &io, &result, e);
}

static int attach(const struct options *options, struct err *e)
{
	scoped_sandbox *sandbox = sandbox_open(options->operands[0], e);
	json_auto_t *job = find_job(sandbox, options, e);
	const struct agent_attachment attachment = { .pid = number_at(job, "job"),
						     .flags = ATTACHMENT_FOLLOWS };
	const struct command_spec command = { .job = &attachment,
					      .wants_terminal = flag_at(job, "tty", false) };
	struct exec_result result;
	struct exec_io io;

	if (!job)
		return -1;

	scoped_fd signal_fd = foreground_open(options, &io, e);
	if (signal_fd < 0 || foreground_run(sandbox, &command, &io, &result, e) < 0)
		return -1;
	if (result.how != EXEC_ABANDONED)
		return exec_result_status(&result);
	say("job %u runs on; return with 'wick attach %s %u'", attachment.pid, sandbox_id(sandbox),
	    attachment.pid);
	return 0;
}

const struct subcommand ps_command = {
	.name = "ps",
	.summary = "list a sandbox's detached commands",
	.help = "Usage: wick ps [--json] SANDBOX\n"
		"List the jobs that run, and the last 32 that have ended.\n",
	.options = OPTIONS(OPTION_JSON),
	.operands_min = 1,
	.operands_max = 1,
	.run = list,
};

const struct subcommand logs_command = {
	.name = "logs",
	.summary = "print a detached command's output",
	.help = "Usage: wick logs [-f] SANDBOX [JOB]\n"
		"Print the last 4 MiB of each output of a job, by default the newest.\n"
		"\n"
		"  -f, --follow  go on until it ends\n",
	.options = OPTIONS(OPTION_FOLLOW),
	.operands_min = 1,
	.operands_max = 2,
	.run = logs,
};

const struct subcommand attach_command = {
	.name = "attach",
	.summary = "join a detached command",
	.help = "Usage: wick attach SANDBOX [JOB]\n"
		"Join a job's input, output and signals, and exit with its status. By default it "
		"is the\n"
		"newest. Closing the terminal leaves it running, and so does Ctrl-] if it has a "
		"terminal.\n",
	.operands_min = 1,
	.operands_max = 2,
	.run = attach,
};
