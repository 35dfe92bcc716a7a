/* Puts the start and the end of a command in the audit trail. */
#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/exec/result.h"
#include "sandbox/exec/session.h"
#include "sandbox/keeper/client.h"
#include "sandbox/network/config.h"
#include "sandbox/store/lifetime.h"

#define AUDITED_STRINGS_MAX (256 * KiB)

/* Adds the strings, each cut at any of @ends. Past the limit, a digest stands for them all. */
static void add_strings(json_t *details, const char *key, char *const *strings, const char *ends)
{
	json_t *list = json_array();
	struct stream_digest digest;

	stream_digest_begin(&digest, 0);
	for (; strings && *strings; strings++) {
		scoped_heap char *text = xasprintf("%.*s", (int)strcspn(*strings, ends), *strings);

		stream_digest_add(&digest, text, strlen(text) + 1);
		if (digest.len <= AUDITED_STRINGS_MAX)
			json_array_append_new(list, json_string(text) ?: json_printable(text));
	}
	json_object_set_new(details, key, list);
	if (digest.len > AUDITED_STRINGS_MAX) {
		scoped_heap char *all_key = xasprintf("all_%s", key);
		json_object_set_new(details, all_key, stream_digest_end(&digest));
	}
}

static json_t *describe(const struct command_spec *command)
{
	json_t *details = json_pack("{so so sb}", "user", json_printable(command->user ?: ""),
				    "workdir", json_printable(command->dir ?: "/"), "tty",
				    command->wants_terminal);

	if (command->is_builtin)
		json_object_set_new(details, AUDIT_KEY_BUILTIN, json_true());
	if (command->job && command->job->pid)
		json_object_set_new(details, "job", json_integer(command->job->pid));
	add_strings(details, "arguments", command->argv, "");
	add_strings(details, "variables", command->env, "="); /* a value may be a secret */
	return details;
}

int audit_command_start(struct exec_session *session, const struct command_spec *command,
			struct err *e)
{
	const struct record *record = &session->record;
	json_t *network = json_object_get(record->json, "network");
	json_auto_t *labels = labels_make(json_object_get(record->json, "labels"), command->labels,
					  e);

	if (!labels || network_guard_secrets(network, command->argv, e) < 0 ||
	    network_guard_secrets(network, command->env, e) < 0)
		return -1;
	if (command->job && command->argv && command->argv[0]) {
		json_auto_t *own_labels = labels_make(NULL, command->labels, e);

		session->job_file = job_file_create(record, session->command_id, own_labels, e);
		if (session->job_file < 0)
			return -1;
	}

	json_t *details = audit_command_details(session->command_id, labels, describe(command));
	if (audit_write(record, "exec", details, e) < 0)
		return -1;
	session->labels = json_incref(labels);
	return 0;
}

static void record_with_digests(struct exec_session *session, const char *event, json_t *details)
{
	static const char *const names[] = { "stdin", "stdout", "stderr" };

	if (session->agent.job_info.pid)
		json_object_set_new(details, "job", json_integer(session->agent.job_info.pid));
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		json_object_set_new(details, names[stream],
				    stream_digest_end(&session->digests[stream]));
	audit_try_write(&session->record, event,
			audit_command_details(session->command_id, session->labels, details));
}

static void record_exit(struct exec_session *session, const struct exec_result *result,
			const struct err *failure)
{
	json_t *limit = failure ? NULL : exec_result_limit(result);

	if (limit)
		audit_try_write(&session->record, "limit",
				audit_command_details(session->command_id, session->labels, limit));
	record_with_digests(session, "exit", exec_result_json(result, failure));
}

/* A keeper skips a job whose file we hold. If it has exited meanwhile, we must record the end. */
static void leave_job_to_keeper(struct exec_session *session)
{
	struct record *record = &session->record;
	struct err ignored;

	fd_drop(&session->job_file);
	if (lifetime_has_ended(record))
		jobs_record_killed(record, JOB_REMOVED);
	else if (keeper_watch_state(record, &session->keeper, &ignored) == SANDBOX_STOPPED)
		jobs_record_killed(record, JOB_STOPPED);
}

/* A job has one "exit", under the command that started it. Other attachments end with "detach". */
void audit_command_end(struct exec_session *session, const struct exec_result *result,
		       const struct err *failure)
{
	const struct agent_connection *agent = &session->agent;
	const bool has_started_job = session->job_file >= 0;
	const bool has_job = agent->job_info.pid;
	struct agent_job_end end = { 0 };

	if (agent->job_ends.len)
		memcpy(&end, agent->job_ends.bytes, sizeof(end));
	if (has_started_job && end.pid) {
		const struct exec_result of_job = exec_result_of_job(&end);
		record_exit(session, &of_job, NULL);
	} else if (!session->is_attachment ||
		   (agent->has_exited && (!has_job || (has_started_job && session->follows_job)))) {
		record_exit(session, result, failure);
	} else {
		record_with_digests(session, "detach", json_object());
		/* An agent that cannot report the end may have a keeper that never asks. */
		if (has_started_job && ((agent->features & AGENT_REPORTS_JOB_ENDS) || !has_job))
			leave_job_to_keeper(session);
	}
}
