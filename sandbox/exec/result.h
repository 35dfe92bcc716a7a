/* How a command ended, in the terms that users get. */
#pragma once

#include "sandbox/exec.h"

#define EXIT_TIMED_OUT 124
#define EXIT_WICK_FAILED 125

/* One word, such as "exited" or "memory". */
const char *outcome_reason(const struct exec_result *result);
bool outcome_is_limit(const struct exec_result *result);
/* As a shell would give it. */
int outcome_status(const struct exec_result *result);

/* If @failure is not NULL, the result is not looked at. */
json_t *outcome_json(const struct exec_result *result, const struct err *failure);

/* A JSON string of any bytes: what is not printable UTF-8 becomes '?'. */
json_t *json_printable(const char *text);
