#include "sandbox/exec/session.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>

#include "base/fd.h"
#include "base/text.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/command_lock.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/exec/result.h"
#include "sandbox/keeper/client.h"
#include "sandbox/network/config.h"
#include "sandbox/store.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/store/labels.h"
#include "sandbox/store/lifetime.h"

#define AUDITED_WORDS_MAX (256 * KiB)
#define COMPLAINT_MAX 512
#define GREETING_TIMEOUT_NS (300 * NS_PER_S)

struct visit {
	struct record *record;
	uint64_t command_id;
	int keeper, claim;
	int job_file; /* while the end of the job that it starts is ours to record */
	struct tally tallies[AGENT_STREAMS];
	json_t *labels; /* of one that is in the audit trail */

	char *vsock_path;
	struct command_spec command; /* what it points to is the caller's, and may be gone */
	uint32_t tap_flags;
	struct exec_request request;
	struct exec_guest guest;
	struct exec *exec;

	/* What the agent has said, for the audit trail. */
	uint32_t job;
	uint32_t features;
	bool has_exited;
	struct agent_job_end job_end;
};

static void visit_end(struct visit *visit)
{
	if (visit->job_file >= 0)
		job_file_remove(visit->record, visit->command_id);
	fd_drop(&visit->job_file);
	fd_drop(&visit->claim);
	fd_drop(&visit->keeper);
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		buffer_free(&visit->tallies[stream].kept);
	json_decref(visit->labels);
	free(visit->vsock_path);
}
#define scoped_visit scoped(visit_end) struct visit
#define VISIT_INIT(of)                      \
	{ .record = (of),                   \
	  .command_id = store_random() | 1, \
	  .keeper = -1,                     \
	  .claim = -1,                      \
	  .job_file = -1 }

/* Returns the sandbox's state, or -1. If it runs, we have a connection to its keeper. */
static int reach_keeper(struct visit *visit, struct err *e)
{
	while (visit->keeper < 0 || poll(&(struct pollfd){ visit->keeper, POLLIN }, 1, 0) > 0) {
		fd_drop(&visit->keeper);
		visit->keeper = keeper_connect(visit->record, e);

		const int state = visit->keeper >= 0 ? SANDBOX_RUNNING :
						       keeper_find_state(visit->record, e);
		if (state != SANDBOX_RUNNING)
			return state;
	}
	return SANDBOX_RUNNING;
}

static enum presence find_presence(void *context, struct err *e)
{
	struct visit *visit = context;
	const int state = reach_keeper(visit, e);

	if (state == SANDBOX_RUNNING || (state == SANDBOX_PAUSED && !visit->request.is_manual))
		return state == SANDBOX_RUNNING ? GUEST_RUNS : GUEST_IS_PAUSED;
	if (state >= 0)
		keeper_explain_state(visit->record, state, e);
	return GUEST_IS_GONE;
}

/* A fork since the command began has given the sandbox another top layer. */
static bool waits_for_space(void *context)
{
	const struct visit *visit = context;
	struct err ignored;

	if (!reserve_is_reached())
		return false;

	scoped_record now = { .dir = dup(visit->record->dir) };
	return record_load(&now, &ignored) == 0 && record_waits_for_space(&now);
}

static int arrive(struct visit *visit, size_t kept_bytes, struct err *e)
{
	const int state = reach_keeper(visit, e);

	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		tally_begin(&visit->tallies[stream], kept_bytes);
	if (state != SANDBOX_RUNNING)
		return state < 0 ? -1 : keeper_explain_state(visit->record, state, e);
	return 0;
}

static void tap(void *context, int stream, const void *bytes, size_t len)
{
	tally_add(&((struct visit *)context)->tallies[stream], bytes, len);
}

static int begin(struct visit *visit, const struct exec_request *request, struct err *e)
{
	const struct record *record = visit->record;

	visit->vsock_path = path_at_fd(record->dir, KEEPER_VSOCK);
	visit->guest = (struct exec_guest){
		.vsock_path = visit->vsock_path,
		.identity = record->identity,
		.find_presence = find_presence,
		.context = visit,
		.waits_for_space = waits_for_space,
	};
	visit->command = *request->command;
	visit->tap_flags = visit->command.tap ? visit->command.tap->flags : 0;
	visit->command.id = visit->command_id;
	visit->command.process_max = record->limits.processes;
	visit->request = *request;
	visit->request.command = &visit->command;
	visit->request.tap = tap;
	visit->request.context = visit;
	visit->claim = claim_make(record, visit->command_id, e);
	return visit->claim < 0 ? -1 : exec_begin(&visit->exec, &visit->guest, &visit->request, e);
}

static struct exec_result finish(struct visit *visit)
{
	if (!visit->exec)
		return (struct exec_result){ 0 };

	const struct agent_connection *link = exec_link(visit->exec);
	visit->job = link->job_info.pid;
	visit->has_exited = link->has_exited;
	visit->features = link->features;
	if (link->job_ends.len)
		memcpy(&visit->job_end, link->job_ends.bytes, sizeof(visit->job_end));

	const struct exec_result result = exec_end(visit->exec);
	if (result.is_released)
		claim_remove(visit->record, visit->command_id);
	return result;
}

static int run(struct visit *visit, const struct exec_request *request, struct exec_result *result,
	       struct err *e)
{
	int status = begin(visit, request, e);

	while (status == 0)
		status = exec_turn(visit->exec, NULL, -1, e);
	*result = finish(visit);
	return status < 0 ? -1 : 0;
}

/* The words up to the limit, each cut at any of @ends, and a digest of them all. */
static void add_words(json_t *details, const char *key, char *const *words, const char *ends)
{
	json_t *list = json_array();
	struct tally tally;

	tally_begin(&tally, 0);
	for (; words && *words; words++) {
		scoped_heap char *word = xasprintf("%.*s", (int)strcspn(*words, ends), *words);

		tally_add(&tally, word, strlen(word) + 1);
		if (tally.len <= AUDITED_WORDS_MAX)
			json_array_append_new(list, json_string(word) ?: json_printable(word));
	}
	json_object_set_new(details, key, list);
	if (tally.len > AUDITED_WORDS_MAX) {
		scoped_heap char *all_key = xasprintf("all_%s", key);

		json_object_set_new(details, all_key, tally_end(&tally));
	}
}

static json_t *about(const struct visit *visit, json_t *more)
{
	json_t *details = json_pack("{so sO}", "command",
				    json_sprintf("%016" PRIx64, visit->command_id), "labels",
				    visit->labels);

	json_object_update_new(details, more);
	return details;
}

static json_t *describe(const struct command_spec *command)
{
	json_t *details = json_pack("{so so sb}", "user", json_printable(command->user ?: ""),
				    "workdir", json_printable(command->dir ?: "/"), "tty",
				    command->wants_terminal);

	if (command->is_builtin)
		json_object_set_new(details, "chore", json_true());
	if (command->tap && command->tap->pid)
		json_object_set_new(details, "job", json_integer(command->tap->pid));
	add_words(details, "arguments", command->argv, "");
	add_words(details, "variables", command->env, "="); /* a value may be a secret */
	return details;
}

static int announce(struct visit *visit, const struct command_spec *command,
		    char *const *label_strings, struct err *e)
{
	const struct record *record = visit->record;
	json_t *network = json_object_get(record->json, "network");

	visit->labels = labels_make(json_object_get(record->json, "labels"), label_strings, e);
	if (!visit->labels || network_guard_secrets(network, command->argv, e) < 0 ||
	    network_guard_secrets(network, command->env, e) < 0 ||
	    arrive(visit, record->limits.audit_bytes, e) < 0)
		return -1;
	if (command->tap && command->argv && command->argv[0]) {
		json_auto_t *own_labels = labels_make(NULL, label_strings, e);

		visit->job_file = job_file_create(record, visit->command_id, own_labels, e);
		if (visit->job_file < 0)
			return -1;
	}
	return audit_write(record, "exec", about(visit, describe(command)), e);
}

static void note_with_tallies(struct visit *visit, const char *event, json_t *details)
{
	static const char *const stream_names[] = { "stdin", "stdout", "stderr" };

	if (visit->job)
		json_object_set_new(details, "job", json_integer(visit->job));
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		json_object_set_new(details, stream_names[stream],
				    tally_end(&visit->tallies[stream]));
	audit_note(visit->record, event, about(visit, details));
}

static void report_exit(struct visit *visit, const struct exec_result *result,
			const struct err *failure)
{
	if (!failure && outcome_is_limit(result))
		audit_note(visit->record, "limit",
			   about(visit, json_pack("{ss}", "limit", outcome_reason(result))));
	note_with_tallies(visit, "exit", outcome_json(result, failure));
}

/* The keeper passes over a job that we hold, so if it has gone meanwhile the end is still ours. */
static void leave_job_to_keeper(struct visit *visit)
{
	struct err ignored;

	fd_drop(&visit->job_file);
	if (lifetime_has_ended(visit->record))
		jobs_record_killed(visit->record, JOB_REMOVED);
	else if (reach_keeper(visit, &ignored) == SANDBOX_STOPPED)
		jobs_record_killed(visit->record, JOB_STOPPED);
}

/* A job has one "exit", under the command that started it. Any other tap ends with "detach". */
static void report_tap(struct visit *visit, const struct exec_result *result,
		       const struct err *failure)
{
	const bool has_started_job = visit->job_file >= 0;
	const bool has_no_job = visit->has_exited && !visit->job;
	const bool has_followed = visit->has_exited && (visit->tap_flags & ATTACHMENT_FOLLOWS);

	if (has_started_job && visit->job_end.pid) {
		const struct exec_result end = job_result(&visit->job_end);

		report_exit(visit, &end, NULL);
	} else if (has_no_job || (has_started_job && has_followed)) {
		report_exit(visit, result, failure);
	} else {
		note_with_tallies(visit, "detach", json_object());
		/* An agent that cannot report the end may have a keeper that never asks. */
		if (has_started_job && ((visit->features & AGENT_REPORTS_JOB_ENDS) || !visit->job))
			leave_job_to_keeper(visit);
	}
}

static void report(struct visit *visit, const struct exec_result *result, const struct err *failure)
{
	if (visit->command.tap)
		report_tap(visit, result, failure);
	else
		report_exit(visit, result, failure);
}

int visit_exec(struct record *record, const struct exec_request *request, char *const *labels,
	       struct exec_result *result, struct err *e)
{
	scoped_visit visit = VISIT_INIT(record);

	if (announce(&visit, request->command, labels, e) < 0)
		return -1;

	const int status = run(&visit, request, result, e);
	report(&visit, result, status < 0 ? e : NULL);
	return status;
}

struct visit *visit_open(struct record *record, const struct command_spec *command,
			 char *const *labels, struct exec **exec, struct err *e)
{
	const struct exec_request request = {
		.command = command, .fds = { -1, -1, -1 }, .is_manual = true, .signal_fd = -1
	};
	/* The digests' states need more alignment than malloc() gives. */
	struct visit *visit = aligned_alloc(_Alignof(struct visit), sizeof(*visit));

	if (!visit)
		abort();
	*visit = (struct visit)VISIT_INIT(record);
	if ((labels ? announce(visit, command, labels, e) : arrive(visit, 0, e)) < 0 ||
	    begin(visit, &request, e) < 0) {
		json_decref(visit->labels);
		visit->labels = NULL;
		visit_close(visit, false);
		return NULL;
	}
	*exec = visit->exec;
	return visit;
}

void visit_close(struct visit *visit, bool is_over)
{
	struct exec_result result = finish(visit);

	if (!is_over) {
		result.how = EXEC_ABANDONED;
		result.code = SIGHUP;
	}
	if (visit->labels)
		report(visit, &result, NULL);
	visit_end(visit);
	free(visit);
}

static int judge_builtin(const struct exec_result *result, struct buffer *complaint, struct err *e)
{
	text_sanitize((char *)complaint->bytes, complaint->len);
	switch (result->how) {
	case EXEC_EXITED:
		if (!result->code)
			return 0;
		return fail(e, "in the sandbox: %.*s", (int)complaint->len,
			    complaint->len ? (char *)complaint->bytes : "");
	case EXEC_KILLED:
		return fail(e, "in the sandbox: signal %d ended it; raise --memory", result->code);
	case EXEC_TIMED_OUT:
		return fail(e, "the sandbox took over %" PRIu64 " s",
			    result->duration_ns / NS_PER_S);
	case EXEC_OUTPUT_LIMIT:
		return fail(e, "the sandbox sent more than it was asked for");
	default:
		return fail(e, "it was interrupted");
	}
}

int visit_builtin(struct record *record, const struct builtin *builtin, struct err *e)
{
	const struct exec_request request = {
		.command = &(struct command_spec){ .argv = builtin->argv,
						   .user = builtin->user,
						   .is_builtin = true },
		.fds = { builtin->input, builtin->output, -1 },
		.signal_fd = builtin->signal_fd,
		.is_from_user = true,
		.fails_if_writes_wait = builtin->fails_if_writes_wait,
		.timeout_ns = builtin->timeout_ns,
		.output_max = builtin->output_max + sizeof(e->text),
	};
	scoped_visit visit = VISIT_INIT(record);
	struct exec_result result = { 0 };

	if (arrive(&visit, 0, e) < 0)
		return -1;
	visit.tallies[AGENT_STDERR].keep_max = COMPLAINT_MAX;

	const int status = run(&visit, &request, &result, e) ?:
				   judge_builtin(&result, &visit.tallies[AGENT_STDERR].kept, e);
	if (builtin->features)
		*builtin->features = visit.features;
	if (builtin->event)
		audit_note(record, builtin->event,
			   json_pack("{so so sI so so*}", "host_path",
				     json_printable(builtin->host_path), "guest_path",
				     json_printable(builtin->guest_path), "duration_us",
				     (json_int_t)(result.duration_ns / 1000), "parcel",
				     tally_end(&visit.tallies[builtin->input < 0]), "error",
				     status < 0 ? json_printable(e->text) : NULL));
	return status;
}

static int greet(struct record *record, char *name, struct err *e)
{
	const struct builtin builtin = { .argv = (char *[]){ name, NULL },
					 .input = -1,
					 .output = -1,
					 .signal_fd = -1,
					 .timeout_ns = GREETING_TIMEOUT_NS };

	return visit_builtin(record, &builtin, e);
}

int visit_greet(struct record *record, struct err *e)
{
	return greet(record, BUILTIN_NOTHING, e);
}

int visit_greet_booted_fork(struct record *record, struct err *e)
{
	return greet(record, BUILTIN_NEW_MACHINE_ID, e);
}
