#include "sandbox/exec/result.h"

#include <signal.h>

#include "base/json.h"

struct exec_result exec_result_of(const struct agent_exited *exited)
{
	return (struct exec_result){
		.how = exited->signal ? EXEC_KILLED : EXEC_EXITED,
		.code = (int)(exited->signal ?: exited->exit_code),
		.limit = exited->limit,
		.peak_memory = exited->peak_memory,
	};
}

struct exec_result exec_result_of_job(const struct agent_job_end *end)
{
	struct exec_result result = exec_result_of(&end->result);

	result.duration_ns = end->duration_ns;
	if (end->has_timed_out) {
		result.how = EXEC_TIMED_OUT;
		result.limit = AGENT_NO_LIMIT;
	}
	return result;
}

const char *exec_result_reason(const struct exec_result *result)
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

json_t *exec_result_limit(const struct exec_result *result)
{
	if (!result->limit && result->how != EXEC_TIMED_OUT && result->how != EXEC_OUTPUT_LIMIT)
		return NULL;
	return json_pack("{ss}", "limit", exec_result_reason(result));
}

int exec_result_status(const struct exec_result *result)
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

json_t *exec_result_json(const struct exec_result *result, const struct err *failure)
{
	if (failure)
		return json_pack("{ss si so}", "reason", "error", "exit_status", EXIT_WICK_FAILED,
				 "error", json_printable(failure->text));
	return json_pack("{ss si sI sI}", "reason", exec_result_reason(result), "exit_status",
			 exec_result_status(result), "duration_us",
			 (json_int_t)(result->duration_ns / 1000), "peak_memory_bytes",
			 (json_int_t)result->peak_memory);
}
