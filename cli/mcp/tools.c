#include "cli/mcp/tools.h"

#include <inttypes.h>
#include <limits.h>

#include "base/base64.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/json_fields.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/server.h"
#include "sandbox/interpreter.h"
#include "sandbox/template.h"

#define DEFAULT_TIMEOUT_S 120
#define FILE_TIMEOUT_NS (600 * NS_PER_S)
#define TEXT_PAGE (256 * KiB)
#define IMAGE_MAX (8 * MiB)
#define IMAGES_MAX 16

struct call {
	struct mcp_session *session;
	json_t *arguments;
	struct cancellation cancellation;
	json_t *content;
	struct excerpt text;
	bool has_failed; /* although Wick has not */
};

static void add_line(struct call *call, const char *format, ...) printf_like(2, 3);
static void add_line(struct call *call, const char *format, ...)
{
	const struct buffer *kept = &call->text.kept;
	va_list args;

	va_start(args, format);
	scoped_heap char *line = xvasprintf(format, args);
	va_end(args);
	excerpt_add(&call->text, "\n", kept->len && kept->bytes[kept->len - 1] != '\n');
	excerpt_add(&call->text, line, strlen(line));
}

static void show_image(struct call *call, const char *type, const char *base64)
{
	if (json_array_size(call->content) == IMAGES_MAX || strlen(base64) > 2 * IMAGE_MAX)
		add_line(call, "[an image is left out, as there are too many or it is too large]");
	else
		json_array_append_new(call->content, json_pack("{ss ss ss}", "type", "image",
							       "mimeType", type, "data", base64));
}

static void set_timeout(struct call *call)
{
	const uint64_t timeout_s = number_at(call->arguments, "timeout") ?: DEFAULT_TIMEOUT_S;

	call->cancellation.deadline = monotonic_ns() + timeout_s * NS_PER_S;
}

static int explain_failure(struct err *e)
{
	if (e->code == ERR_TIMED_OUT)
		return fail(e, "it ran out of time and was stopped; raise 'timeout'");
	return -1;
}

static int run_command(struct call *call, struct err *e)
{
	const struct command_spec command = { .argv = SHELL_ARGV(
						      text_at(call->arguments, "command")) };

	set_timeout(call);
	mcp_watch_input(&call->cancellation);

	scoped_exec *exec = exec_open(call->session->sandbox, &command, &call->cancellation, e);
	if (!exec)
		return -1;
	exec_end_input(exec);
	while (!exec_is_over(exec)) {
		scoped_buffer output = { 0 };

		if (exec_wait(exec, 0, e) < 0 && !mcp_should_continue(&call->cancellation, e))
			return explain_failure(e);
		exec_read(exec, AGENT_STDOUT, &output, SIZE_MAX);
		exec_read(exec, AGENT_STDERR, &output, SIZE_MAX);
		excerpt_add(&call->text, output.bytes, output.len);
	}

	const struct exec_result *result = exec_result(exec);
	call->has_failed = exec_result_status(result) != 0;
	if (call->has_failed || !call->text.kept.len)
		add_line(call, "[exit status %d%s%s]", exec_result_status(result),
			 result->limit ? "; out of " : "",
			 result->limit ? exec_result_reason(result) : "");
	return 0;
}

static void show_event(struct call *call, json_t *event)
{
	const char *type = text_at(event, "type");
	json_t *text = json_object_get(event, "text");

	if (strcmp(type, "error") == 0) {
		call->has_failed = true;
		if (*text_at(event, "traceback"))
			add_line(call, "%s", text_at(event, "traceback"));
		else
			add_line(call, "%s: %s", text_at(event, "name"), text_at(event, "value"));
	} else if (text_or_null_at(event, "png")) {
		show_image(call, "image/png", text_at(event, "png"));
	} else if (text_or_null_at(event, "jpeg")) {
		show_image(call, "image/jpeg", text_at(event, "jpeg"));
	} else if (strcmp(type, "result") == 0) {
		add_line(call, "%s\n", text_at(event, "text"));
	} else {
		excerpt_add(&call->text, json_string_value(text), json_string_length(text));
	}
}

static int run_code(struct call *call, struct err *e)
{
	struct sandbox *sandbox = call->session->sandbox;
	json_auto_t *head = json_pack("{ss ss}", "do", "execute", "language",
				      text_at(call->arguments, "language"));
	json_auto_t *code = json_pack("{sO s{} so ss ss}", "code",
				      json_object_get(call->arguments, "code"), "variables",
				      "defaults", sandbox_env(sandbox), "sandbox",
				      sandbox_id(sandbox), "cwd", sandbox_workdir(sandbox) ?: "");
	scoped_interpreter interpreter = { .cancellation = &call->cancellation };

	set_timeout(call);

	json_auto_t *answer = interpreter_ask(&interpreter, sandbox, head, code, e);
	if (!answer)
		return explain_failure(e);
	if (number_at(answer, "status") != 200)
		return fail(e, "%s", text_at(answer, "body"));
	mcp_watch_input(&call->cancellation);
	while (!interpreter.has_ended) {
		json_auto_t *event = NULL;

		if (interpreter_next(&interpreter, &event, 0, e) < 0 &&
		    !mcp_should_continue(&call->cancellation, e))
			return explain_failure(e);
		show_event(call, event);
	}
	return 0;
}

static struct exec_session *start_builtin(struct call *call, char *name, char *second, char *third,
					  struct err *e)
{
	struct sandbox *sandbox = call->session->sandbox;
	const char *given = text_at(call->arguments, "path");
	scoped_heap char *joined = xasprintf("%s/%s", sandbox_workdir(sandbox) ?: "", given);
	char *path = *given && strchr("/~", *given) ? (char *)given : joined;
	const struct command_spec builtin = { .argv = (char *[]){ name, path, second, third, NULL },
					      .user = sandbox_user(sandbox),
					      .is_builtin = true };

	call->cancellation.deadline = monotonic_ns() + FILE_TIMEOUT_NS;
	return exec_open(sandbox, &builtin, &call->cancellation, e);
}

static const char *image_type(const uint8_t *bytes, size_t len)
{
	if (len >= 4 && memcmp(bytes, "\x89PNG", 4) == 0)
		return "image/png";
	return len >= 4 && memcmp(bytes, "\xff\xd8\xff", 3) == 0 ? "image/jpeg" : NULL;
}

static int read_file(struct call *call, struct err *e)
{
	const json_int_t offset = number_at(call->arguments, "offset");
	scoped_heap char *from = xasprintf("%lld", offset),
			 *max_len = xasprintf("%" PRIu64, IMAGE_MAX);
	scoped_buffer content = { 0 };
	scoped_exec *exec = start_builtin(call, BUILTIN_READ, from, max_len, e);
	struct agent_extent extent;

	if (!exec || exec_finish(exec, &content, sizeof(extent) + IMAGE_MAX, e) < 0)
		return -1;

	struct message rest = { .bytes = content.bytes, .len = content.len };
	if (!message_take(&rest, &extent, sizeof(extent)))
		return fail(e, "the sandbox's agent broke the protocol");
	if (image_type(rest.bytes, rest.len) && extent.size == rest.len) {
		scoped_heap char *base64 = base64_encode(rest.bytes, rest.len);

		show_image(call, image_type(rest.bytes, rest.len), base64);
		return 0;
	}

	size_t len = min_u64(rest.len, TEXT_PAGE);
	while (len < rest.len && len + 3 > TEXT_PAGE && (rest.bytes[len] & 0xc0) == 0x80)
		len--;
	if (!text_is_utf8(rest.bytes, len))
		return fail(e, "the file is not UTF-8 text, or an image of up to 8 MiB; convert it "
			       "with a command");
	json_array_append_new(call->content,
			      json_pack("{ss ss%}", "type", "text", "text", rest.bytes, len));
	if (len < rest.len)
		add_line(call, "[the file goes on at offset %lld]", offset + (json_int_t)len);
	return 0;
}

static int write_file(struct call *call, struct err *e)
{
	json_t *content = json_object_get(call->arguments, "content");
	scoped_buffer bytes = { 0 }, entry = { 0 };

	if (!flag_at(call->arguments, "base64", false))
		buffer_append(&bytes, json_string_value(content), json_string_length(content));
	else if (!base64_decode(json_string_value(content), &bytes))
		return fail(e, "'content' is not Base64; encode it, or leave 'base64' out");

	scoped_exec *exec = start_builtin(call, BUILTIN_WRITE, "", NULL, e);
	if (!exec || exec_send(exec, bytes.bytes, bytes.len, e) < 0 ||
	    exec_finish(exec, &entry, AGENT_REPLY_MAX, e) < 0)
		return -1;
	add_line(call, "Wrote %zu bytes.", bytes.len);
	return 0;
}

static const char *snapshot_name(const struct call *call)
{
	return text_or_null_at(call->arguments, "name") ?: "default";
}

static int snapshot(struct call *call, struct err *e)
{
	if (mcp_session_snapshot(call->session, snapshot_name(call), e) < 0)
		return -1;
	add_line(call, "Saved as '%s'.", snapshot_name(call));
	return 0;
}

static int roll_back(struct call *call, struct err *e)
{
	if (mcp_session_roll_back(call->session, snapshot_name(call), e) < 0)
		return -1;
	add_line(call, "Rolled back to '%s'.", snapshot_name(call));
	return 0;
}

#define TIMEOUT { "timeout", FIELD_U32, SANDBOX_SECONDS_MAX, .about = "In seconds; 120 by default" }
#define PATH                                        \
	{ "path", FIELD_STRING, PATH_MAX - 1, true, \
	  .about = "Absolute, or from the working folder" }
#define NAME { "name", FIELD_STRING, 255, .about = "'default' by default" }

static const struct tool {
	const char *name;
	int (*run)(struct call *call, struct err *e);
	const char *about;
	const struct field *parameters;
} tools[] = {
	{ "run_command", run_command,
	  "Run a shell command in the sandbox, and get its output. Each has a new shell. To leave "
	  "a server running, end the command with '&'. To read what it prints later, send that to "
	  "a file.",
	  FIELDS({ "command", FIELD_STRING, 100 * KiB, true,
		   .about = "For Bash, if the sandbox has it" },
		 TIMEOUT) },
	{ "run_code", run_code,
	  "Run code as in a notebook: variables last between calls, and the last expression's "
	  "value and matplotlib's charts come back. pandas and numpy are there.",
	  FIELDS({ "code", FIELD_STRING, 8 * MiB, true, .about = "One cell" },
		 { "language", FIELD_STRING, 64, .about = "python, the default, or bash" },
		 TIMEOUT) },
	{ "read_file", read_file, "Read a text file, or see a PNG or JPEG image, from the sandbox.",
	  FIELDS(PATH, { "offset", FIELD_U64, .about = "In bytes, for a long file" }) },
	{ "write_file", write_file,
	  "Create or replace a file in the sandbox, with any missing folders.",
	  FIELDS(PATH, { "content", FIELD_STRING, 48 * MiB, true, .about = "All of the file" },
		 { "base64", FIELD_BOOL, .about = "Whether the content is so encoded" }) },
	{ "snapshot", snapshot,
	  "Save the sandbox's files, processes and variables, to roll back to.", FIELDS(NAME) },
	{ "rollback", roll_back,
	  "Put the sandbox back as it was at a snapshot. All that came later is undone, "
	  "except in mounted folders and volumes.",
	  FIELDS(NAME) },
};

static bool is_offered(const struct tool *tool, const struct mcp_session *session)
{
	return tool->run != run_code ||
	       strcmp(session->spec.template ?: "", TEMPLATE_INTERPRETER) == 0;
}

json_t *tools_list(const struct mcp_session *session)
{
	json_t *list = json_array();

	for (const struct tool *tool = tools; tool < tools + ARRAY_SIZE(tools); tool++) {
		if (is_offered(tool, session))
			json_array_append_new(
				list, json_pack("{ss ss so s{sb}}", "name", tool->name,
						"description", tool->about, "inputSchema",
						fields_json_schema(tool->parameters), "annotations",
						"readOnlyHint", tool->run == read_file));
	}
	return list;
}

/* A tool runs even after a failed sync, since the tool may remove the cause. */
static void sync_workspace(struct mcp_session *session, struct buffer *remarks)
{
	struct err e;

	if (mcp_session_sync(session, remarks, &e) < 0)
		buffer_printf(remarks, "%s\n", e.text);
}

/* The remarks include what was denied, so that the model can tell its user. */
static int run_tool(const struct tool *tool, struct call *call, struct buffer *remarks,
		    struct err *e)
{
	if (fields_check_table(call->arguments, tool->parameters, e) < 0 ||
	    mcp_session_prepare(call->session, remarks, e) < 0)
		return -1;
	sync_workspace(call->session, remarks);

	const uint64_t cursor = sandbox_denials_cursor(call->session->sandbox);
	const int result = tool->run(call, e);
	scoped_fd notices = file_in_memory("", 0);

	if (tool->run == run_command || tool->run == run_code) {
		sandbox_print_denials(call->session->sandbox, cursor, notices);
		(void)!file_read_whole(notices, MiB, remarks);
	}
	if (tool->run != read_file)
		sync_workspace(call->session, remarks);
	return result;
}

json_t *tools_call(struct mcp_session *session, const char *name, json_t *arguments)
{
	const struct tool *tool = tools;

	while (strcmp(tool->name, name) != 0 || !is_offered(tool, session)) {
		if (++tool == tools + ARRAY_SIZE(tools))
			return NULL;
	}

	struct call call = { .session = session, .arguments = arguments, .content = json_array() };
	scoped_buffer remarks = { 0 };
	struct err e;
	const bool has_failed = run_tool(tool, &call, &remarks, &e) < 0;

	if (has_failed)
		add_line(&call, "%s", e.text);
	if (remarks.len)
		add_line(&call, "%.*s", (int)remarks.len, (char *)remarks.bytes);

	json_auto_t *text = excerpt_end(&call.text);
	if (json_string_length(text) || !json_array_size(call.content))
		json_array_append_new(call.content,
				      json_pack("{ss sO}", "type", "text", "text", text));
	return json_pack("{so sb}", "content", call.content, "isError",
			 has_failed || call.has_failed);
}
