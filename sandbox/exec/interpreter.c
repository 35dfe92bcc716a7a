#include "sandbox/interpreter.h"

#include <inttypes.h>

#include "base/json.h"
#include "sandbox/exec/session.h"
#include "sandbox/template.h"

#define INTERPRETER_LINE_MAX (64 * MiB)
#define COST_MAX (300 * MiB)

void interpreter_free(struct interpreter *interpreter)
{
	exec_close(&interpreter->session);
	buffer_free(&interpreter->input);
}

static int reserve_memory(const struct interpreter *interpreter, uint64_t cost, struct err *e)
{
	if (interpreter->input.len > INTERPRETER_LINE_MAX || cost > COST_MAX)
		return fail(e,
			    "a result is over %" PRIu64
			    " MiB or a million values; write it to a file",
			    INTERPRETER_LINE_MAX / MiB);
	return interpreter->may_take ? interpreter->may_take(interpreter->context, cost, e) : 0;
}

/* Returns 0 at the end, or at @until. */
static int next_line(struct interpreter *interpreter, json_t **object, uint64_t until,
		     struct err *e)
{
	struct buffer *input = &interpreter->input;
	const uint8_t *end;

	while (input->len == interpreter->searched ||
	       !(end = memchr(input->bytes + interpreter->searched, '\n',
			      input->len - interpreter->searched))) {
		interpreter->searched = input->len;
		if (reserve_memory(interpreter, input->capacity, e) < 0)
			return -1;

		const ssize_t got = exec_receive(interpreter->session, input, AGENT_REPLY_MAX,
						 until, e);
		if (got <= 0)
			return (int)got;
	}
	if (reserve_memory(interpreter, json_cost(input->bytes, end - input->bytes), e) < 0)
		return -1;
	*object = json_loadb((char *)input->bytes, end - input->bytes, JSON_ALLOW_NUL, NULL);
	buffer_consume(input, end + 1 - input->bytes);
	interpreter->searched = 0;
	if (!json_is_object(*object))
		return fail(e, "the sandbox's interpreter broke the protocol");
	return 1;
}

static int send_line(struct exec_session *session, json_t *json, struct err *e)
{
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);
	const size_t len = strlen(text);

	text[len] = '\n';
	return exec_send(session, text, len + 1, e);
}

json_t *interpreter_ask(struct interpreter *interpreter, struct sandbox *sandbox, json_t *head,
			json_t *code, struct err *e)
{
	const struct command_spec dial = {
		.argv = (char *[]){ BUILTIN_DIAL, INTERPRETER_SOCKET, NULL },
		.is_builtin = true,
		.labels = interpreter->labels,
		.skips_audit = interpreter->skips_audit,
	};
	json_auto_t *answer = NULL;

	interpreter->session = exec_open(sandbox, &dial, interpreter->cancellation, e);
	if (!interpreter->session)
		return NULL;

	int result = send_line(interpreter->session, head, e);
	if (result == 0 && code)
		result = send_line(interpreter->session, code, e);
	if (result == 0)
		result = next_line(interpreter, &answer, 0, e);
	if (result > 0)
		return json_incref(answer);
	if (result == 0 ||
	    (e->code == ERR_GUEST && (e->errnum == ENOENT || e->errnum == ECONNREFUSED))) {
		(void)fail_as(e, ERR_GUEST,
			      "the interpreter's port is not open; use the "
			      "template " TEMPLATE_INTERPRETER);
		e->errnum = ECONNREFUSED;
	}
	return NULL;
}

static json_t *error_event(const char *name, const char *value)
{
	return json_pack("{ss ss ss ss}", "type", "error", "name", name, "value", value,
			 "traceback", "");
}

int interpreter_next(struct interpreter *interpreter, json_t **event, uint64_t until, struct err *e)
{
	if (interpreter->has_ended) {
		interpreter->session->is_over = true; /* so the trail does not call it abandoned */
		return 0;
	}

	const int result = next_line(interpreter, event, until, e);
	if (result > 0) {
		interpreter->has_ended = strcmp(text_at(*event, "type"), "end_of_execution") == 0;
		return 1;
	}
	if (result == 0 && !exec_is_over(interpreter->session))
		return 0;
	if (result < 0 && e->code != ERR_OTHER)
		return -1;
	json_decref(*event);
	*event = result < 0 ? error_event("ResultError", e->text) :
			      error_event("ContextDied",
					  "the context ended, perhaps for lack of memory; it "
					  "starts anew, without its variables");
	interpreter->has_ended = true;
	return 1;
}
