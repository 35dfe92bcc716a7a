#include "sandbox/mounts/config_rules.h"

#include <ctype.h>

#include "base/json.h"
#include "sandbox/workspace/git/config.h"

#define TEXT_MAX 1024
#define ALNUM "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define WORD_CHARS ALNUM "._-"
#define URL_CHARS WORD_CHARS "/:@~+%"
#define REMEDY "make that change on the host"

typedef bool value_check(const struct config_change *change, const char *value);

static bool consists_of(const char *text, const char *allowed)
{
	return !text[strspn(text, allowed)];
}

static bool is_printable(const char *text)
{
	scoped_heap char *sanitized = xstrdup(text);

	text_sanitize(sanitized, strlen(sanitized));
	return strlen(text) <= TEXT_MAX && strcmp(sanitized, text) == 0;
}

static bool is_line(const struct config_change *change, const char *value)
{
	return true;
}

static bool is_word(const struct config_change *change, const char *value)
{
	return isalnum((unsigned char)*value) && consists_of(value, WORD_CHARS);
}

/* A bare repository looks for a relative core.hooksPath in another folder. */
static bool is_bareness(const struct config_change *change, const char *value)
{
	return strcmp(value, "false") == 0 ||
	       (strcmp(value, "true") == 0 && !change->is_in_dot_git);
}

/* "NAME::" would run a helper, and a host that begins with '-' would be an option of ssh. */
static bool is_network_url(const struct config_change *change, const char *value)
{
	const char *separator = strstr(value, "://");
	const char *login = separator ? separator + strlen("://") : value;
	const char *at = memchr(login, '@', strcspn(login, ":/")), *host = at ? at + 1 : login;
	const char *after_host = host + strspn(host, WORD_CHARS);

	if (!consists_of(value, URL_CHARS) || strstr(value, "::") ||
	    !isalnum((unsigned char)*login) || !isalnum((unsigned char)*host) ||
	    memchr(login, '%', strcspn(login, "/")) || git_url_has_credentials(value))
		return false;
	if (!separator)
		return *after_host == ':' && after_host[1] != '-';
	return matches_any(value, PATTERNS("https://*", "http://*", "ssh://*", "git://*"), 0);
}

/* Git takes a name that no remote has for a path. */
static bool is_remote(const struct config_change *change, const char *value)
{
	scoped_heap char *key = xasprintf("remote.%s.url", value);

	return strcmp(value, ".") == 0 || json_object_get(change->new, key) ||
	       is_network_url(change, value);
}

static bool is_reference(const struct config_change *change, const char *value)
{
	return strncmp(value, "refs/", strlen("refs/")) == 0 && !strpbrk(value, " :\\") &&
	       !strstr(value, "..");
}

/* A fetch may not overwrite the user's own branches. */
static bool is_refspec(const struct config_change *change, const char *value)
{
	scoped_heap char *source = xstrdup(value + (*value == '+'));
	char *target = source;

	strsep(&target, ":");
	if (!target || !is_reference(change, target) ||
	    (!is_reference(change, source) && strcmp(source, GIT_HEAD) != 0))
		return false;
	return path_is_beneath(target, "refs/remotes") ||
	       (path_is_beneath(target, "refs/tags") && strcmp(source, target) == 0);
}

static bool is_tag_option(const struct config_change *change, const char *value)
{
	return strcmp(value, "--tags") == 0 || strcmp(value, "--no-tags") == 0;
}

static const struct rule {
	const char *const *keys;
	value_check *allows;
	bool is_set_once; /* and then neither changed nor removed */
} rules[] = {
	{ PATTERNS("core.repositoryformatversion", "core.filemode", "core.logallrefupdates",
		   "core.ignorecase", "core.precomposeunicode", "core.symlinks", "core.autocrlf",
		   "core.eol", "core.safecrlf", "core.quotepath", "init.defaultbranch",
		   "pull.rebase", "pull.ff", "push.default", "push.autosetupremote", "fetch.prune",
		   "merge.conflictstyle", "color.ui", "advice.*", "gc.auto", "branch.*.rebase",
		   "lfs.repositoryformatversion"),
	  is_word },
	{ PATTERNS("user.name", "user.email"), is_line },
	{ PATTERNS("branch.*.remote"), is_remote },
	{ PATTERNS("branch.*.merge"), is_reference },
	{ PATTERNS("remote.*.fetch"), is_refspec },
	{ PATTERNS("remote.*.tagopt"), is_tag_option },
	{ PATTERNS("remote.*.url"), is_network_url, .is_set_once = true },
	{ PATTERNS("core.bare"), is_bareness, .is_set_once = true },
	{ PATTERNS("extensions.objectformat", "extensions.refstorage"), is_word,
	  .is_set_once = true },
};

/* A remote that is named like a URL or a path would take the place of that in the user's commands.
 */
static bool has_plain_subsection(const char *key)
{
	if (strncmp(key, "remote.", strlen("remote.")) != 0)
		return is_printable(key);
	return strlen(key) <= TEXT_MAX && is_word(NULL, key + strlen("remote."));
}

static const struct rule *find_rule(const char *key)
{
	for (const struct rule *rule = rules; rule < rules + ARRAY_SIZE(rules); rule++) {
		if (matches_any(key, rule->keys, 0) && has_plain_subsection(key))
			return rule;
	}
	return NULL;
}

static bool has_value(json_t *values, const char *value)
{
	for (size_t i = 0; i < json_array_size(values); i++) {
		if (strcmp(text_in(values, i), value) == 0)
			return true;
	}
	return false;
}

int config_check_key(const struct config_change *change, const char *key, struct err *e)
{
	json_t *old = json_object_get(change->old, key), *new = json_object_get(change->new, key);
	const struct rule *rule = find_rule(key);

	if (!rule)
		return fail(
			e,
			"%.200s is not among the settings that are known to be harmless; " REMEDY,
			key);
	if (rule->is_set_once && (old || json_array_size(new) > 1))
		return fail(e, "a sandbox may set %.200s once, but not change it; " REMEDY, key);
	for (size_t i = 0; i < json_array_size(new); i++) {
		const char *value = text_in(new, i);

		if (has_value(old, value) || (is_printable(value) && rule->allows(change, value)))
			continue;
		if (rule->allows == is_network_url)
			return fail(e,
				    "%.200s must be an HTTP, SSH or git:// URL without a "
				    "password; " REMEDY,
				    key);
		return fail(e, "that value of %.200s is not known to be harmless; " REMEDY, key);
	}
	return 0;
}
