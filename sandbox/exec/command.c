#include "sandbox/exec/command.h"

#include <search.h>
#include <string.h>

#include "base/json.h"
#include "sandbox/handle.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define DEFAULT_LANG "LANG=C.UTF-8"
#define DEFAULT_TERM "TERM=xterm"

static void add_all(struct buffer *list, char *const *strings)
{
	while (strings && *strings)
		buffer_append_pointer(list, *strings++);
}

static void add_setting(struct buffer *list, json_t *settings, const char *key)
{
	json_t *strings = json_object_get(settings, key);

	for (size_t i = 0; i < json_array_size(strings); i++)
		buffer_append_pointer(list, text_in(strings, i));
}

static int compare_names(const void *a, const void *b)
{
	const size_t a_len = strcspn(a, "="), b_len = strcspn(b, "=");

	return (a_len > b_len) - (a_len < b_len) ?: memcmp(a, b, a_len);
}

static void free_nothing(void *borrowed)
{
}

/* Leaves the last value of each name, and ends the list. */
static char **without_repeats(struct buffer *list)
{
	const size_t count = list->len / sizeof(char *);
	size_t first = count;
	void *seen = NULL;

	buffer_append_pointer(list, NULL);

	char **env = (char **)list->bytes;
	for (size_t i = count; i--;) {
		if (tfind(env[i], &seen, compare_names))
			continue;
		tsearch(env[i], &seen, compare_names);
		env[--first] = env[i];
	}
	tdestroy(seen, free_nothing);
	return memmove(env, env + first, (count - first + 1) * sizeof(char *));
}

static int check(char *const *env, const char *dir, struct err *e)
{
	for (; env && *env; env++) {
		if (**env == '=' || !strchr(*env, '='))
			return fail_as(e, ERR_INVALID,
				       "the variable '%.200s' is invalid; give NAME=VALUE", *env);
	}
	if (dir && *dir != '/')
		return fail_as(e, ERR_INVALID, "--workdir '%.200s' is relative; begin it with '/'",
			       dir);
	return 0;
}

static char **resolve_argv(const struct command_spec *given, json_t *settings)
{
	struct buffer argv = { 0 };

	if (given->entrypoint && *given->entrypoint)
		buffer_append_pointer(&argv, given->entrypoint);
	if (given->uses_entrypoint && !given->entrypoint) {
		add_setting(&argv, settings, "entrypoint");
		if (!given->argv[0])
			add_setting(&argv, settings, "command");
	}
	add_all(&argv, given->argv);
	buffer_append_pointer(&argv, NULL);
	return (char **)argv.bytes;
}

/* E2B's clients expect these variables. @strings gets those that the caller must free. */
static void add_login_env(struct buffer *env, char *strings[3], const char *user, const char *id)
{
	strings[0] = xasprintf("USER=%s", *user ? user : "root");
	strings[1] = xasprintf("LOGNAME=%s", *user ? user : "root");
	strings[2] = xasprintf("E2B_SANDBOX_ID=%s", id);
	add_all(env, (char *[]){ strings[0], strings[1], "E2B_SANDBOX=true", strings[2], NULL });
}

struct exec_session *command_open(const struct record *record, const struct command_spec *given,
				  const struct cancellation *cancellation, const struct exec_io *io,
				  struct err *e)
{
	json_t *settings = json_object_get(record->json, "settings");
	const char *workdir = text_or_null_at(settings, "workdir");
	struct command_spec command = *given;
	scoped_buffer env = { 0 };
	char *login_env[3] = { NULL };

	if (given->is_builtin || !given->argv)
		return session_open(record, given, cancellation, io, NULL, e);
	if (check(given->env, given->is_login ? NULL : given->dir, e) < 0)
		return NULL;

	scoped_heap char **argv = resolve_argv(given, settings);
	if (!argv[0])
		return fail_null(e, ERR_INVALID, "there is no command to run; give one after '--'");
	command.argv = argv;
	command.user = given->user ?: text_at(settings, "user");
	if (given->is_login && (!workdir || strcmp(command.user, text_at(settings, "user")) != 0))
		workdir = "~";
	command.dir = given->dir ?: workdir;

	buffer_append_pointer(&env, DEFAULT_PATH);
	buffer_append_pointer(&env, DEFAULT_LANG);
	if (given->wants_terminal)
		buffer_append_pointer(&env, DEFAULT_TERM);
	add_setting(&env, settings, "env");
	if (given->is_login)
		add_login_env(&env, login_env, command.user, record->id);
	add_all(&env, given->env);
	command.env = without_repeats(&env);

	struct exec_session *session = session_open(record, &command, cancellation, io, NULL, e);
	for (size_t i = 0; i < ARRAY_SIZE(login_env); i++)
		free(login_env[i]);
	return session;
}

struct exec_session *exec_open(struct sandbox *sandbox, const struct command_spec *command,
			       const struct cancellation *cancellation, struct err *e)
{
	static const struct cancellation never;
	scoped_record_copy record = sandbox_record(sandbox);

	return command_open(&record, command, cancellation ?: &never, NULL, e);
}

int sandbox_exec(struct sandbox *sandbox, const struct command_spec *command,
		 const struct exec_io *io, struct exec_result *result, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	struct exec_session *session = command_open(&record, command, NULL, io, e);

	if (!session)
		return -1;

	const int status = session_run(session, e);
	*result = session_close(session, status < 0 ? e : NULL);
	return status;
}

const char *settings_getenv(json_t *settings, const char *name, size_t len)
{
	json_t *env = json_object_get(settings, "env");

	for (size_t i = json_array_size(env) + 1; i--;) {
		const char *text = i ? text_in(env, i - 1) : DEFAULT_PATH;

		if (strncmp(text, name, len) == 0 && text[len] == '=')
			return text + len + 1;
	}
	return "";
}

static int refuse_encoding(const char *text, struct err *e)
{
	return fail(e, "'%.200s' is not UTF-8, which stored settings must be", text);
}

int settings_set(json_t *settings, const char *key, const char *text, struct err *e)
{
	if (text && json_object_set_new(settings, key, json_string(text)) < 0)
		return refuse_encoding(text, e);
	return 0;
}

int settings_extend(json_t *settings, const char *key, char *const *strings, struct err *e)
{
	if (!json_object_get(settings, key))
		json_object_set_new(settings, key, json_array());
	for (; strings && *strings; strings++) {
		if (json_array_append_new(json_object_get(settings, key), json_string(*strings)) <
		    0)
			return refuse_encoding(*strings, e);
	}
	return 0;
}

int settings_add(json_t *settings, const struct command_defaults *defaults, struct err *e)
{
	if (check(defaults->env, defaults->dir, e) < 0 ||
	    settings_extend(settings, "env", defaults->env, e) < 0 ||
	    settings_set(settings, "user", defaults->user, e) < 0)
		return -1;
	return settings_set(settings, "workdir", defaults->dir, e);
}
