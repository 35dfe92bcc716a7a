/* wick exec -d, ps, logs and attach */
#include "cli/jobs.h"

#include <signal.h>
#include <stdio.h>

#include "base/fd.h"
#include "cli/commands.h"
#include "cli/foreground.h"
#include "cli/print.h"
#include "sandbox/exec/result.h"
#include "sandbox/exec/streams.h"

#define NOTED_WORDS_MAX 16
#define NOTED_WORD_MAX 200
#define LIST_TIMEOUT_NS (300 * NS_PER_S)
#define JOBS_MAX (AGENT_COMMANDS_MAX + 2 * AGENT_ENDED_JOBS_MAX)

/* In the service's form, so that each lists the other's jobs. */
static char *make_note(char *const *argv)
{
	json_auto_t *words = json_array();

	for (size_t i = 0; i < NOTED_WORDS_MAX && argv[i]; i++) {
		scoped_heap char *word = xasprintf("%.*s", NOTED_WORD_MAX, argv[i]);

		json_array_append_new(words, json_printable(word));
	}

	json_auto_t *note = json_pack("{s{sO sO}}", "config", "cmd", json_array_get(words, 0),
				      "args", words);
	json_array_remove(words, 0);
	return json_dumps(note, JSON_COMPACT);
}

int jobs_start(const struct record *record, const struct command_spec *command,
	       const struct options *options, struct err *e)
{
	const struct agent_attachment how = { .timeout_ms = (uint64_t)(options->timeout_s * 1000) +
							    (options->timeout_s > 0),
					      .backlog = AGENT_BACKLOG_MAX };
	scoped_heap char *note = make_note(command->argv);
	struct command_spec job = *command;
	scoped_buffer none = { 0 };
	scoped_talk talk = TALK_INIT;

	if (options->text[OPTION_RESULT] || options->output_max)
		return fail(e, "a detached command has no --result or --max-output; see 'wick ps' "
			       "and 'wick logs'");
	job.tap = &how;
	job.note = note;
	if (talk_open(&talk, record, &job, options->lists[OPTION_LABEL], e) < 0 ||
	    talk_await_job(&talk, e) < 0 || talk_finish(&talk, &none, 0, e) < 0)
		return -1;
	printf("%u\n", talk.link->job_info.pid);
	return 0;
}

static json_t *describe(const struct agent_job *job, const char *note_text)
{
	json_auto_t *note = json_loads(note_text ?: "", 0, NULL);
	json_t *config = json_object_get(note, "config"),
	       *words = json_pack("[s]", text_at(config, "cmd"));
	const uint32_t status = job->result.signal ? 128 + job->result.signal :
						     job->result.exit_code;

	json_array_extend(words, json_object_get(config, "args"));
	return json_pack("{sI sb so* so}", "job", (json_int_t)job->process.pid, "tty",
			 job->process.has_terminal, "exit_status",
			 job->is_over ? json_integer(status & UINT8_MAX) : NULL, "command", words);
}

/* Oldest first. */
static json_t *list_jobs(const struct record *record, struct err *e)
{
	const struct command_spec builtin = { .argv = (char *[]){ BUILTIN_JOBS, NULL },
					      .is_builtin = true };
	scoped_talk talk = { .cancel = { -1 }, .deadline = monotonic_ns() + LIST_TIMEOUT_NS };
	json_auto_t *list = json_array();
	struct message entry;
	struct agent_job job;
	int result = talk_open(&talk, record, &builtin, NULL, e) ?: 1;

	while (result > 0 && json_array_size(list) < JOBS_MAX &&
	       (result = talk_receive_record(&talk, &entry, 0, e)) > 0) {
		if (message_take(&entry, &job, sizeof(job)))
			json_array_append_new(list, describe(&job, message_take_text(&entry)));
	}
	return result < 0 ? NULL : json_incref(list);
}

static int list(const struct options *options, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;
	json_auto_t *jobs = sandbox_open(&sandbox, options->operands[0], e) < 0 ?
				    NULL :
				    list_jobs(&sandbox.record, e);

	if (!jobs || options->text[OPTION_JSON])
		return jobs ? print_json(json_incref(jobs)) : -1;
	puts("    JOB  STATE       COMMAND");
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		json_t *job = json_array_get(jobs, i), *words = json_object_get(job, "command");
		scoped_buffer row = { 0 };

		buffer_printf(&row, "%7lld  ", number_at(job, "job"));
		if (json_object_get(job, "exit_status"))
			buffer_printf(&row, "exited %-3lld ", number_at(job, "exit_status"));
		else
			buffer_printf(&row, "%-11s", "running");
		for (size_t k = 0; k < json_array_size(words); k++)
			buffer_printf(&row, " %s",
				      json_string_value(json_array_get(words, k)) ?: "");
		print_line(&row);
	}
	return 0;
}

static json_t *find_job(struct sandbox *sandbox, const struct options *options, struct err *e)
{
	json_auto_t *jobs = sandbox_open(sandbox, options->operands[0], e) < 0 ?
				    NULL :
				    list_jobs(&sandbox->record, e);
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
			   sandbox->record.id, wanted ? " " : "", wanted ?: "", sandbox->record.id);
	return NULL;
}

static int logs(const struct options *options, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;
	json_auto_t *job = find_job(&sandbox, options, e);
	const struct agent_attachment how = {
		.pid = number_at(job, "job"),
		.flags = ATTACHMENT_REPLAYS |
			 (options->text[OPTION_FOLLOW] ? ATTACHMENT_FOLLOWS : 0)
	};
	const struct exec_request request = { .command = &(struct command_spec){ .tap = &how },
					      .fds = { -1, STDOUT_FILENO, STDERR_FILENO },
					      .signal_fd = -1 };
	struct exec_result result;

	(void)signal(SIGPIPE, SIG_IGN);
	return !job ? -1 : visit_exec(&sandbox.record, &request, NULL, &result, e);
}

static int attach(const struct options *options, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;
	json_auto_t *job = find_job(&sandbox, options, e);
	const struct agent_attachment how = { .pid = number_at(job, "job"),
					      .flags = ATTACHMENT_FOLLOWS };
	const struct command_spec tap = { .tap = &how,
					  .wants_terminal = flag_at(job, "tty", false) };
	scoped_fd signal_fd = job ? attend_signals(e) : -1;
	struct exec_result result;

	if (signal_fd < 0 ||
	    attend_command(&sandbox.record, attend_request(&tap, options, signal_fd), options, NULL,
			   &result, e) < 0)
		return -1;
	if (result.how != EXEC_ABANDONED)
		return outcome_status(&result);
	say("job %u runs on; return with 'wick attach %s %u'", how.pid, sandbox.record.id, how.pid);
	return 0;
}

const struct subcommand ps_command = {
	.name = "ps",
	.summary = "list a sandbox's detached commands",
	.help = "Usage: wick ps [--json] SANDBOX\n"
		"List the jobs that run, and the last 32 that have ended.\n",
	.options = TAKES(OPTION_JSON),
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
	.options = TAKES(OPTION_FOLLOW),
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
