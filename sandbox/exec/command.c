#include "sandbox/exec/command.h"

#include <search.h>
#include <string.h>

#include "base/buffer.h"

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

static void keep(void *borrowed)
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
	tdestroy(seen, keep);
	return memmove(env, env + first, (count - first + 1) * sizeof(char *));
}

static int check(const struct command_spec *given, struct err *e)
{
	for (char *const *text = given->env; text && *text; text++) {
		if (**text == '=' || !strchr(*text, '='))
			return fail(e, "the variable '%.200s' is invalid; give NAME=VALUE", *text);
	}
	if (given->dir && *given->dir != '/')
		return fail(e, "--workdir '%.200s' is relative; begin it with '/'", given->dir);
	return 0;
}

int command_make(struct command *command, const struct command_spec *given, const char *entrypoint,
		 json_t *settings, struct err *e)
{
	struct buffer argv = { 0 }, env = { 0 };

	if (check(given, e) < 0)
		return -1;
	if (!entrypoint)
		add_setting(&argv, settings, "entrypoint");
	else if (*entrypoint)
		add(&argv, entrypoint);
	if (!entrypoint && !given->argv[0])
		add_setting(&argv, settings, "command");
	add_all(&argv, given->argv);
	add(&argv, NULL);

	add(&env, DEFAULT_PATH);
	if (given->wants_terminal)
		add(&env, DEFAULT_TERM);
	add_setting(&env, settings, "env");
	add_all(&env, given->env);

	command->argv = (char **)argv.bytes;
	command->env = without_repeats(&env);
	command->spec = (struct command_spec){
		.argv = command->argv,
		.env = command->env,
		.user = given->user ?: json_string_value(json_object_get(settings, "user")),
		.dir = given->dir ?: json_string_value(json_object_get(settings, "workdir")),
		.wants_terminal = given->wants_terminal,
	};
	return command->argv[0] ? 0 : fail(e, "there is no command to run; give one after '--'");
}

void command_free(struct command *command)
{
	free(command->argv);
	free(command->env);
}

static int not_text(const char *text, struct err *e)
{
	return fail(e, "'%.200s' is not UTF-8, which stored settings must be", text);
}

int settings_set(json_t *settings, const char *key, const char *text, struct err *e)
{
	return text && json_object_set_new(settings, key, json_string(text)) < 0 ?
		       not_text(text, e) :
		       0;
}

int settings_extend(json_t *settings, const char *key, char *const *strings, struct err *e)
{
	if (!json_object_get(settings, key))
		json_object_set_new(settings, key, json_array());
	for (; strings && *strings; strings++) {
		if (json_array_append_new(json_object_get(settings, key), json_string(*strings)) <
		    0)
			return not_text(*strings, e);
	}
	return 0;
}

int settings_add(json_t *settings, const struct command_spec *defaults, struct err *e)
{
	if (check(defaults, e) < 0 || settings_extend(settings, "env", defaults->env, e) < 0 ||
	    settings_set(settings, "user", defaults->user, e) < 0)
		return -1;
	return settings_set(settings, "workdir", defaults->dir, e);
}
