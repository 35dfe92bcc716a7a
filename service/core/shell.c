#include "service/core/shell.h"

#include "sandbox/image/builder.h"

#define TIMEOUT_NS (600 * NS_PER_S)
#define LIMIT_TIMEOUT_NS (30 * NS_PER_S)
#define OUTPUT_MAX MiB

void words_add(struct words *words, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = xvasprintf(format, args);
	va_end(args);
	buffer_append(&words->pointers, &text, sizeof(text));
}

void words_add_array(struct words *words, json_t *strings)
{
	for (size_t i = 0; i < json_array_size(strings); i++)
		words_add(words, "%s", json_string_value(json_array_get(strings, i)) ?: "");
}

void words_add_env(struct words *words, json_t *env)
{
	const char *name;
	json_t *value;

	json_object_foreach(env, name, value)
		words_add(words, "%s=%s", name, json_string_value(value) ?: "");
}

char **words_list(struct words *words)
{
	*(char **)buffer_reserve(&words->pointers, sizeof(char *)) = NULL;
	return (char **)words->pointers.bytes;
}

void words_free(struct words *words)
{
	for (char **word = words_list(words); *word; word++)
		free(*word);
	buffer_free(&words->pointers);
}

int shell_start(struct talk *talk, const struct record *record, const struct job_request *request,
		char *const *labels, struct err *e)
{
	json_t *defaults = json_object_get(record->json, "settings");
	const char *user = request->user ?: text_at(defaults, "user");
	scoped_words env = { 0 };
	scoped_command command = { 0 };

	words_add(&env, "USER=%s", *user ? user : "root");
	words_add(&env, "LOGNAME=%s", *user ? user : "root");
	words_add(&env, "E2B_SANDBOX=true");
	words_add(&env, "E2B_SANDBOX_ID=%s", record->id);
	for (size_t i = 0; i < ARRAY_SIZE(request->env); i++)
		words_add_env(&env, request->env[i]);

	const struct command_spec given = { .argv = request->argv,
					    .env = words_list(&env),
					    .user = user,
					    .wants_terminal = request->window.columns };
	if (command_make(&command, &given, "", defaults, e) < 0) {
		e->errnum = EINVAL;
		return -1;
	}
	/* Another user than the sandbox's begins at home. */
	if (request->dir || strcmp(user, text_at(defaults, "user")) != 0 || !command.spec.dir)
		command.spec.dir = request->dir ?: "~";
	command.spec.window = request->window;
	command.spec.tap = &request->tap;
	command.spec.note = request->note;
	if (talk_open(talk, record, &command.spec, labels, e) < 0)
		return -1;
	talk->link->input.ended = !request->has_input;
	return talk_await_job(talk, e);
}

static int run_to_end(const struct record *record, char *const *argv, struct err *e)
{
	const struct job_request request = {
		.argv = argv, .tap.flags = ATTACHMENT_FOLLOWS | ATTACHMENT_ENDS_INPUT
	};
	scoped_talk talk = { .cancel = { -1 }, .deadline = monotonic_ns() + TIMEOUT_NS };
	scoped_buffer output = { 0 };

	if (shell_start(&talk, record, &request, NULL, e) < 0)
		return -1;
	if (talk_finish(&talk, &output, OUTPUT_MAX, e) == 0)
		return 0;
	if (talk.link->has_exited)
		return fail(e, "it exited with %u: %.*s", talk.link->exited.exit_code,
			    (int)output.len, output.len ? (char *)output.bytes : "");
	return -1;
}

/* A script does it, so that it also works in the snapshots that hold older agents. */
int shell_limit_processes(const struct record *record, struct err *e)
{
	scoped_heap char *script = xasprintf("for limit in " AGENT_CGROUPS
					     "/*/pids.max; do echo %u >$limit; done",
					     record->limits.processes);
	const struct command_spec command = { .argv = (char *[]){ "/bin/sh", "-c", script, NULL } };
	scoped_talk talk = { .cancel.fd = -1, .deadline = monotonic_ns() + LIMIT_TIMEOUT_NS };
	scoped_buffer output = { 0 };

	if (talk_open(&talk, record, &command, NULL, e) < 0)
		return wrap(e, "limit the sandbox's processes");

	/* The script may fail: a command can end meanwhile, and an image need not have a shell. */
	if (talk_finish(&talk, &output, OUTPUT_MAX, e) < 0 && !talk.link->has_exited)
		return wrap(e, "limit the sandbox's processes");
	return 0;
}

int shell_warm_up(const struct record *record, struct err *e)
{
	return run_to_end(record, SHELL_ARGUMENTS("exit 0"), e);
}

int shell_start_services(const struct record *record, struct err *e)
{
	json_t *defaults = json_object_get(record->json, "settings");
	char *start = (char *)text_or_null_at(defaults, "start");
	char *ready = (char *)text_or_null_at(defaults, "ready");
	char *const argv[] = { "/bin/sh",	"-c", (char *)recipe_start_script, start,
			       ready ?: "true", NULL };

	if (start && run_to_end(record, argv, e) < 0)
		return wrap(e, "start '%.200s'", start);
	return 0;
}
