#include "sandbox/exec/command.h"

#include <search.h>
#include <string.h>

#include "base/json.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define DEFAULT_TERM "TERM=xterm"

static void add(struct buffer *list, const char *string)
{
	buffer_append(list, &string, sizeof(string));
}

static void add_all(struct buffer *list, char *const *strings)
{
	while (strings && *strings)
		add(list, *strings++);
}

static void add_setting(struct buffer *list, json_t *settings, const char *key)
{
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(settings, key), i, item)
		add(list, json_string_value(item) ?: "");
}

static int compare_names(const void *a, const void *b)
{
	const size_t a_len = strcspn(a, "="), b_len = strcspn(b, "=");

	return a_len == b_len ? memcmp(a, b, a_len) : a_len < b_len ? -1 : 1;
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

	add(list, NULL);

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
		add(&argv, given->entrypoint);
	if (given->uses_entrypoint && !given->entrypoint) {
		add_setting(&argv, settings, "entrypoint");
		if (!given->argv[0])
			add_setting(&argv, settings, "command");
	}
	add_all(&argv, given->argv);
	add(&argv, NULL);
	return (char **)argv.bytes;
}

/* E2B's clients expect these variables, and their commands' folders. */
static void log_in(struct command *command, struct buffer *env, const char *default_user,
		   const char *id)
{
	const char *user = command->spec.user ?: "", *name = *user ? user : "root";

	command->login_env[0] = xasprintf("USER=%s", name);
	command->login_env[1] = xasprintf("LOGNAME=%s", name);
	command->login_env[2] = xasprintf("E2B_SANDBOX_ID=%s", id);
	add_all(env, (char *[]){ command->login_env[0], command->login_env[1], "E2B_SANDBOX=true",
				 command->login_env[2], NULL });
	if (!command->spec.dir && strcmp(user, default_user) != 0)
		command->spec.dir = "~";
}

int command_resolve(struct command *command, const struct command_spec *given, json_t *settings,
		    const char *id, struct err *e)
{
	struct command_spec *spec = &command->spec;
	struct buffer env = { 0 };

	*spec = *given;
	if (given->is_builtin || !given->argv)
		return 0;
	if (check(given->env, given->is_login ? NULL : given->dir, e) < 0)
		return -1;
	spec->argv = command->argv = resolve_argv(given, settings);
	spec->user = given->user ?: text_or_null_at(settings, "user");

	add(&env, DEFAULT_PATH);
	if (given->wants_terminal)
		add(&env, DEFAULT_TERM);
	add_setting(&env, settings, "env");
	if (given->is_login)
		log_in(command, &env, text_at(settings, "user"), id);
	add_all(&env, given->env);
	spec->env = command->env = without_repeats(&env);

	spec->dir = spec->dir ?: text_or_null_at(settings, "workdir");
	if (!spec->dir && given->is_login)
		spec->dir = "~";
	if (!spec->argv[0])
		return fail_as(e, ERR_INVALID, "there is no command to run; give one after '--'");
	return 0;
}

void command_free(struct command *command)
{
	free(command->argv);
	free(command->env);
	for (size_t i = 0; i < ARRAY_SIZE(command->login_env); i++)
		free(command->login_env[i]);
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
