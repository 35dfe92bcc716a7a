/* E2B's Process service. The agent keeps the processes, so the service stores nothing of them. */
#include <signal.h>

#include "base/base64.h"
#include "service/e2b/guest_command.h"

#define ARGUMENTS_MAX 65536
#define OUTPUT_PIECE (32 * KiB)
#define SELECTOR { "process", FIELD_OBJECT, .required = true }

static const struct agent_window no_window;

static void send_event(struct request *req, const char *kind, json_t *content)
{
	rpc_send(req, json_pack("{s{so}}", "event", kind, content));
}

static json_t *describe_end(const struct exec_result *result)
{
	static const char *const causes[AGENT_LIMITS] = { [AGENT_MEMORY] = " (out of memory)",
							  [AGENT_PROCESSES] =
								  " (too many processes)",
							  [AGENT_DISK] = " (the disk is full)" };
	const bool has_exited = result->how == EXEC_EXITED;
	json_auto_t *status = json_sprintf("%s %u%s", has_exited ? "exit status" : "signal",
					   result->code, causes[result->limit] ?: "");

	return json_pack("{si sb sO sO*}", "exitCode", has_exited ? result->code : -1, "exited",
			 has_exited, "status", status, "error", result->code ? status : NULL);
}

static bool send_output(struct request *req, int stream, const char *name)
{
	scoped_buffer piece = { 0 };

	if (!exec_read(req->guest->session, stream, &piece, OUTPUT_PIECE))
		return false;

	scoped_heap char *text = base64_encode(piece.bytes, piece.len);
	send_event(req, "data", json_pack("{ss}", name, text));
	return true;
}

static int follow(struct request *req, struct err *e)
{
	const uint64_t keepalive = rpc_next_keepalive(req);
	struct exec_session *session = req->guest->session;

	/* A reader that is always behind would otherwise never come to the deadline's check. */
	for (uint64_t until = 1; monotonic_ns() < keepalive; until = keepalive) {
		if (exec_wait(session, until, e) < 0)
			return guest_fail(req, e);

		const char *name = exec_job(session).has_terminal ? "pty" : "stdout";
		const bool has_stdout = send_output(req, AGENT_STDOUT, name);
		if (send_output(req, AGENT_STDERR, "stderr") || has_stdout)
			return 1;
		if (exec_is_over(session)) {
			send_event(req, "end", describe_end(exec_result(session)));
			return 0;
		}
	}
	send_event(req, "keepalive", json_object());
	return 1;
}

static int reply_events(struct request *req, struct err *e)
{
	if (exec_await_job(req->guest->session, e) < 0)
		return guest_fail(req, e);
	send_event(req, "start", json_pack("{si}", "pid", exec_job(req->guest->session).pid));
	return rpc_reply_stream(req, follow);
}

static int parse_window(json_t *terminal, struct agent_window *window, struct err *e)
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

/* Returns the text that the agent keeps with the process, for List. */
static char *describe_for_list(json_t *body)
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

/* Returns a list that borrows the array's strings, and ends with NULL. */
static char **borrow_strings(json_t *array)
{
	char **list = xzalloc((json_array_size(array) + 1) * sizeof(*list));

	for (size_t i = 0; i < json_array_size(array); i++)
		list[i] = (char *)text_in(array, i);
	return list;
}

static void append_env(json_t *array, json_t *env)
{
	const char *name;
	json_t *value;

	json_object_foreach(env, name, value)
		json_array_append_new(array,
				      json_sprintf("%s=%s", name, json_string_value(value) ?: ""));
}

static int start_process(struct request *req, json_t *config, struct agent_window window,
			 struct err *e)
{
	const bool has_input = window.columns || flag_at(req->json, "stdin", true);
	const struct agent_attachment job = {
		.flags = ATTACHMENT_FOLLOWS | (has_input ? 0 : ATTACHMENT_ENDS_INPUT),
		.timeout_ms = rpc_timeout_ms(req),
	};
	json_auto_t *arguments = json_pack("[O]", json_object_get(config, "cmd"));
	json_auto_t *env_list = json_array();

	json_array_extend(arguments, json_object_get(config, "args"));
	append_env(env_list, json_object_get(req->guest->secrets, "env"));
	append_env(env_list, json_object_get(config, "envs"));

	scoped_heap char **argv = borrow_strings(arguments), **env = borrow_strings(env_list);
	scoped_heap char *user = guest_user(req), *description = describe_for_list(req->json);
	const struct command_spec command = {
		.argv = argv,
		.env = env,
		.user = user,
		.dir = *text_at(config, "cwd") ? text_at(config, "cwd") : NULL,
		.is_login = true,
		.wants_terminal = window.columns,
		.window = window,
		.job = &job,
		.job_note = description,
	};
	guest_set_deadline(req);
	return guest_start(req, command, e);
}

static int start(struct request *req, struct err *e)
{
	json_t *body = req->json;
	struct agent_window window = { 0 };

	if (fields_check(body, e, SELECTOR, { "pty", FIELD_OBJECT }, { "tag", FIELD_STRING, 255 },
			 { "stdin", FIELD_BOOL }) < 0)
		return -1;

	json_t *config = json_object_get(body, "process");
	if (fields_check(config, e, { "cmd", FIELD_STRING, 4095, true },
			 { "args", FIELD_STRINGS, ARGUMENTS_MAX },
			 { "envs", FIELD_STRING_MAP, MiB, .is_env = true },
			 { "cwd", FIELD_STRING, 4095 }) < 0 ||
	    parse_window(json_object_get(body, "pty"), &window, e) < 0 ||
	    start_process(req, config, window, e) < 0)
		return -1;
	exec_end_input(req->guest->session);
	if (reply_events(req, e) == 0)
		return 0;
	/* The program or the folder is missing, and not the sandbox. */
	return e->errnum == ENOENT && e->code == ERR_NOT_FOUND ? reclassify(e, ERR_INVALID) : -1;
}

static json_t *list_processes(struct request *req, struct err *e)
{
	const struct command_spec builtin = { .argv = (char *[]){ BUILTIN_JOBS, NULL },
					      .is_builtin = true,
					      .skips_audit = true };
	json_auto_t *list = json_array();
	struct message record;
	struct agent_job job;
	uint64_t cost = 0;
	int result;

	if (guest_start(req, builtin, e) < 0)
		return NULL;
	while ((result = exec_receive_record(req->guest->session, &record, 0, e)) > 0 &&
	       json_array_size(list) < AGENT_COMMANDS_MAX) {
		if (!message_take(&record, &job, sizeof(job)) || job.is_over)
			continue;
		cost += json_cost(record.bytes, record.len);
		if (budget_take_memory(&req->budget, cost, e) < 0)
			return NULL;

		json_auto_t *kept = json_loads(message_take_text(&record) ?: "", 0, NULL);
		json_t *config = json_incref(json_object_get(kept, "config")) ?: json_object();
		json_array_append_new(list,
				      json_pack("{si so sO*}", "pid", job.process.pid, "config",
						config, "tag", json_object_get(kept, "tag")));
	}
	return result < 0 && guest_fail(req, e) ? NULL : json_incref(list);
}

static int list(struct request *req, struct err *e)
{
	return reply_result(req, 200, json_pack("{so}", "processes", list_processes(req, e)));
}

static int find_pid(struct request *req, json_t *selector, uint32_t *pid, struct err *e)
{
	if (fields_check(selector, e, { "pid", FIELD_U32, UINT32_MAX },
			 { "tag", FIELD_STRING, 255 }) < 0)
		return -1;
	*pid = number_at(selector, "pid");
	if (!json_object_get(selector, "tag"))
		return 0;

	json_auto_t *all = list_processes(req, e);
	for (size_t i = 0; i < json_array_size(all); i++) {
		if (json_equal(json_object_get(json_array_get(all, i), "tag"),
			       json_object_get(selector, "tag")))
			*pid = number_at(json_array_get(all, i), "pid");
	}
	if (all && !*pid)
		return fail_as(e, ERR_NOT_FOUND, "no process has the tag '%s'",
			       text_at(selector, "tag"));
	return all ? 0 : -1;
}

/* Attaches to the process that @request selects. @window may be zero. */
static int attach(struct request *req, json_t *request, uint32_t flags, struct agent_window window,
		  struct err *e)
{
	struct agent_attachment how = { .flags = flags };
	const struct command_spec command = { .job = &how,
					      .wants_terminal = window.columns,
					      .window = window,
					      .skips_audit = window.columns };

	if (find_pid(req, json_object_get(request, "process"), &how.pid, e) < 0)
		return -1;
	return guest_start(req, command, e);
}

static int connect_to(struct request *req, struct err *e)
{
	guest_set_deadline(req);
	if (attach(req, req->json, ATTACHMENT_FOLLOWS, no_window, e) < 0)
		return -1;
	return reply_events(req, e);
}

static int feed(struct request *req, json_t *request, struct err *e)
{
	json_t *input = json_object_get(request, "input");
	scoped_buffer bytes = { 0 };

	if (!base64_decode(text_or_null_at(input, "stdin") ?: text_at(input, "pty"), &bytes))
		return fail_as(e, ERR_INVALID, "the input is not Base64; encode it");
	return guest_send(req, bytes.bytes, bytes.len, e);
}

static int send_input(struct request *req, struct err *e)
{
	if (attach(req, req->json, 0, no_window, e) < 0 || feed(req, req->json, e) < 0)
		return -1;
	return guest_finish(req, e);
}

static int take_input_message(struct request *req, json_t *message, struct err *e)
{
	json_t *first = json_object_get(message, "start"), *data = json_object_get(message, "data");

	if (req->guest->session ? first != NULL : data != NULL)
		return fail_as(e, ERR_INVALID, "the stream must begin with its one 'start'");
	if (first)
		return attach(req, first, 0, no_window, e);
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
	if (!req->guest->session || req->body.len)
		return fail_as(e, ERR_INVALID, "the stream has no 'start', or was cut short");
	if (guest_finish(req, e) < 0)
		return -1;
	rpc_send(req, json_object());
	return rpc_reply_stream(req, NULL);
}

static int close_input(struct request *req, struct err *e)
{
	if (attach(req, req->json, ATTACHMENT_ENDS_INPUT, no_window, e) < 0)
		return -1;
	return guest_finish(req, e);
}

static int send_signal(struct request *req, struct err *e)
{
	const char *name = text_at(req->json, "signal");
	json_int_t number = number_at(req->json, "signal");

	if (strcmp(name, "SIGNAL_SIGKILL") == 0)
		number = SIGKILL;
	if (strcmp(name, "SIGNAL_SIGTERM") == 0)
		number = SIGTERM;
	if (number != SIGKILL && number != SIGTERM)
		return fail_as(e, ERR_INVALID,
			       "'signal' is invalid; give SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	if (attach(req, req->json, 0, no_window, e) < 0)
		return -1;
	exec_signal(req->guest->session, (int)number);
	return guest_finish(req, e);
}

static int update(struct request *req, struct err *e)
{
	struct agent_window window = { 0 };

	if (parse_window(json_object_get(req->json, "pty"), &window, e) < 0 ||
	    attach(req, req->json, 0, window, e) < 0)
		return -1;
	return guest_finish(req, e);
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
