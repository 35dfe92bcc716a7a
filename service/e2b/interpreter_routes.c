/* E2B's code interpreter: runs cells, and manages their contexts. */
#include "sandbox/interpreter.h"
#include "service/e2b/guest_command.h"

#define KEEPALIVE_NS (5 * NS_PER_S)

static void free_interpreter(void *state)
{
	interpreter_free(state);
}

static int take_memory(void *budget, uint64_t bytes, struct err *e)
{
	return budget_take_memory(budget, bytes, e);
}

/* Takes @head. Returns the answer's body, or null. */
static json_t *call_interpreter(struct request *req, json_t *head, json_t *code, struct err *e)
{
	struct interpreter *interpreter = req->state = xzalloc(sizeof(*interpreter));
	json_auto_t *owned = head;

	req->free_state = free_interpreter;
	*interpreter = (struct interpreter){ .cancellation = &req->guest->cancellation,
					     .may_take = take_memory,
					     .context = &req->budget,
					     .labels = req->instance->labels,
					     .skips_audit = !code };
	if (!owned)
		return fail_null(e, ERR_NOT_FOUND, "the context was not found");

	json_auto_t *answer = interpreter_ask(interpreter, req->instance->sandbox, owned, code, e);
	const json_int_t status = number_at(answer, "status");
	if (status == 200)
		return json_incref(json_object_get(answer, "body")) ?: json_null();
	if (answer)
		(void)fail_as(e, status <= 501 ? err_code_of_status(status) : ERR_OTHER, "%.900s",
			      text_at(answer, "body"));
	else if (e->code == ERR_GUEST && e->errnum == ECONNREFUSED)
		reclassify(e, ERR_UNREACHABLE);
	else
		guest_fail(req, e);
	return NULL;
}

/* Takes @head. */
static int manage_context(struct request *req, json_t *head, struct err *e)
{
	return reply_result(req, 200, call_interpreter(req, head, NULL, e));
}

static int send_event(struct request *req, struct err *e)
{
	struct interpreter *interpreter = req->state;
	json_auto_t *event = NULL;
	const int result = interpreter_next(interpreter, &event, monotonic_ns() + KEEPALIVE_NS, e);

	if (result < 0)
		return guest_fail(req, e);
	if (!result && interpreter->has_ended)
		return 0;
	event = event ?: json_pack("{ss}", "type", "keepalive");
	json_append(&req->reply, event);
	buffer_append_u8(&req->reply, '\n');
	return 1;
}

static int execute(struct request *req, struct err *e)
{
	json_t *body = req->json;

	if (fields_check(body, e, { "code", FIELD_STRING, JSON_BODY_MAX, true },
			 { "context_id", FIELD_STRING, 255 }, { "language", FIELD_STRING, 255 },
			 { "env_vars", FIELD_STRING_MAP, MiB, .is_env = true }) < 0)
		return -1;
	if (json_object_get(body, "context_id") && json_object_get(body, "language"))
		return fail_as(e, ERR_INVALID,
			       "a context has its own language; give 'context_id' or 'language'");

	json_auto_t *defaults = json_pack("{ss ss}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
					  req->instance->id);
	json_object_update(defaults, json_object_get(req->guest->secrets, "env"));

	json_auto_t *code =
		json_pack("{sO so sO ss}", "code", json_object_get(body, "code"), "variables",
			  json_incref(json_object_get(body, "env_vars")) ?: json_object(),
			  "defaults", defaults, "sandbox", req->instance->id);
	json_t *head = json_pack("{ss ss ss}", "do", "execute", "context",
				 text_at(body, "context_id"), "language",
				 text_at(body, "language"));
	json_auto_t *accepted = call_interpreter(req, head, code, e);
	if (!accepted)
		return -1;
	return reply_stream(req, 200, "application/json", send_event);
}

static int create(struct request *req, struct err *e)
{
	json_t *body = req->json;

	if (fields_check(body, e, { "language", FIELD_STRING, 255 },
			 { "cwd", FIELD_STRING, 2048 }) < 0)
		return -1;
	return manage_context(req,
			      json_pack("{ss ss ss}", "do", "create", "language",
					text_at(body, "language"), "cwd", text_at(body, "cwd")),
			      e);
}

static int list(struct request *req, struct err *e)
{
	return manage_context(req, json_pack("{ss}", "do", "list"), e);
}

static int restart_or_remove(struct request *req, struct err *e)
{
	const char *action = strcmp(req->method, "DELETE") == 0 ? "remove" : "restart";

	return manage_context(req, json_pack("{ss ss}", "do", action, "context", req->params[0]),
			      e);
}

const struct route *const interpreter_routes =
	ROUTES({ "POST", "/execute", execute, DIALECT_TEXT },
	       { "POST", "/contexts", create, DIALECT_TEXT },
	       { "GET", "/contexts", list, DIALECT_TEXT },
	       { "POST", "/contexts/*/restart", restart_or_remove, DIALECT_TEXT },
	       { "DELETE", "/contexts/*", restart_or_remove, DIALECT_TEXT });
