#include "sandbox/visit.h"

#include <inttypes.h>
#include <poll.h>

#include "base/fd.h"
#include "base/text.h"
#include "sandbox/audit.h"
#include "sandbox/claim.h"
#include "sandbox/keeper_link.h"
#include "sandbox/labels.h"
#include "sandbox/network.h"
#include "sandbox/outcome.h"
#include "sandbox/store.h"

#define AUDITED_WORDS_MAX (256 * KiB)
#define COMPLAINT_MAX 512
#define GREETING_TIMEOUT_NS (300 * NS_PER_S)

struct visit {
	struct record *record;
	uint64_t command_id;
	int keeper, claim;
	struct tally tallies[AGENT_STREAMS];
};

static void visit_end(struct visit *visit)
{
	fd_drop(&visit->claim);
	fd_drop(&visit->keeper);
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		buffer_free(&visit->tallies[stream].kept);
}
#define scoped_visit scoped(visit_end) struct visit
#define VISIT_INIT(record) { record, store_random() | 1, -1, -1 }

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

	if (state == SANDBOX_RUNNING || state == SANDBOX_PAUSED)
		return state == SANDBOX_RUNNING ? GUEST_RUNS : GUEST_IS_PAUSED;
	if (state >= 0)
		keeper_explain_state(visit->record, state, e);
	return GUEST_IS_GONE;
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

static int run(struct visit *visit, struct exec_request request, struct exec_result *result,
	       struct err *e)
{
	const struct record *record = visit->record;
	scoped_heap char *vsock_path = path_through(record->folder, KEEPER_VSOCK);
	const struct exec_guest guest = { vsock_path, record->identity, find_presence, visit };
	struct command_spec command = *request.command;

	command.id = visit->command_id;
	command.process_max = record->limits.processes;
	request.command = &command;
	request.tap = tap;
	request.context = visit;
	visit->claim = claim_make(record, command.id, e);
	if (visit->claim < 0)
		return -1;

	const int status = exec_command(&guest, &request, result, e);
	if (result->is_released)
		claim_remove(record, command.id);
	return status;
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

static json_t *about(const struct visit *visit, json_t *labels, json_t *more)
{
	json_t *details = json_pack("{so sO}", "command",
				    json_sprintf("%016" PRIx64, visit->command_id), "labels",
				    labels);

	json_object_update_new(details, more);
	return details;
}

static json_t *describe(const struct command_spec *command)
{
	json_t *details = json_pack("{so so sb}", "user", json_printable(command->user ?: ""),
				    "workdir", json_printable(command->folder ?: "/"), "tty",
				    command->wants_terminal);

	add_words(details, "arguments", command->arguments, "");
	add_words(details, "variables", command->variables, "="); /* a value may be a secret */
	return details;
}

int visit_exec(struct record *record, const struct exec_request *request, char *const *label_texts,
	       struct exec_result *result, struct err *e)
{
	static const char *const stream_names[] = { "stdin", "stdout", "stderr" };
	json_auto_t *labels = labels_make(json_object_get(record->json, "labels"), label_texts, e);
	json_t *network = json_object_get(record->json, "network");
	scoped_visit visit = VISIT_INIT(record);

	if (!labels || network_guard_secrets(network, request->command->arguments, e) < 0 ||
	    network_guard_secrets(network, request->command->variables, e) < 0 ||
	    arrive(&visit, record->limits.audit_bytes, e) < 0 ||
	    audit_write(record, "exec", about(&visit, labels, describe(request->command)), e) < 0)
		return -1;

	const int status = run(&visit, *request, result, e);
	json_t *details = outcome_json(result, status < 0 ? e : NULL);

	if (status == 0 && outcome_is_limit(result))
		audit_note(record, "limit",
			   about(&visit, labels,
				 json_pack("{ss}", "limit", outcome_reason(result))));
	for (int stream = 0; stream < AGENT_STREAMS; stream++)
		json_object_set_new(details, stream_names[stream],
				    tally_end(&visit.tallies[stream]));
	audit_note(record, "exit", about(&visit, labels, details));
	return status;
}

static int judge_chore(const struct exec_result *result, struct buffer *complaint, struct err *e)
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

int visit_chore(struct record *record, const struct chore *chore, struct err *e)
{
	const struct exec_request request = {
		.command = &(struct command_spec){ chore->arguments, .user = chore->user,
						   .is_chore = true },
		.fds = { chore->input, chore->output, -1 },
		.signal_fd = chore->signal_fd,
		.is_from_user = true,
		.timeout_ns = chore->timeout_ns,
		.output_max = chore->output_max + sizeof(e->text),
	};
	scoped_visit visit = VISIT_INIT(record);
	struct exec_result result = { 0 };

	if (arrive(&visit, 0, e) < 0)
		return -1;
	visit.tallies[AGENT_STDERR].keep_max = COMPLAINT_MAX;

	const int status = run(&visit, request, &result, e) ?:
				   judge_chore(&result, &visit.tallies[AGENT_STDERR].kept, e);
	if (chore->event)
		audit_note(record, chore->event,
			   json_pack("{so so sI so so*}", "host_path",
				     json_printable(chore->host_path), "guest_path",
				     json_printable(chore->guest_path), "duration_us",
				     (json_int_t)(result.duration_ns / 1000), "parcel",
				     tally_end(&visit.tallies[chore->input < 0]), "error",
				     status < 0 ? json_printable(e->text) : NULL));
	return status;
}

int visit_greet(struct record *record, struct err *e)
{
	const struct chore nothing = { (char *[]){ CHORE_NOTHING, NULL }, .input = -1, .output = -1,
				       .signal_fd = -1, .timeout_ns = GREETING_TIMEOUT_NS };

	return visit_chore(record, &nothing, e);
}
