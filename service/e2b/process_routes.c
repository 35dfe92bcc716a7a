/* E2B's processes are the agent's jobs, so the service keeps nothing of them. */
#include <signal.h>

#include "base/base64.h"
#include "sandbox/exec/result.h"
#include "service/core/shell.h"
#include "service/e2b/router.h"
#include "service/http/connect_rpc.h"
#include "service/members.h"

#define ARGUMENTS_MAX 65536
#define OUTPUT_PIECE (32 * KiB)
#define SELECTOR { "process", MEMBER_OBJECT, .is_required = true }

static void send_event(struct call *call, const char *kind, json_t *content)
{
	rpc_send(call, json_pack("{s{so}}", "event", kind, content));
}

static json_t *describe_end(const struct agent_exited *exited)
{
	const char *cause = exited->limit == AGENT_MEMORY    ? " (out of memory)" :
			    exited->limit == AGENT_PROCESSES ? " (too many processes)" :
			    exited->limit == AGENT_DISK	     ? " (the disk is full)" :
							       "";
	json_auto_t *status = json_sprintf("%s %u%s", exited->signal ? "signal" : "exit status",
					   exited->signal ?: exited->exit_code, cause);

	return json_pack("{si sb sO sO*}", "exitCode", exited->signal ? -1 : (int)exited->exit_code,
			 "exited", !exited->signal, "status", status, "error",
			 exited->signal || exited->exit_code ? status : NULL);
}

static bool send_output(struct call *call, int stream, const char *name)
{
	scoped_buffer piece = { 0 };

	if (!exec_read(call->talk.exec, stream, &piece, OUTPUT_PIECE))
		return false;

	scoped_heap char *text = base64_encode(piece.bytes, piece.len);
	send_event(call, "data", json_pack("{ss}", name, text));
	return true;
}

static int follow(struct call *call, struct err *e)
{
	const uint64_t keepalive = rpc_next_keepalive(call);
	struct talk *talk = &call->talk;

	/* A reader that is always behind would otherwise never come to the deadline's check. */
	for (uint64_t until = 1; monotonic_ns() < keepalive; until = keepalive) {
		if (talk_wait(talk, until, e) < 0)
			return call_blame_guest(call, e);

		const bool has_stdout = send_output(call, AGENT_STDOUT,
						    talk->link->job_info.has_terminal ? "pty" :
											"stdout");
		if (send_output(call, AGENT_STDERR, "stderr") || has_stdout)
			return 1;
		if (talk->is_over) {
			send_event(call, "end", describe_end(&talk->link->exited));
			return 0;
		}
	}
	send_event(call, "keepalive", json_object());
	return 1;
}

static int reply_events(struct call *call)
{
	send_event(call, "start", json_pack("{si}", "pid", call->talk.link->job_info.pid));
	return rpc_reply_stream(call, follow);
}

static void set_deadline(struct call *call)
{
	if (rpc_timeout_ms(call))
		call->talk.deadline = monotonic_ns() + rpc_timeout_ms(call) * NS_PER_MS;
}

static int take_window(json_t *terminal, struct agent_window *window, struct err *e)
{
	json_t *size = json_object_get(terminal, "size");

	if (members_check(size,
			  MEMBERS({ "cols", MEMBER_NUMBER, UINT16_MAX },
				  { "rows", MEMBER_NUMBER, UINT16_MAX }),
			  e) < 0)
		return -1;
	if (terminal)
		*window = (struct agent_window){ .rows = number_at(size, "rows") ?: 24,
						 .columns = number_at(size, "cols") ?: 80 };
	return 0;
}

/* What List will say of it. */
static char *make_note(json_t *body)
{
	json_t *config = json_object_get(body, "process"), *tag = json_object_get(body, "tag");
	json_auto_t *whole = json_pack("{sO sO*}", "config", config, "tag", tag);
	json_auto_t *brief = json_pack("{s{ss} sO*}", "config", "cmd", text_at(config, "cmd"),
				       "tag", tag);
	char *text = json_dumps(whole, JSON_COMPACT);

	if (strlen(text) < AGENT_NOTE_MAX)
		return text;
	free(text);
	return json_dumps(brief, JSON_COMPACT);
}

static int start(struct call *call, struct err *e)
{
	json_t *body = call->json;

	if (members_check(body,
			  MEMBERS(SELECTOR, { "pty", MEMBER_OBJECT }, { "tag", MEMBER_TEXT, 255 },
				  { "stdin", MEMBER_FLAG }),
			  e) < 0)
		return -1;

	json_t *config = json_object_get(body, "process"), *terminal = json_object_get(body, "pty");
	struct job_request job = { .tap = { .flags = ATTACHMENT_FOLLOWS,
					    .timeout_ms = rpc_timeout_ms(call) } };
	if (members_check(config,
			  MEMBERS({ "cmd", MEMBER_TEXT, 4095, true },
				  { "args", MEMBER_STRINGS, ARGUMENTS_MAX },
				  { "envs", MEMBER_ENV, MiB }, { "cwd", MEMBER_TEXT, 4095 }),
			  e) < 0 ||
	    take_window(terminal, &job.window, e) < 0)
		return -1;

	scoped_heap char *user = call_user(call), *note_text = make_note(body);
	scoped_words argv = { 0 };
	words_add(&argv, "%s", text_at(config, "cmd"));
	words_add_array(&argv, json_object_get(config, "args"));
	job.argv = words_list(&argv);
	job.user = user;
	job.dir = *text_at(config, "cwd") ? text_at(config, "cwd") : NULL;
	job.env[0] = json_object_get(call->stay.private, "env");
	job.env[1] = json_object_get(config, "envs");
	job.note = note_text;
	job.tap.flags |= terminal || flag_at(body, "stdin", true) ? 0 : ATTACHMENT_ENDS_INPUT;
	set_deadline(call);
	if (shell_start(&call->talk, &call->stay.record, &job, CALL_LABELS(call), e) == 0)
		return reply_events(call);
	e->errnum = e->errnum == ENOENT ? EINVAL : e->errnum;
	return call_blame_guest(call, e);
}

static json_t *list_jobs(struct call *call, struct err *e)
{
	const struct command_spec builtin = { .argv = (char *[]){ BUILTIN_JOBS, NULL },
					      .is_builtin = true };
	json_auto_t *list = json_array();
	struct message record;
	struct agent_job job;
	uint64_t cost = 0;
	int result = call_talk(call, &builtin, false, e) ?: 1;

	while (result > 0 && (result = talk_receive_record(&call->talk, &record, 0, e)) > 0 &&
	       json_array_size(list) < AGENT_COMMANDS_MAX) {
		if (!message_take(&record, &job, sizeof(job)) || job.is_over)
			continue;

		cost += json_cost(record.bytes, record.len);
		if (burden_take_memory(&call->burden, cost, e) < 0)
			return NULL;

		json_auto_t *noted = json_loads(message_take_text(&record) ?: "", 0, NULL);
		json_array_append_new(list,
				      json_pack("{si so sO*}", "pid", job.process.pid, "config",
						json_incref(json_object_get(noted, "config")) ?:
							json_object(),
						"tag", json_object_get(noted, "tag")));
	}
	return result < 0 && call_blame_guest(call, e) ? NULL : json_incref(list);
}

static int list(struct call *call, struct err *e)
{
	json_t *jobs = list_jobs(call, e);

	return jobs ? reply_json(call, 200, json_pack("{so}", "processes", jobs)) : -1;
}

static int find_pid(struct call *call, json_t *selector, uint32_t *pid, struct err *e)
{
	if (members_check(selector,
			  MEMBERS({ "pid", MEMBER_NUMBER, UINT32_MAX },
				  { "tag", MEMBER_TEXT, 255 }),
			  e) < 0)
		return -1;
	*pid = number_at(selector, "pid");
	if (!json_object_get(selector, "tag"))
		return 0;

	json_auto_t *jobs = list_jobs(call, e);
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		if (json_equal(json_object_get(json_array_get(jobs, i), "tag"),
			       json_object_get(selector, "tag")))
			*pid = number_at(json_array_get(jobs, i), "pid");
	}
	return !jobs ? -1 :
	       *pid  ? 0 :
		       refuse(e, 404, "no process has the tag '%s'", text_at(selector, "tag"));
}

/* Taps the process that @request selects. @window may be zero. */
static int tap(struct call *call, json_t *request, uint32_t flags, struct agent_window window,
	       struct err *e)
{
	struct agent_attachment how = { .flags = flags };
	const struct command_spec command = { .tap = &how,
					      .wants_terminal = window.columns,
					      .window = window };

	if (find_pid(call, json_object_get(request, "process"), &how.pid, e) < 0)
		return -1;
	return call_talk(call, &command, !window.columns, e);
}

static int end_tap(struct call *call, struct err *e)
{
	scoped_buffer none = { 0 };

	return talk_finish(&call->talk, &none, 0, e) < 0 ? call_blame_guest(call, e) : 0;
}

static int end_tap_and_reply(struct call *call, struct err *e)
{
	return end_tap(call, e) ?: reply_json(call, 200, json_object());
}

static int connect_to(struct call *call, struct err *e)
{
	set_deadline(call);
	if (tap(call, call->json, ATTACHMENT_FOLLOWS, (struct agent_window){ 0 }, e) < 0)
		return -1;
	return talk_await_job(&call->talk, e) < 0 ? call_blame_guest(call, e) : reply_events(call);
}

static int feed(struct call *call, json_t *request, struct err *e)
{
	json_t *input = json_object_get(request, "input");
	scoped_buffer bytes = { 0 };

	if (!base64_decode(text_or_null_at(input, "stdin") ?: text_at(input, "pty"), &bytes))
		return refuse(e, 400, "the input is not Base64; encode it");
	return talk_send(&call->talk, bytes.bytes, bytes.len, e) < 0 ? call_blame_guest(call, e) :
								       0;
}

static int send_input(struct call *call, struct err *e)
{
	if (tap(call, call->json, 0, (struct agent_window){ 0 }, e) < 0 ||
	    feed(call, call->json, e) < 0)
		return -1;
	return end_tap_and_reply(call, e);
}

static int take_input_message(struct call *call, json_t *message, struct err *e)
{
	json_t *first = json_object_get(message, "start"), *data = json_object_get(message, "data");

	if (call->talk.visit ? first != NULL : data != NULL)
		return refuse(e, 400, "the stream must begin with its one 'start'");
	if (first)
		return tap(call, first, 0, (struct agent_window){ 0 }, e);
	return data ? feed(call, data, e) : 0;
}

static int receive_input(struct call *call, const void *bytes, size_t len, struct err *e)
{
	buffer_append(&call->body, bytes, len);
	for (;;) {
		json_auto_t *message = NULL;
		const int result = rpc_take_envelope(call, &message, e);

		if (result <= 0)
			return result;
		if (take_input_message(call, message, e) < 0)
			return -1;
	}
}

static int end_input_stream(struct call *call, struct err *e)
{
	if (!call->talk.visit || call->body.len)
		return refuse(e, 400, "the stream has no 'start', or was cut short");
	if (end_tap(call, e) < 0)
		return -1;
	rpc_send(call, json_object());
	return rpc_reply_stream(call, NULL);
}

static int close_input(struct call *call, struct err *e)
{
	return tap(call, call->json, ATTACHMENT_ENDS_INPUT, (struct agent_window){ 0 }, e) ?:
		       end_tap_and_reply(call, e);
}

static int send_signal(struct call *call, struct err *e)
{
	const char *name = text_at(call->json, "signal");
	const json_int_t number = strcmp(name, "SIGNAL_SIGKILL") == 0 ?
					  SIGKILL :
				  strcmp(name, "SIGNAL_SIGTERM") == 0 ?
					  SIGTERM :
					  number_at(call->json, "signal");

	if (number != SIGKILL && number != SIGTERM)
		return refuse(e, 400, "'signal' is invalid; give SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	if (tap(call, call->json, 0, (struct agent_window){ 0 }, e) < 0)
		return -1;
	buffer_append_u8(&call->talk.link->signals, number);
	return end_tap_and_reply(call, e);
}

static int update(struct call *call, struct err *e)
{
	struct agent_window window = { 0 };

	if (take_window(json_object_get(call->json, "pty"), &window, e) < 0 ||
	    tap(call, call->json, 0, window, e) < 0)
		return -1;
	return end_tap_and_reply(call, e);
}

const struct route *const process_routes =
	ROUTES({ "POST", "/process.Process/Start", start, DIALECT_RPC_STREAM },
	       { "POST", "/process.Process/Connect", connect_to, DIALECT_RPC_STREAM },
	       { "POST", "/process.Process/List", list, DIALECT_RPC },
	       { "POST", "/process.Process/SendInput", send_input, DIALECT_RPC },
	       { "POST", "/process.Process/StreamInput", end_input_stream, DIALECT_RPC_STREAM,
		 .receive = receive_input },
	       { "POST", "/process.Process/CloseStdin", close_input, DIALECT_RPC },
	       { "POST", "/process.Process/SendSignal", send_signal, DIALECT_RPC },
	       { "POST", "/process.Process/Update", update, DIALECT_RPC });
