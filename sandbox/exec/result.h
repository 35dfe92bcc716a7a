/* Turns the agent's report of a command's end into a result. sandbox/exec.h has the rest. */
#pragma once

#include "sandbox/exec.h"

struct exec_result exec_result_of(const struct agent_exited *exited);
struct exec_result exec_result_of_job(const struct agent_job_end *end);
/* The details of a "limit" line for the audit trail; or NULL if the command has met none. */
json_t *exec_result_limit(const struct exec_result *result);
