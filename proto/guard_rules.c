#include "proto/guard_rules.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define CREDENTIALS                                                                                \
	PATTERNS(".env", ".env.*", "*.env", ".envrc", ".dev.vars", "[._]netrc", ".npmrc",          \
		 ".pypirc", ".git-credentials", ".pgpass", ".my.cnf", ".htpasswd", ".vault-token", \
		 ".s3cfg", ".boto", ".terraformrc", "*.tfstate", "*.tfstate.backup", "id_[rd]sa",  \
		 "id_ecdsa", "id_ed25519", "id_*_sk", "*.key", "*.p12", "*.pfx", "*.jks",          \
		 "*.keystore", "*.ppk", "credentials.json", ".credentials.json",                   \
		 "client_secret*.json", "service[-_]account*.json", "kubeconfig")
#define EXAMPLES PATTERNS("*.example", "*.sample", "*.template", "*.dist")
/* Each of these begins at a name of the path. */
#define CREDENTIALS_DIRS                                                                    \
	PATTERNS(".aws/*", ".azure/*", ".gnupg/*", ".kube/*", ".ssh/*", ".config/gcloud/*", \
		 ".config/gh/*", ".docker/config.json", ".cargo/credentials*", ".gem/credentials")

/* In a Git folder. The last two would have Git take the others, or objects, from elsewhere. */
#define CONFIG_FILES PATTERNS("hooks", "config", "config.worktree", "commondir", "gitdir")
/* Git knows a Git folder by these, whatever the folder is called. */
#define SIGNATURE PATTERNS("HEAD", "objects", "refs")
/* These drive an unfinished rebase or cherry-pick, and can name programs. */
#define UNFINISHED PATTERNS("rebase-merge", "rebase-apply", "sequencer")

/* Shells, editors, agents and other tools run these when they enter or open a folder. */
static const char *const autorun_names[] = {
	".aider.conf.y*ml",
	".bash_log*",
	".bash_profile",
	".bashrc",
	".dir-locals*.el",
	".devcontainer",
	".devcontainer.json",
	".envrc",
	".exrc",
	".gdbinit",
	".gitconfig",
	".husky",
	".lazy.lua",
	".lefthook*",
	".lldbinit",
	".lvimrc",
	".mcp.json",
	".mise*.toml",
	".nvim.lua",
	".nvimrc",
	".pre-commit-config.y*ml",
	".profile",
	".rprofile",
	".vimrc",
	".zlogin",
	".zprofile",
	".zshenv",
	".zshrc",
	"*.code-workspace",
	"lefthook*.y*ml",
	"mise*.toml",
	"opencode.json*",
	NULL,
};

/* The same in a tool's folder. */
static const struct tool {
	const char *dir, *const *names;
} tools[] = {
	{ ".claude", PATTERNS("settings*.json", "hooks", "commands", "agents", "skills") },
	{ ".codex", PATTERNS("config.toml", "hooks*") },
	{ ".config", PATTERNS("autostart", "fish", "git", "mise*", "nvim", "systemd") },
	{ ".cursor", PATTERNS("mcp.json", "hooks*", "environment.json", "cli.json") },
	{ ".gemini", PATTERNS("settings.json") },
	{ ".hg", PATTERNS("hgrc") },
	{ ".idea", PATTERNS("workspace.xml", "runconfigurations", "startup*", "watchertasks.xml") },
	{ ".opencode", PATTERNS("plugin*") },
	{ ".ssh", PATTERNS("*") },
	{ ".vscode", PATTERNS("tasks.json", "settings.json", "launch.json", "mcp.json") },
	{ ".zed", PATTERNS("settings.json", "tasks.json", "debug.json") },
};

const char *guard_explain(enum withhold_reason reason)
{
	static const char *const reasons[] = {
		[WITHHELD_GIT] = "Git would run it, or take its settings from it",
		[WITHHELD_AUTORUN] = "a shell, an editor or an agent would run it unasked",
		[WITHHELD_LINK] = "it leads out of the folder, or to what is guarded",
		[WITHHELD_MOVED] = "its content has moved to a file that is withheld",
	};

	return reasons[reason];
}

bool matches_any(const char *text, const char *const *patterns, int flags)
{
	while (*patterns && fnmatch(*patterns, text, flags) != 0)
		patterns++;
	return *patterns != NULL;
}

const char *git_dir_end(const char *path)
{
	for (const char *at = path; (at = strcasestr(at, GIT_DIR)); at++) {
		const char *end = at + strlen(GIT_DIR);

		if ((at == path || at[-1] == '/') && (!*end || *end == '/'))
			return end;
	}
	return NULL;
}

char *guard_fold_case(char *path)
{
	for (char *at = path; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return path;
}

static bool is_in_credentials_dir(const char *path)
{
	for (const char *name = path;; name++) {
		if (*name == '.' && matches_any(name, CREDENTIALS_DIRS, 0))
			return true;
		name = strchr(name, '/');
		if (!name)
			return false;
	}
}

/* A live folder asks this of every name, and most patterns fail at their first or last letter. */
static bool matches_name(const char *name, const char *const *patterns, int flags)
{
	if (!*name)
		return false;

	const int first = tolower((unsigned char)*name);
	const int last = tolower((unsigned char)name[strlen(name) - 1]);
	for (; *patterns; patterns++) {
		const char *pattern = *patterns;
		const bool is_by_end = *pattern == '*' || *pattern == '[';
		const int wanted =
			tolower((unsigned char)pattern[is_by_end ? strlen(pattern) - 1 : 0]);

		if ((wanted == '*' || wanted == (is_by_end ? last : first)) &&
		    fnmatch(pattern, name, flags) == 0)
			return true;
	}
	return false;
}

static bool is_one_of(const char *name, const char *const *patterns)
{
	return matches_name(name, patterns, FNM_CASEFOLD);
}

bool guard_names_credentials(const char *path)
{
	const char *name = path_last_name(path);

	return is_in_credentials_dir(path) ||
	       (matches_name(name, CREDENTIALS, 0) && !matches_name(name, EXAMPLES, 0));
}

bool guard_may_name_key(const char *path)
{
	return matches_name(path_last_name(path), PATTERNS("*.pem"), 0);
}

static const struct tool *tool_of(const char *dir_name)
{
	for (const struct tool *tool = tools; tool < tools + ARRAY_SIZE(tools); tool++) {
		if (strcasecmp(dir_name, tool->dir) == 0)
			return tool;
	}
	return NULL;
}

bool guard_is_tool_dir(const char *name)
{
	return tool_of(name);
}

/* A link in place of a tool's folder would bring its files from elsewhere. */
bool guard_is_autorun(const char *top_name, const char *path, bool is_dir)
{
	const char *name = path_last_name(path);
	scoped_heap char *dir = path_parent(path);
	const struct tool *tool = tool_of(name == path ? top_name : path_last_name(dir));

	return is_one_of(name, autorun_names) || (!is_dir && tool_of(name)) ||
	       (tool && is_one_of(name, tool->names));
}

static bool has(const struct guard_tree *tree, const char *dir, const char *name, bool or_guest)
{
	return tree->has(tree->context, dir, name, or_guest);
}

bool guard_is_repository(const struct guard_tree *tree, const char *dir, bool or_guest)
{
	const char *within = git_dir_end(dir) ?: "";
	/* Under these, a remote has a HEAD, and its branches may have any name. */
	const bool holds_branches = path_is_within(within, "/refs") ||
				    path_is_within(within, "/logs");

	if (strcasecmp(path_last_name(dir), GIT_DIR) == 0)
		return true;
	return has(tree, dir, GIT_HEAD, or_guest) &&
	       (!holds_branches || has(tree, dir, "commondir", or_guest) ||
		(has(tree, dir, "objects", or_guest) && has(tree, dir, "refs", or_guest)));
}

/* Otherwise one change could bring a config, and the next make its folder a repository. */
static bool would_activate_config(const struct guard_tree *tree, const char *dir,
				  const char *added_name)
{
	bool has_settings = false;

	if (has(tree, dir, added_name, false))
		return false;
	for (const char *const *name = CONFIG_FILES; *name; name++)
		has_settings |= has(tree, dir, *name, false);
	for (const char *const *name = UNFINISHED; *name; name++)
		has_settings |= has(tree, dir, *name, false);
	return has_settings && guard_is_repository(tree, dir, true) &&
	       !guard_is_repository(tree, dir, false);
}

bool guard_configures_git(const struct guard_tree *tree, const char *path, enum archive_type type)
{
	const char *name = path_last_name(path);
	scoped_heap char *dir = path_parent(path);

	if ((type == ARCHIVE_SYMLINK && git_dir_end(path)) ||
	    is_one_of(path, PATTERNS("*/objects/info/*alternates")))
		return true;
	if (is_one_of(name, CONFIG_FILES) || (type && is_one_of(name, UNFINISHED)))
		return guard_is_repository(tree, dir, true);
	return is_one_of(name, SIGNATURE) && would_activate_config(tree, dir, name);
}
