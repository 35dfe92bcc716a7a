#include "sandbox/workspace/git/hooks.h"

#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "base/dir.h"
#include "sandbox/workspace/git/config.h"
#include "sandbox/workspace/git/repository.h"

#define INCLUDE_DEPTH_MAX 10 /* as in Git */
#define LINKS_MAX 40
#define SHELL_SEPARATORS " \t\n;&|()<>\"'!="

#define INCLUDES PATTERNS("include.path", "includeif.*.path")
#define HOOKS                                                                                    \
	PATTERNS("applypatch-msg", "commit-msg", "fsmonitor-watchman", "post-applypatch",        \
		 "post-checkout", "post-commit", "post-index-change", "post-merge",              \
		 "post-receive", "post-rewrite", "post-update", "pre-applypatch", "pre-auto-gc", \
		 "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase", "pre-receive",      \
		 "prepare-commit-msg", "proc-receive", "push-to-checkout",                       \
		 "reference-transaction", "sendemail-validate", "update")
#define HOOK_DIRS PATTERNS("core.hookspath", "init.templatedir")
#define COMMANDS                                                                              \
	PATTERNS("core.fsmonitor", "core.editor", "core.pager", "core.askpass", "*command",   \
		 "*.cmd", "*.program", "*.helper", "filter.*", "diff.external", "*.textconv", \
		 "merge.*.driver", "sequence.editor", "alias.*", "pager.*")

struct search {
	struct named *named;
	/* What the user's and the system's settings name. A relative path is from each work tree.
	 */
	struct index everywhere;
};

static char *dir_of(const char *path)
{
	scoped_heap char *copy = xstrdup(path);

	return xstrdup(dirname(copy));
}

static void add(struct named *named, const char *absolute)
{
	struct archive_entry entry = { .header = { .type = ARCHIVE_FILE }, .target = "" };

	if (strncmp(absolute, named->root, strlen(named->root)) != 0)
		return;

	scoped_heap char *path = xstrdup(absolute + strlen(named->root));
	entry.path = path;
	for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
		*end = '\0';
		index_add(&named->paths, &entry);
		entry.header.type = ARCHIVE_DIR;
	}
}

static void replace(char **text, char *by)
{
	free(*text);
	*text = by;
}

/* Like realpath(), but it adds each link that it passes, and takes what is missing as written. */
static char *resolve(struct named *named, const char *path)
{
	scoped_heap char *left = xstrdup(path), *target = xzalloc(PATH_MAX);
	char *real = xstrdup("");
	int links = 0;

	for (char *rest = left, *name; (name = strsep(&rest, "/"));) {
		if (strcmp(name, "..") == 0 && *real)
			*strrchr(real, '/') = '\0';
		if (strspn(name, ".") == strlen(name) && strlen(name) <= 2)
			continue;

		scoped_heap char *next = xasprintf("%s/%s", real, name);
		const ssize_t len = readlink(next, target, PATH_MAX);
		if (len <= 0 || ++links > LINKS_MAX) {
			replace(&real, xstrdup(next));
			continue;
		}
		add(named, next);
		if (*target == '/')
			*real = '\0';
		replace(&left, xasprintf("%.*s/%s", (int)len, target, rest ?: ""));
		rest = left;
	}
	return real;
}

static char *locate(struct named *named, const char *dir, const char *name)
{
	const bool is_in_home = strncmp(name, "~/", 2) == 0 && getenv("HOME");
	const char *start = is_in_home ? getenv("HOME") : *name == '/' ? "" : dir;
	scoped_heap char *path = xasprintf("%s/%s", start, name + is_in_home);

	return resolve(named, path);
}

/* Adds what @name leads to, and returns that. */
static char *follow(struct named *named, const char *dir, const char *name)
{
	char *real = locate(named, dir, name);

	add(named, real);
	return real;
}

void named_add(struct named *named, const char *path)
{
	free(follow(named, named->root, path));
}

static bool is_top(const char *real, const char *work_tree)
{
	const size_t len = strlen(real);

	return strncmp(real, work_tree, len) == 0 &&
	       (!work_tree[len] || strcmp(work_tree + len, "/") == 0);
}

static void add_hooks(struct named *named, const char *dir, const char *name)
{
	scoped_heap char *real = follow(named, dir, name), *within = xasprintf("%s/", real);
	scoped_listing *listing = listing_open(AT_FDCWD, real);

	for (const char *const *hook = HOOKS; *hook; hook++)
		free(follow(named, real, *hook));
	/* A work tree that is its own folder of hooks has other files too. */
	if (is_top(real, dir))
		return;
	named->includes_root |= strncmp(named->root, within, strlen(within)) == 0;
	for (const char *hook; (hook = listing_next(listing));)
		free(follow(named, real, hook));
	/* Husky's, whose hooks call those in the folder above. */
	if (strcmp(path_last_name(real), "_") == 0)
		free(follow(named, real, ".."));
}

/* Any word with a '/' may be a script of the project's. */
static void add_scripts(struct named *named, const char *work_tree, const char *command)
{
	scoped_heap char *copy = xstrdup(command);

	for (char *rest = copy, *word; (word = strsep(&rest, SHELL_SEPARATORS));) {
		if (strchr(word, '/'))
			free(follow(named, work_tree, word));
	}
}

static void add_setting(struct named *named, const char *work_tree, const char *key,
			const char *value)
{
	if (matches_any(key, HOOK_DIRS, 0))
		add_hooks(named, work_tree, value);
	else
		add_scripts(named, work_tree, value);
}

static int read_file(struct search *search, const char *path, const char *work_tree, int depth,
		     struct err *e);

/* An include counts whatever its condition, since that may hold later. */
static int take_settings(struct search *search, struct settings *settings, const char *work_tree,
			 int depth, struct err *e)
{
	for (struct git_setting setting; settings_next(settings, &setting);) {
		const char *key = setting.key, *value = setting.value;

		if (!work_tree)
			named_add(search->named, setting.file);
		if (!value || !*value)
			continue;
		if (matches_any(key, INCLUDES, 0)) {
			scoped_heap char *dir = dir_of(setting.file);
			scoped_heap char *real = follow(search->named, dir, value);

			if (read_file(search, real, work_tree, depth + 1, e) < 0)
				return -1;
		} else if (!matches_any(key, HOOK_DIRS, 0) && !matches_any(key, COMMANDS, 0)) {
			continue;
		} else if (work_tree) {
			add_setting(search->named, work_tree, key, value);
		} else {
			index_add(&search->everywhere,
				  &(struct archive_entry){ .path = key, .target = value });
		}
	}
	return 0;
}

/* Git takes nothing from a file that it cannot read. */
static int read_file(struct search *search, const char *path, const char *work_tree, int depth,
		     struct err *e)
{
	scoped_settings settings = { 0 };
	struct stat st;

	if (depth > INCLUDE_DEPTH_MAX || stat(path, &st) < 0 || !S_ISREG(st.st_mode))
		return 0;
	if (settings_read(&settings, NULL, path, e) < 0)
		return e->errnum ? -1 : 0;
	return take_settings(search, &settings, work_tree, depth, e);
}

static void add_everywhere(struct search *search, const char *work_tree)
{
	for (size_t i = 0; i < index_count(&search->everywhere); i++) {
		const struct archive_entry *setting = &index_at(&search->everywhere, i)->entry;

		add_setting(search->named, work_tree, setting->path, setting->target);
	}
}

static int read_repository(struct search *search, const char *dir, const char *work_tree,
			   struct err *e)
{
	static const char *const configs[] = { "config", "config.worktree" };

	add_hooks(search->named, dir, "hooks");
	add_everywhere(search, work_tree);
	for (size_t i = 0; i < ARRAY_SIZE(configs); i++) {
		scoped_heap char *path = follow(search->named, dir, configs[i]);

		if (read_file(search, path, work_tree, 0, e) < 0)
			return -1;
	}
	return 0;
}

static char *read_pointer(struct search *search, const char *dir, const char *name,
			  const char *prefix)
{
	scoped_heap char *text = git_read_pointer(dir, name, prefix);

	return text ? follow(search->named, dir, text) : NULL;
}

/* A linked work tree or a submodule has a file that says where its repository is. */
static int read_work_tree(struct search *search, const char *work_tree, struct err *e)
{
	scoped_heap char *own = read_pointer(search, work_tree, GIT_DIR, "gitdir: ") ?:
					follow(search->named, work_tree, GIT_DIR);
	scoped_heap char *common = read_pointer(search, own, "commondir", "");

	search->named->includes_root |= path_is_beneath(search->named->root, own);
	if (read_repository(search, own, work_tree, e) < 0)
		return -1;
	return common ? read_repository(search, common, work_tree, e) : 0;
}

/* Or one sync could bring the hooks, and the next the repository that runs them. */
static void guard_new_repository(struct search *search, const char *work_tree)
{
	add_everywhere(search, work_tree);
	for (size_t i = 0; i < index_count(&search->everywhere); i++) {
		const struct archive_entry *setting = &index_at(&search->everywhere, i)->entry;
		scoped_heap char *hooks = xasprintf("%s/%s", work_tree, setting->target);

		if (matches_any(setting->path, HOOK_DIRS, 0) && access(hooks, F_OK) == 0)
			free(follow(search->named, work_tree, GIT_DIR));
	}
}

/* The host is asked, since a repository may have been made there meanwhile. */
static int search_dir(struct search *search, struct tree *host, const struct baseline *baseline,
		      const char *path, struct err *e)
{
	scoped_heap char *git = path_join(path, GIT_DIR), *head = path_join(path, GIT_HEAD);
	scoped_heap char *in_root = xasprintf("%s%s", search->named->root, git);
	scoped_heap char *dir = dir_of(in_root);

	if (tree_has(host, git))
		return read_work_tree(search, dir, e);
	if (baseline_find(baseline, git))
		guard_new_repository(search, dir);
	/* A bare one runs its hooks in its own folder. */
	return tree_has(host, head) ? read_repository(search, dir, dir, e) : 0;
}

/* Each counts, since Git goes on to the next if the nearest is deleted. */
static int search_above(struct search *search, struct err *e)
{
	scoped_heap char *dir = xstrdup(search->named->root);

	*strrchr(dir, '/') = '\0';
	for (char *end; (end = strrchr(dir, '/'));) {
		*end = '\0';

		scoped_heap char *dot_git = xasprintf("%s/" GIT_DIR, dir);
		if (access(dot_git, F_OK) == 0 && read_work_tree(search, dir, e) < 0)
			return -1;
	}
	return 0;
}

/* Git lists only those that have a setting. People keep them in a folder of dotfiles. */
static void add_users_files(struct named *named)
{
	const char *own = getenv("GIT_CONFIG_GLOBAL");
	scoped_heap char *in_dir = settings_users_path("config");

	named_add(named, own && *own ? own : "~/.gitconfig");
	named_add(named, in_dir);
}

static int read_users_settings(struct search *search, struct tree *host, struct err *e)
{
	struct repository as_owner = { .work_tree = "/" };
	scoped_settings settings = { 0 };

	if (fstat(host->root, &as_owner.owner) < 0)
		return fail_errno(e, "read %s", search->named->root);
	add_users_files(search->named);
	/* Without Git there are none. */
	if (settings_read(&settings, &as_owner, NULL, e) < 0)
		return e->errnum == ENOENT ? 0 : -1;
	return take_settings(search, &settings, NULL, 0, e);
}

static int search_all(struct search *search, struct tree *host, const struct baseline *baseline,
		      struct err *e)
{
	if (read_users_settings(search, host, e) < 0 || search_above(search, e) < 0)
		return -1;
	add_everywhere(search, search->named->root); /* which may become a repository */
	for (struct file *file = baseline_at(baseline, 0); file < baseline_end(baseline); file++) {
		if (strcmp(path_last_name(file->path), GIT_DIR) == 0)
			file = baseline_past(baseline, file) - 1;
		else if ((file->base.type == ARCHIVE_DIR || file->guest.type == ARCHIVE_DIR) &&
			 search_dir(search, host, baseline, file->path, e) < 0)
			return -1;
	}
	return 0;
}

int named_by_git(struct named *named, struct tree *host, const struct baseline *baseline,
		 struct err *e)
{
	struct search search = { .named = named };
	const int result = search_all(&search, host, baseline, e);

	index_free(&search.everywhere);
	return result < 0 ? wrap(e, "find the hooks that Git would run") : 0;
}
