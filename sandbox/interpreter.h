/* The host's side of guest/templates/interpreter.py, which describes the requests. */
#pragma once

#include "sandbox/exec.h"

#define INTERPRETER_SOCKET "/dev/shm/.wick-interpreter"

struct interpreter {
	/* The caller sets these, and leaves the rest zero. */
	const struct cancellation *cancellation;
	/* Asked before memory is taken for the guest's output; or NULL. */
	int (*may_take)(void *context, uint64_t bytes, struct err *e);
	void *context;
	char *const *labels;
	bool skips_audit;

	struct exec_session *session;
	struct buffer input;
	size_t searched;
	bool has_ended; /* the execution, with or without an error */
};

void interpreter_free(struct interpreter *interpreter);
#define scoped_interpreter scoped(interpreter_free) struct interpreter

/*
 * Sends @head and any @code, and returns the answer, which has "status" and "body". A sandbox
 * without an interpreter gives ERR_GUEST with ECONNREFUSED.
 */
json_t *interpreter_ask(struct interpreter *interpreter, struct sandbox *sandbox, json_t *head,
			json_t *code, struct err *e);
/* Returns 1 with an execution's next event, and 0 at its end or at @until. */
must_check int interpreter_next(struct interpreter *interpreter, json_t **event, uint64_t until,
				struct err *e);
