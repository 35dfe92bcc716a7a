#include "cli/mcp/server.h"

#include "base/child.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/json_fields.h"
#include "base/version.h"
#include "cli/mcp/tools.h"

#define MESSAGE_MAX (64 * MiB)
#define WAITING_MAX 256
#define READ_SIZE (256 * KiB)

enum {
	PARSE_ERROR = -32700,
	INVALID_REQUEST = -32600,
	NO_SUCH_METHOD = -32601,
	INVALID_PARAMETERS = -32602
};

/* Newest first. */
static const char *const versions[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05" };

static struct buffer input;
static bool input_has_ended, skips_line, client_has_gone;
static json_t *waiting; /* the first is being answered */
static bool is_cancelled;

static void answer(json_t *id, const char *key, json_t *content)
{
	json_auto_t *message = json_pack("{ss sO? so}", "jsonrpc", "2.0", "id", id, key, content);
	scoped_heap char *text = json_dumps(message, JSON_COMPACT);
	const size_t len = strlen(text);

	text[len] = '\n';
	client_has_gone |= write_all(STDOUT_FILENO, text, len + 1) < 0;
}

static void answer_error(json_t *id, int code, const char *text)
{
	answer(id, "error", json_pack("{si so}", "code", code, "message", json_printable(text)));
}

static void cancel(json_t *id)
{
	for (size_t i = json_array_size(waiting); i--;) {
		if (!json_equal(id, json_object_get(json_array_get(waiting, i), "id")))
			continue;
		if (i)
			json_array_remove(waiting, i);
		else
			is_cancelled = true;
	}
}

static void handle_line(const char *line, size_t len)
{
	struct err e;
	json_auto_t *message = json_parse_with(line, len, JSON_ALLOW_NUL, &e);
	const char *method = text_or_null_at(message, "method");
	json_t *id = json_object_get(message, "id");

	if (!message)
		answer_error(NULL, PARSE_ERROR, e.text);
	else if (!json_is_object(message))
		answer_error(NULL, INVALID_REQUEST,
			     "a message is no object; send one on each line");
	else if (method && strcmp(method, "notifications/cancelled") == 0)
		cancel(json_object_get(json_object_get(message, "params"), "requestId"));
	else if (!method || !id) /* an answer, or another notification */
		return;
	else if (strcmp(method, "ping") == 0)
		answer(id, "result", json_object());
	else if (json_array_size(waiting) == WAITING_MAX)
		answer_error(id, INVALID_REQUEST, "too many requests wait; try again later");
	else
		json_array_append(waiting, message);
}

static void read_input(void)
{
	const ssize_t got = TEMP_FAILURE_RETRY(
		read(STDIN_FILENO, buffer_reserve(&input, READ_SIZE), READ_SIZE));
	size_t start = 0, searched = input.len;

	input_has_ended = got == 0 || (got < 0 && errno != EAGAIN);
	input.len += got > 0 ? got : 0;
	if (input_has_ended)
		buffer_append_u8(&input, '\n');
	for (uint8_t *end; (end = memchr(input.bytes + searched, '\n', input.len - searched));) {
		char *line = (char *)input.bytes + start;

		*end = '\0';
		if (!skips_line && line[strspn(line, " \t\r")])
			handle_line(line, (char *)end - line);
		skips_line = false;
		start = searched = end + 1 - input.bytes;
	}
	if (input.len - start > MESSAGE_MAX && !skips_line)
		answer_error(NULL, INVALID_REQUEST, "a message is over 64 MiB; send less");
	skips_line |= input.len - start > MESSAGE_MAX;
	if (skips_line || start)
		buffer_consume(&input, skips_line ? input.len : start);
}

void mcp_watch_input(struct cancellation *cancellation)
{
	cancellation->fd = STDIN_FILENO;
	cancellation->events = input_has_ended ? 0 : POLLIN;
}

bool mcp_should_continue(struct cancellation *cancellation, const struct err *e)
{
	if (e->code != ERR_CANCELLED)
		return false;
	read_input();
	mcp_watch_input(cancellation);
	return !is_cancelled && !client_has_gone;
}

static void describe_mount(struct buffer *text, json_t *mount)
{
	const char *kind = flag_at(mount, "is_file", false) ? "file" : "folder";
	const bool is_volume = text_or_null_at(mount, "volume");

	buffer_printf(text, " %s is ", text_at(mount, "path"));
	if (is_volume)
		buffer_printf(text, "a volume that outlasts this session");
	else
		buffer_printf(text, "a %s of the user's", kind);
	if (flag_at(mount, "read_only", false))
		buffer_printf(text, ", and is read-only.");
	else
		buffer_printf(text, ": changes there %s, and a rollback does not undo them.",
			      is_volume ? "are kept" : "reach the user at once");
}

static json_t *instructions(const struct mcp_session *session)
{
	scoped_buffer text = { 0 };

	buffer_printf(&text, "These tools share one Linux sandbox, which lasts for this session.");
	if (workspace_writes_back(session->spec.workspace))
		buffer_printf(&text, " The user's folder is at " AGENT_WORKSPACE
				     ", and changes there reach the user.");
	for (size_t i = 0; i < json_array_size(session->mounts); i++)
		describe_mount(&text, json_array_get(session->mounts, i));
	return json_stringn((char *)text.bytes, text.len);
}

static json_t *initialize(const struct mcp_session *session, json_t *parameters)
{
	const char *version = versions[0];

	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		if (strcmp(versions[i], text_at(parameters, "protocolVersion")) == 0)
			version = versions[i];
	}
	return json_pack("{ss s{s{}} s{ss ss} so}", "protocolVersion", version, "capabilities",
			 "tools", "serverInfo", "name", "wick", "version", WICK_VERSION,
			 "instructions", instructions(session));
}

static void serve(struct mcp_session *session, json_t *request)
{
	json_t *id = json_object_get(request, "id"),
	       *parameters = json_object_get(request, "params");
	const char *method = text_at(request, "method");

	if (strcmp(method, "initialize") == 0) {
		answer(id, "result", initialize(session, parameters));
	} else if (strcmp(method, "tools/list") == 0) {
		answer(id, "result", json_pack("{so}", "tools", tools_list(session)));
	} else if (strcmp(method, "tools/call") == 0) {
		json_auto_t *result = tools_call(session, text_at(parameters, "name"),
						 json_object_get(parameters, "arguments"));

		if (!result)
			answer_error(id, INVALID_PARAMETERS,
				     "there is no such tool; see tools/list");
		else if (!is_cancelled)
			answer(id, "result", json_incref(result));
	} else {
		answer_error(id, NO_SUCH_METHOD, "Wick has only tools; see tools/list");
	}
}

int mcp_serve(struct mcp_session *session, struct err *e)
{
	waiting = json_array();
	while (!client_has_gone && (json_array_size(waiting) || !input_has_ended)) {
		if (!json_array_size(waiting)) {
			poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, -1);
			read_input();
			continue;
		}
		children_keep_status(); /* a tool may wait for Git, or for the importer */
		if (!is_cancelled)
			serve(session, json_array_get(waiting, 0));
		children_reap_unasked(); /* a container's first process inherits each keeper */
		json_array_remove(waiting, 0);
		is_cancelled = false;
	}
	children_keep_status();
	return mcp_session_end(session, e);
}
