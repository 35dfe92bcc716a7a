#include "sandbox/image/builder.h"

#include <inttypes.h>
#include <unistd.h>

/* The start command may well end, as a daemon's parent does. */
const char recipe_start_script[] =
	"log=" RECIPE_START_LOG "; mkdir -p /tmp && : >$log || exit\n"
	"/bin/sh -c \"$0\" </dev/null >>$log 2>&1 & pid=$!\n"
	"until /bin/sh -c \"$1\" >/dev/null 2>&1; do\n"
	"	if [ -n \"$pid\" ] && ! kill -0 $pid 2>/dev/null; then\n"
	"		wait $pid || { status=$?; cat $log; exit $status; }\n"
	"		pid=\n"
	"	fi\n"
	"	sleep 0.1\n"
	"done";

struct cook {
	struct vm *vm;
	json_t *settings;
	int output_fd;
	uint64_t timeout_s; /* of each command */
};

static int run(const struct cook *cook, char *const *argv, struct exec_result *result,
	       struct err *e)
{
	scoped_command command = { 0 };

	if (command_make(&command, &(struct command_spec){ .argv = argv }, "", cook->settings, e) <
	    0)
		return -1;

	const struct exec_request request = {
		.command = &command.spec,
		.fds = { -1, cook->output_fd, cook->output_fd },
		.signal_fd = -1,
		.timeout_ns = cook->timeout_s * NS_PER_S,
	};
	return vm_exec(cook->vm, &request, result, e);
}

int recipe_warm_up(struct vm *vm, struct err *e)
{
	const struct cook cook = { .vm = vm, .output_fd = -1, .timeout_s = RECIPE_TIMEOUT_S };
	struct exec_result ignored; /* an image need not have a shell */

	return run(&cook, (char *[]){ "sh", "-c", "true", NULL }, &ignored, e);
}

static int run_step(const struct cook *cook, const char *script, const char *first,
		    const char *second, struct err *e)
{
	char *const argv[] = {
		"/bin/sh", "-c", (char *)script, (char *)first, (char *)second, NULL
	};
	struct exec_result result;

	if (run(cook, argv, &result, e) < 0)
		return -1;
	if (result.how == EXEC_TIMED_OUT)
		return fail(e, "it took over %" PRIu64 " s; raise --timeout", cook->timeout_s);
	if (result.how != EXEC_EXITED)
		return fail(e, "it was ended by signal %d", result.code);
	return result.code ? fail(e, "it exited with %d", result.code) : 0;
}

/* An image with no place for certificates is still of use, so the builtin itself may fail. */
int recipe_trust(struct vm *vm, int certificates, struct err *e)
{
	const struct exec_request request = {
		.command = &(struct command_spec){ .argv = (char *[]){ BUILTIN_TRUST, NULL },
						   .is_builtin = true },
		.fds = { certificates, -1, -1 },
		.signal_fd = -1,
		.timeout_ns = RECIPE_TIMEOUT_S * NS_PER_S,
	};
	struct exec_result ignored;

	lseek(certificates, 0, SEEK_SET);
	return vm_exec(vm, &request, &ignored, e);
}

bool recipe_has_commands(json_t *settings)
{
	return json_array_size(json_object_get(settings, "setup")) ||
	       json_is_string(json_object_get(settings, "start"));
}

int recipe_follow(struct vm *vm, json_t *settings, int certificates, int output_fd, struct err *e)
{
	const struct cook cook = { .vm = vm,
				   .settings = settings,
				   .output_fd = output_fd,
				   .timeout_s = json_integer_value(
					   json_object_get(settings, "timeout_s")) };
	const char *start = json_string_value(json_object_get(settings, "start"));
	const char *ready = json_string_value(json_object_get(settings, "ready"));
	json_t *step;
	size_t i;

	json_array_foreach(json_object_get(settings, "setup"), i, step) {
		const char *text = json_string_value(step) ?: "";

		if (run_step(&cook, text, NULL, NULL, e) < 0)
			return wrap(e, "set-up command %zu, '%.200s'", i + 1, text);
	}
	if (i && recipe_trust(vm, certificates, e) < 0) /* they may have brought new roots */
		return -1;
	if (start && run_step(&cook, recipe_start_script, start, ready ?: "true", e) < 0)
		return wrap(e, "start '%.200s'", start);
	return 0;
}
