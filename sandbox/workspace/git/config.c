#include "sandbox/workspace/git/config.h"

#include <fnmatch.h>
#include <unistd.h>

#include "sandbox/workspace/git/repository.h"

#define FILE_ORIGIN "file:"

#define CREDENTIALS                                                                                \
	PATTERNS("credential.*", "http.*extraheader", "*password", "*.*pass", "*token", "*secret", \
		 "*apikey", "*api-key")
/* These describe the host's folders. */
#define LAYOUT                                                                                \
	PATTERNS("core.bare", "core.worktree", "core.fsmonitor", "extensions.worktreeconfig", \
		 "extensions.refstorage", "extensions.relativeworktrees")
/* With other values than the host's, the guest's Git would take unchanged files for changed. */
#define PERSONAL "^(user\\.(name|email)|core\\.(autocrlf|eol))$"

bool matches_any(const char *text, const char *const *patterns, int flags)
{
	while (*patterns && fnmatch(*patterns, text, flags) != 0)
		patterns++;
	return *patterns != NULL;
}

void settings_free(struct settings *settings)
{
	buffer_free(&settings->text);
}

static int ask(struct settings *settings, const struct repository *repository, struct git_call call,
	       struct err *e)
{
	call.has_users_settings = call.may_say_no = true;
	return git_read(repository, call, &settings->text, e);
}

int settings_read(struct settings *settings, const struct repository *repository, const char *file,
		  struct err *e)
{
	if (!file)
		return ask(settings, repository,
			   GIT("config", "--null", "--show-origin", "--no-includes", "--list"), e);

	struct git_call call = GIT("config", "--null", "--show-origin", "--no-includes", "--list",
				   "--file", file);
	return git_read(NULL, call, &settings->text, e);
}

/* Each is its origin, a NUL, its key, a line break and its value if it has one, and a NUL. */
bool settings_next(struct settings *settings, struct git_setting *setting)
{
	while (settings->taken < settings->text.len) {
		char *origin = (char *)settings->text.bytes + settings->taken;

		settings->taken += strlen(origin) + 1;
		if (settings->taken >= settings->text.len)
			return false;

		char *rest = (char *)settings->text.bytes + settings->taken;
		settings->taken += strlen(rest) + 1;
		if (strncmp(origin, FILE_ORIGIN, strlen(FILE_ORIGIN)) != 0)
			continue;
		setting->file = origin + strlen(FILE_ORIGIN);
		setting->key = strsep(&rest, "\n");
		setting->value = rest;
		return true;
	}
	return false;
}

/* A ':' without a port after it begins a password, which people do not always escape. */
static const char *find_end_of_login(const char *host)
{
	const size_t len = strcspn(host, "/ "), before_colon = strcspn(host, ":");
	const char *at = memrchr(host, '@', len);

	if (at || before_colon >= len || *host == '[')
		return at;
	return before_colon + 1 + strspn(host + before_colon + 1, "0123456789") == len ?
		       NULL :
		       strrchr(host, '@');
}

/* A token often stands in place of the user's name, which only SSH needs. */
static char *without_passwords(const char *text)
{
	struct buffer copy = { 0 };

	for (const char *mark; (mark = strstr(text, "://"));) {
		const char *host = mark + strlen("://"), *at = find_end_of_login(host);
		const bool is_ssh = mark - text >= 3 && strncmp(mark - 3, "ssh", 3) == 0;

		buffer_append(&copy, text, host - text);
		text = host;
		if (at && is_ssh)
			buffer_append(&copy, host, strcspn(host, ":@"));
		if (at)
			text = is_ssh ? at : at + 1;

		const size_t len = strcspn(text, "? ");
		buffer_append(&copy, text, len);
		text += len + strcspn(text + len, " "); /* past a query */
	}
	buffer_append(&copy, text, strlen(text) + 1);
	return (char *)copy.bytes;
}

static void append_quoted(struct buffer *to, const char *text, size_t len)
{
	buffer_append_u8(to, '"');
	for (size_t i = 0; i < len; i++) {
		if (strchr("\"\\\n", text[i]))
			buffer_append_u8(to, '\\');
		buffer_append_u8(to, text[i] == '\n' ? 'n' : text[i]);
	}
	buffer_append_u8(to, '"');
}

/* @section is the last one that was begun. */
static void append_setting(struct buffer *to, char **section, const char *key, const char *value)
{
	const char *first_dot = strchr(key, '.'), *last_dot = strrchr(key, '.');

	if (!first_dot)
		return;

	char *own = xasprintf("%.*s", (int)(last_dot - key), key);
	if (!*section || strcmp(own, *section) != 0) {
		buffer_printf(to, "[%.*s%s", (int)(first_dot - key), key,
			      first_dot < last_dot ? " " : "");
		if (first_dot < last_dot)
			append_quoted(to, first_dot + 1, last_dot - first_dot - 1);
		buffer_printf(to, "]\n");
	}
	free(*section);
	*section = own;
	buffer_printf(to, "\t%s%s", last_dot + 1, value ? " = " : "");
	if (value)
		append_quoted(to, value, strlen(value));
	buffer_append_u8(to, '\n');
}

/* Returns whether it has left a credential out. */
static bool append_all(struct buffer *to, struct settings *settings, bool sends_all)
{
	scoped_heap char *section = NULL;
	bool has_credentials = false;

	for (struct git_setting setting; settings_next(settings, &setting);) {
		if (matches_any(setting.key, LAYOUT, 0))
			continue;
		if (sends_all) {
			append_setting(to, &section, setting.key, setting.value);
			continue;
		}

		scoped_heap char *key = without_passwords(setting.key);
		scoped_heap char *value = setting.value ? without_passwords(setting.value) : NULL;
		/* A proxy needs no scheme. */
		const bool is_credential = matches_any(key, CREDENTIALS, 0) ||
					   (value && fnmatch("*proxy", key, 0) == 0 &&
					    strchr(value, '@'));
		has_credentials |= is_credential || strcmp(key, setting.key) != 0 ||
				   (value && strcmp(value, setting.value) != 0);
		if (!is_credential)
			append_setting(to, &section, key, value);
	}
	return has_credentials;
}

static int copy_file(const char *file, bool sends_all, struct buffer *to, struct err *e)
{
	scoped_settings settings = { 0 };

	if (access(file, F_OK) < 0)
		return false;
	if (settings_read(&settings, NULL, file, e) < 0)
		return -1;
	return append_all(to, &settings, sends_all);
}

int settings_have_credentials(const char *file, struct err *e)
{
	scoped_buffer text = { 0 };

	return copy_file(file, false, &text, e);
}

int settings_for_guest(const struct repository *repository, bool sends_all, struct buffer *to,
		       struct err *e)
{
	scoped_heap char *common = xasprintf("%s/config", repository->common);
	scoped_heap char *own = xasprintf("%s/config.worktree", repository->own);
	scoped_settings personal = { 0 };
	const int in_common = copy_file(common, sends_all, to, e);
	const int in_own = in_common < 0 ? -1 : copy_file(own, sends_all, to, e);

	if (in_own < 0 ||
	    ask(&personal, repository,
		GIT("config", "--null", "--show-origin", "--get-regexp", PERSONAL), e) < 0)
		return -1;
	append_all(to, &personal, true);
	return in_common || in_own;
}

char *settings_users_path(const char *name)
{
	const char *dir = getenv("XDG_CONFIG_HOME");

	return xasprintf("%s/git/%s", dir && *dir ? dir : "~/.config", name);
}

char *settings_find_excludes(const struct repository *repository)
{
	scoped_heap char *usual = settings_users_path("ignore");
	struct git_call call = GIT("config", "--type=path", "--default", usual,
				   "core.excludesFile");

	call.has_users_settings = true;

	scoped_heap char *path = git_read_line(repository, call);
	return path ? path_join(*path == '/' ? "" : repository->work_tree, path) : NULL;
}
