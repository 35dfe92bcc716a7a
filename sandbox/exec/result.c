#include "sandbox/exec/result.h"

#include <signal.h>
#include <string.h>

#include "base/text.h"

const char *outcome_reason(const struct exec_result *result)
{
	static const char *const ends[] = {
		[EXEC_EXITED] = "exited",	[EXEC_KILLED] = "signal",
		[EXEC_TIMED_OUT] = "timeout",	[EXEC_OUTPUT_LIMIT] = "output",
		[EXEC_ABANDONED] = "abandoned",
	};
	static const char *const limits[AGENT_LIMITS] = {
		[AGENT_PROCESSES] = "processes",
		[AGENT_MEMORY] = "memory",
		[AGENT_DISK] = "disk",
	};

	return limits[result->limit] ?: ends[result->how];
}

bool outcome_is_limit(const struct exec_result *result)
{
	return result->limit || result->how == EXEC_TIMED_OUT || result->how == EXEC_OUTPUT_LIMIT;
}

int outcome_status(const struct exec_result *result)
{
	switch (result->how) {
	case EXEC_EXITED:
		return result->code;
	case EXEC_TIMED_OUT:
		return EXIT_TIMED_OUT;
	case EXEC_OUTPUT_LIMIT:
		return 128 + SIGKILL;
	default:
		return 128 + result->code;
	}
}

json_t *json_printable(const char *text)
{
	scoped_heap char *copy = xstrdup(text);

	text_sanitize(copy, strlen(copy));
	return json_string(copy);
}

json_t *outcome_json(const struct exec_result *result, const struct err *failure)
{
	if (failure)
		return json_pack("{ss si so}", "reason", "error", "exit_status", EXIT_WICK_FAILED,
				 "error", json_printable(failure->text));
	return json_pack("{ss si sI sI}", "reason", outcome_reason(result), "exit_status",
			 outcome_status(result), "duration_us",
			 (json_int_t)(result->duration_ns / 1000), "peak_memory_bytes",
			 (json_int_t)result->peak_memory);
}
