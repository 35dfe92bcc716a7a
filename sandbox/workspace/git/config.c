#include "sandbox/workspace/git/config.h"

#include <fnmatch.h>
#include <unistd.h>

#define FILE_ORIGIN "file:"
#define INPUT_ORIGIN "standard input:"
#define LISTING_MAX (16 * MiB) /* a listing repeats a section's name for each setting */
#define LIST_ARGS "config", "--null", "--show-origin", "--no-includes", "--list"

#define CREDENTIALS                                                                                \
	PATTERNS("credential.*", "http.*extraheader", "*password", "*.*pass", "*token", "*secret", \
		 "*apikey", "*api-key")
/* A line of a file that has one of those, or a URL with a login or a query, matches one of these.
 */
#define SIGNS_OF_CREDENTIALS                                                                   \
	PATTERNS("*credential*", "*extraheader*", "*pass*", "*token*", "*secret*", "*apikey*", \
		 "*api-key*", "*proxy*", "*://*[@?]*")
/* These describe the host's folders. */
#define LAYOUT                                                                                \
	PATTERNS("core.bare", "core.worktree", "core.fsmonitor", "extensions.worktreeconfig", \
		 "extensions.refstorage", "extensions.relativeworktrees")
/* With other values than the host's, the guest's Git would take unchanged files for changed. */
#define PERSONAL "^(user\\.(name|email)|core\\.(autocrlf|eol))$"

void git_config_free(struct git_config *config)
{
	buffer_free(&config->text);
}

static int query(struct git_config *config, const struct repository *repository,
		 struct git_call call, struct err *e)
{
	call.uses_user_config = call.allows_status_1 = true;
	return git_read(repository, call, &config->text, e);
}

int git_config_read(struct git_config *config, const char *file, struct err *e)
{
	return git_read(NULL, GIT(LIST_ARGS, "--file", file), &config->text, e);
}

int git_config_read_global(struct git_config *config, const struct stat *owner, struct err *e)
{
	const struct repository as_owner = { .work_tree = "/", .owner = *owner };

	return query(config, &as_owner, GIT(LIST_ARGS), e);
}

int git_config_parse(struct git_config *config, const struct buffer *text, const struct stat *owner,
		     struct err *e)
{
	const struct repository as_owner = { .work_tree = "/",
					     .owner = *owner,
					     .size_max = LISTING_MAX };
	struct git_call call = GIT(LIST_ARGS, "--file", "-");

	call.input = text;
	return text->len ? git_read(&as_owner, call, &config->text, e) : 0;
}

/* A record is the origin, a NUL, the key, a line break and any value, and a NUL. */
bool git_config_next(struct git_config *config, struct git_setting *setting)
{
	while (config->offset < config->text.len) {
		char *origin = (char *)config->text.bytes + config->offset;

		config->offset += strlen(origin) + 1;
		if (config->offset >= config->text.len)
			return false;

		char *rest = (char *)config->text.bytes + config->offset;
		config->offset += strlen(rest) + 1;
		if (strcmp(origin, INPUT_ORIGIN) == 0)
			setting->file = "";
		else if (strncmp(origin, FILE_ORIGIN, strlen(FILE_ORIGIN)) == 0)
			setting->file = origin + strlen(FILE_ORIGIN);
		else
			continue;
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
	if (before_colon + 1 + strspn(host + before_colon + 1, "0123456789") == len)
		return NULL;
	return strrchr(host, '@');
}

/* A token often stands in place of the user's name, which only SSH needs. */
static char *without_passwords(const char *text)
{
	struct buffer copy = { 0 };

	for (const char *separator; (separator = strstr(text, "://"));) {
		const char *host = separator + strlen("://"), *at = find_end_of_login(host);
		const bool is_ssh = separator - text >= 3 && strncmp(separator - 3, "ssh", 3) == 0;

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

/* @section is the last section that was begun. */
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

/* These two return whether they have left a credential out. */
static bool append_cleaned(struct buffer *to, char **section, struct git_setting setting)
{
	scoped_heap char *key = without_passwords(setting.key);
	scoped_heap char *value = setting.value ? without_passwords(setting.value) : NULL;

	/* A proxy needs no scheme. */
	if (matches_any(key, CREDENTIALS, 0) ||
	    (value && fnmatch("*proxy", key, 0) == 0 && strchr(value, '@')))
		return true;
	append_setting(to, section, key, value);
	return strcmp(key, setting.key) != 0 || (value && strcmp(value, setting.value) != 0);
}

static bool append_all(struct buffer *to, struct git_config *config, bool sends_all)
{
	scoped_heap char *section = NULL;
	bool has_credentials = false;

	for (struct git_setting setting; git_config_next(config, &setting);) {
		if (matches_any(setting.key, LAYOUT, 0))
			continue;
		if (sends_all)
			append_setting(to, &section, setting.key, setting.value);
		else
			has_credentials |= append_cleaned(to, &section, setting);
	}
	return has_credentials;
}

/* This errs towards true, and spares most configs a run of Git. */
static bool may_have_credentials(const struct buffer *text)
{
	scoped_heap char *plain = xzalloc(text->len + 1);
	size_t len = 0;

	for (size_t i = 0; i < text->len; i++) {
		if (!text->bytes[i] || text->bytes[i] == '\\')
			return true;
		if (text->bytes[i] != '"')
			plain[len++] = (char)text->bytes[i];
	}
	for (char *rest = plain, *line; (line = strsep(&rest, "\n"));) {
		if (matches_any(line, SIGNS_OF_CREDENTIALS, FNM_CASEFOLD))
			return true;
	}
	return false;
}

int git_config_clean(const struct buffer *text, const struct stat *owner, struct buffer *to,
		     struct err *e)
{
	scoped_git_config config = { 0 };
	scoped_heap char *section = NULL;
	bool has_credentials = false;

	if (!may_have_credentials(text))
		return false;
	if (git_config_parse(&config, text, owner, e) < 0)
		return -1;
	for (struct git_setting setting; git_config_next(&config, &setting);)
		has_credentials |= append_cleaned(to, &section, setting);
	return has_credentials;
}

bool git_url_has_credentials(const char *url)
{
	scoped_heap char *cleaned = without_passwords(url);

	return strcmp(cleaned, url) != 0;
}

static int copy_file(const char *file, bool sends_all, struct buffer *to, struct err *e)
{
	scoped_git_config config = { 0 };

	if (access(file, F_OK) < 0)
		return false;
	if (git_config_read(&config, file, e) < 0)
		return -1;
	return append_all(to, &config, sends_all);
}

int git_config_has_credentials(const char *file, struct err *e)
{
	scoped_buffer text = { 0 };

	return copy_file(file, false, &text, e);
}

int git_config_for_guest(const struct repository *repository, bool sends_all, struct buffer *to,
			 struct err *e)
{
	scoped_heap char *common = xasprintf("%s/config", repository->common);
	scoped_heap char *own = xasprintf("%s/config.worktree", repository->own);
	scoped_git_config personal = { 0 };
	const int in_common = copy_file(common, sends_all, to, e);

	if (in_common < 0)
		return -1;

	const int in_own = copy_file(own, sends_all, to, e);
	if (in_own < 0 ||
	    query(&personal, repository,
		  GIT("config", "--null", "--show-origin", "--get-regexp", PERSONAL), e) < 0)
		return -1;
	append_all(to, &personal, true);
	return in_common || in_own;
}

char *git_config_user_path(const char *name)
{
	return xasprintf("%s/git/%s", getenv_or_null("XDG_CONFIG_HOME") ?: "~/.config", name);
}

char *git_config_find_excludes(const struct repository *repository)
{
	scoped_heap char *usual = git_config_user_path("ignore");
	struct git_call call = GIT("config", "--type=path", "--default", usual,
				   "core.excludesFile");

	call.uses_user_config = true;

	scoped_heap char *path = git_read_line(repository, call);
	if (!path)
		return NULL;
	return path_join(*path == '/' ? "" : repository->work_tree, path);
}
