/* E2B's processes are the agent's jobs, so the service keeps nothing of them. */
#include <signal.h>

#include "base/base64.h"
#include "sandbox/exec/result.h"
#include "service/core/shell.h"
#include "service/e2b/router.h"
#include "service/http/connect_rpc.h"

#define ARGUMENTS_MAX 65536
#define OUTPUT_PIECE (32 * KiB)
#define SELECTOR { "process", FIELD_OBJECT, .required = true }

static void send_event(struct request *req, const char *kind, json_t *content)
{
	rpc_send(req, json_pack("{s{so}}", "event", kind, content));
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

static bool send_output(struct request *req, int stream, const char *name)
{
	scoped_buffer piece = { 0 };

	if (!exec_read(req->talk.exec, stream, &piece, OUTPUT_PIECE))
		return false;

	scoped_heap char *text = base64_encode(piece.bytes, piece.len);
	send_event(req, "data", json_pack("{ss}", name, text));
	return true;
}

static int follow(struct request *req, struct err *e)
{
	const uint64_t keepalive = rpc_next_keepalive(req);
	struct talk *talk = &req->talk;

	/* A reader that is always behind would otherwise never come to the deadline's check. */
	for (uint64_t until = 1; monotonic_ns() < keepalive; until = keepalive) {
		if (talk_wait(talk, until, e) < 0)
			return guest_fail(req, e);

		const bool has_stdout = send_output(req, AGENT_STDOUT,
						    talk->link->job_info.has_terminal ? "pty" :
											"stdout");
		if (send_output(req, AGENT_STDERR, "stderr") || has_stdout)
			return 1;
		if (talk->is_over) {
			send_event(req, "end", describe_end(&talk->link->exited));
			return 0;
		}
	}
	send_event(req, "keepalive", json_object());
	return 1;
}

static int reply_events(struct request *req)
{
	send_event(req, "start", json_pack("{si}", "pid", req->talk.link->job_info.pid));
	return rpc_reply_stream(req, follow);
}

static void set_deadline(struct request *req)
{
	if (rpc_timeout_ms(req))
		req->talk.deadline = monotonic_ns() + rpc_timeout_ms(req) * NS_PER_MS;
}

static int take_window(json_t *terminal, struct agent_window *window, struct err *e)
{
	json_t *size = json_object_get(terminal, "size");

	if (fields_check(size, e, { "cols", FIELD_U32, UINT16_MAX },
			 { "rows", FIELD_U32, UINT16_MAX }) < 0)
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

static int start(struct request *req, struct err *e)
{
	json_t *body = req->json;

	if (fields_check(body, e, SELECTOR, { "pty", FIELD_OBJECT }, { "tag", FIELD_STRING, 255 },
			 { "stdin", FIELD_BOOL }) < 0)
		return -1;

	json_t *config = json_object_get(body, "process"), *terminal = json_object_get(body, "pty");
	struct job_request job = { .tap = { .flags = ATTACHMENT_FOLLOWS,
					    .timeout_ms = rpc_timeout_ms(req) } };
	if (fields_check(config, e, { "cmd", FIELD_STRING, 4095, true },
			 { "args", FIELD_STRINGS, ARGUMENTS_MAX },
			 { "envs", FIELD_STRING_MAP, MiB, .is_env = true },
			 { "cwd", FIELD_STRING, 4095 }) < 0 ||
	    take_window(terminal, &job.window, e) < 0)
		return -1;

	scoped_heap char *user = guest_user(req), *note_text = make_note(body);
	scoped_words argv = { 0 };
	words_add(&argv, "%s", text_at(config, "cmd"));
	words_add_array(&argv, json_object_get(config, "args"));
	job.argv = words_list(&argv);
	job.user = user;
	job.dir = *text_at(config, "cwd") ? text_at(config, "cwd") : NULL;
	job.env[0] = json_object_get(req->stay.secrets, "env");
	job.env[1] = json_object_get(config, "envs");
	job.note = note_text;
	job.tap.flags |= terminal || flag_at(body, "stdin", true) ? 0 : ATTACHMENT_ENDS_INPUT;
	set_deadline(req);
	if (shell_start(&req->talk, &req->stay.record, &job, AUDIT_LABELS(req), e) == 0)
		return reply_events(req);
	e->errnum = e->errnum == ENOENT ? EINVAL : e->errnum;
	return guest_fail(req, e);
}

static json_t *list_jobs(struct request *req, struct err *e)
{
	const struct command_spec builtin = { .argv = (char *[]){ BUILTIN_JOBS, NULL },
					      .is_builtin = true };
	json_auto_t *list = json_array();
	struct message record;
	struct agent_job job;
	uint64_t cost = 0;
	int result = guest_start(req, &builtin, false, e) ?: 1;

	while (result > 0 && (result = talk_receive_record(&req->talk, &record, 0, e)) > 0 &&
	       json_array_size(list) < AGENT_COMMANDS_MAX) {
		if (!message_take(&record, &job, sizeof(job)) || job.is_over)
			continue;

		cost += json_cost(record.bytes, record.len);
		if (budget_take_memory(&req->budget, cost, e) < 0)
			return NULL;

		json_auto_t *noted = json_loads(message_take_text(&record) ?: "", 0, NULL);
		json_array_append_new(list,
				      json_pack("{si so sO*}", "pid", job.process.pid, "config",
						json_incref(json_object_get(noted, "config")) ?:
							json_object(),
						"tag", json_object_get(noted, "tag")));
	}
	return result < 0 && guest_fail(req, e) ? NULL : json_incref(list);
}

static int list(struct request *req, struct err *e)
{
	json_t *jobs = list_jobs(req, e);

	return jobs ? reply_json(req, 200, json_pack("{so}", "processes", jobs)) : -1;
}

static int find_pid(struct request *req, json_t *selector, uint32_t *pid, struct err *e)
{
	if (fields_check(selector, e, { "pid", FIELD_U32, UINT32_MAX },
			 { "tag", FIELD_STRING, 255 }) < 0)
		return -1;
	*pid = number_at(selector, "pid");
	if (!json_object_get(selector, "tag"))
		return 0;

	json_auto_t *jobs = list_jobs(req, e);
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		if (json_equal(json_object_get(json_array_get(jobs, i), "tag"),
			       json_object_get(selector, "tag")))
			*pid = number_at(json_array_get(jobs, i), "pid");
	}
	return !jobs ? -1 :
	       *pid  ? 0 :
		       fail_as(e, ERR_NOT_FOUND, "no process has the tag '%s'",
			       text_at(selector, "tag"));
}

/* Taps the process that @request selects. @window may be zero. */
static int tap(struct request *req, json_t *request, uint32_t flags, struct agent_window window,
	       struct err *e)
{
	struct agent_attachment how = { .flags = flags };
	const struct command_spec command = { .tap = &how,
					      .wants_terminal = window.columns,
					      .window = window };

	if (find_pid(req, json_object_get(request, "process"), &how.pid, e) < 0)
		return -1;
	return guest_start(req, &command, !window.columns, e);
}

static int end_tap(struct request *req, struct err *e)
{
	scoped_buffer none = { 0 };

	return talk_finish(&req->talk, &none, 0, e) < 0 ? guest_fail(req, e) : 0;
}

static int end_tap_and_reply(struct request *req, struct err *e)
{
	return end_tap(req, e) ?: reply_json(req, 200, json_object());
}

static int connect_to(struct request *req, struct err *e)
{
	set_deadline(req);
	if (tap(req, req->json, ATTACHMENT_FOLLOWS, (struct agent_window){ 0 }, e) < 0)
		return -1;
	return talk_await_job(&req->talk, e) < 0 ? guest_fail(req, e) : reply_events(req);
}

static int feed(struct request *req, json_t *request, struct err *e)
{
	json_t *input = json_object_get(request, "input");
	scoped_buffer bytes = { 0 };

	if (!base64_decode(text_or_null_at(input, "stdin") ?: text_at(input, "pty"), &bytes))
		return fail_as(e, ERR_INVALID, "the input is not Base64; encode it");
	return talk_send(&req->talk, bytes.bytes, bytes.len, e) < 0 ? guest_fail(req, e) : 0;
}

static int send_input(struct request *req, struct err *e)
{
	if (tap(req, req->json, 0, (struct agent_window){ 0 }, e) < 0 ||
	    feed(req, req->json, e) < 0)
		return -1;
	return end_tap_and_reply(req, e);
}

static int take_input_message(struct request *req, json_t *message, struct err *e)
{
	json_t *first = json_object_get(message, "start"), *data = json_object_get(message, "data");

	if (req->talk.visit ? first != NULL : data != NULL)
		return fail_as(e, ERR_INVALID, "the stream must begin with its one 'start'");
	if (first)
		return tap(req, first, 0, (struct agent_window){ 0 }, e);
	return data ? feed(req, data, e) : 0;
}

static int receive_input(struct request *req, const void *bytes, size_t len, struct err *e)
{
	buffer_append(&req->body, bytes, len);
	for (;;) {
		json_auto_t *message = NULL;
		const int result = rpc_take_envelope(req, &message, e);

		if (result <= 0)
			return result;
		if (take_input_message(req, message, e) < 0)
			return -1;
	}
}

static int end_input_stream(struct request *req, struct err *e)
{
	if (!req->talk.visit || req->body.len)
		return fail_as(e, ERR_INVALID, "the stream has no 'start', or was cut short");
	if (end_tap(req, e) < 0)
		return -1;
	rpc_send(req, json_object());
	return rpc_reply_stream(req, NULL);
}

static int close_input(struct request *req, struct err *e)
{
	return tap(req, req->json, ATTACHMENT_ENDS_INPUT, (struct agent_window){ 0 }, e) ?:
		       end_tap_and_reply(req, e);
}

static int send_signal(struct request *req, struct err *e)
{
	const char *name = text_at(req->json, "signal");
	const json_int_t number = strcmp(name, "SIGNAL_SIGKILL") == 0 ?
					  SIGKILL :
				  strcmp(name, "SIGNAL_SIGTERM") == 0 ?
					  SIGTERM :
					  number_at(req->json, "signal");

	if (number != SIGKILL && number != SIGTERM)
		return fail_as(e, ERR_INVALID,
			       "'signal' is invalid; give SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	if (tap(req, req->json, 0, (struct agent_window){ 0 }, e) < 0)
		return -1;
	buffer_append_u8(&req->talk.link->signals, number);
	return end_tap_and_reply(req, e);
}

static int update(struct request *req, struct err *e)
{
	struct agent_window window = { 0 };

	if (take_window(json_object_get(req->json, "pty"), &window, e) < 0 ||
	    tap(req, req->json, 0, window, e) < 0)
		return -1;
	return end_tap_and_reply(req, e);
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
