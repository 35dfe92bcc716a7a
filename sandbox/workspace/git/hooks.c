#include "sandbox/workspace/git/hooks.h"

#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "base/dir.h"
#include "sandbox/workspace/git/config.h"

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
	struct guarded_paths *guarded;
	/* From the user's and the system's config. A relative path starts in each work tree. */
	struct index global;
};

static char *dir_of(const char *path)
{
	scoped_heap char *copy = xstrdup(path);

	return xstrdup(dirname(copy));
}

static bool is_known_by_name(const struct guard_tree *tree, const char *path)
{
	scoped_heap char *part = xstrdup(path);

	for (char *end = strchr(part, '\0'); end; end = strrchr(part, '/')) {
		*end = '\0';
		if (guard_configures_git(tree, part, ABSENT))
			return true;
	}
	return false;
}

static void add(struct guarded_paths *guarded, const char *absolute)
{
	enum archive_type type = ARCHIVE_FILE;

	if (strncmp(absolute, guarded->root, strlen(guarded->root)) != 0)
		return;

	scoped_heap char *path = xstrdup(absolute + strlen(guarded->root));
	if (guarded->live_tree && is_known_by_name(guarded->live_tree, path))
		return;
	for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
		*end = '\0';
		index_add_path(&guarded->paths, path)->entry.header.type = type;
		type = ARCHIVE_DIR;
	}
}

static void replace(char **text, char *by)
{
	free(*text);
	*text = by;
}

void guarded_paths_note_unreadable(struct guarded_paths *guarded, int dir, const char *name)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_uid == geteuid() &&
	    faccessat(dir, name, R_OK | (S_ISDIR(st.st_mode) ? X_OK : 0), 0) < 0 && errno == EACCES)
		guarded->has_unreadable = true;
}

/* Like realpath(), but it adds each link that it passes, and takes what is missing as written. */
static char *resolve(struct guarded_paths *guarded, const char *path)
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
		if (len <= 0 && guarded->live_tree &&
		    strncmp(next, guarded->root, strlen(guarded->root)) == 0)
			guarded_paths_note_unreadable(guarded, AT_FDCWD, next);
		if (len <= 0 || ++links > LINKS_MAX) {
			replace(&real, xstrdup(next));
			continue;
		}
		add(guarded, next);
		if (*target == '/')
			*real = '\0';
		replace(&left, xasprintf("%.*s/%s", (int)len, target, rest ?: ""));
		rest = left;
	}
	return real;
}

/* The same for @name, which is relative to @dir. */
static char *resolve_from(struct guarded_paths *guarded, const char *dir, const char *name)
{
	const bool is_in_home = strncmp(name, "~/", 2) == 0 && getenv("HOME");
	const char *start = *name == '/' ? "" : dir;
	scoped_heap char *path = xasprintf("%s/%s", is_in_home ? getenv("HOME") : start,
					   name + is_in_home);

	return resolve(guarded, path);
}

/* Adds the real path too, and returns it. */
static char *follow(struct guarded_paths *guarded, const char *dir, const char *name)
{
	char *real = resolve_from(guarded, dir, name);

	add(guarded, real);
	return real;
}

static char *follow_to_git_dir(struct guarded_paths *guarded, const char *dir, const char *name)
{
	return guarded->live_tree ? resolve_from(guarded, dir, name) : follow(guarded, dir, name);
}

void guarded_paths_add(struct guarded_paths *guarded, const char *path)
{
	free(follow(guarded, guarded->root, path));
}

static bool is_top(const char *real, const char *work_tree)
{
	const size_t len = strlen(real);

	return strncmp(real, work_tree, len) == 0 &&
	       (!work_tree[len] || strcmp(work_tree + len, "/") == 0);
}

static void add_hooks(struct guarded_paths *guarded, const char *dir, const char *name)
{
	scoped_heap char *real = follow(guarded, dir, name), *within = xasprintf("%s/", real);
	scoped_listing *listing = listing_open(AT_FDCWD, real);

	for (const char *const *hook = HOOKS; *hook; hook++)
		free(follow(guarded, real, *hook));
	/* A work tree that is its own folder of hooks has other files too. */
	if (is_top(real, dir))
		return;
	guarded->includes_root |= strncmp(guarded->root, within, strlen(within)) == 0;
	for (const char *hook; (hook = listing_next(listing));)
		free(follow(guarded, real, hook));
	/* Husky keeps its hooks in "_", and they call those in the folder above. */
	if (strcmp(path_last_name(real), "_") == 0)
		free(follow(guarded, real, ".."));
}

/* Any word with a '/' may be a script of the project's. */
static void add_scripts(struct guarded_paths *guarded, const char *work_tree, const char *command)
{
	scoped_heap char *copy = xstrdup(command);

	for (char *rest = copy, *word; (word = strsep(&rest, SHELL_SEPARATORS));) {
		if (strchr(word, '/'))
			free(follow(guarded, work_tree, word));
	}
}

static void add_setting(struct guarded_paths *guarded, const char *work_tree, const char *key,
			const char *value)
{
	if (matches_any(key, HOOK_DIRS, 0))
		add_hooks(guarded, work_tree, value);
	else
		add_scripts(guarded, work_tree, value);
}

static int read_file(struct search *search, const char *path, const char *work_tree, int depth,
		     struct err *e);

/* An include counts whatever its condition, since that may hold later. */
static int add_config(struct search *search, struct git_config *config, const char *work_tree,
		      int depth, struct err *e)
{
	for (struct git_setting setting; git_config_next(config, &setting);) {
		const char *key = setting.key, *value = setting.value;

		if (!work_tree)
			guarded_paths_add(search->guarded, setting.file);
		if (!value || !*value)
			continue;
		if (matches_any(key, INCLUDES, 0)) {
			scoped_heap char *dir = dir_of(setting.file);
			scoped_heap char *real = follow(search->guarded, dir, value);

			if (read_file(search, real, work_tree, depth + 1, e) < 0)
				return -1;
		} else if (!matches_any(key, HOOK_DIRS, 0) && !matches_any(key, COMMANDS, 0)) {
			continue;
		} else if (work_tree) {
			add_setting(search->guarded, work_tree, key, value);
		} else {
			index_add_pair(&search->global, key, value);
		}
	}
	return 0;
}

/* Git takes nothing from a file that it cannot read. */
static int read_file(struct search *search, const char *path, const char *work_tree, int depth,
		     struct err *e)
{
	scoped_git_config config = { 0 };
	struct stat st;

	if (depth > INCLUDE_DEPTH_MAX || stat(path, &st) < 0 || !S_ISREG(st.st_mode))
		return 0;
	if (git_config_read(&config, path, e) < 0)
		return e->errnum ? -1 : 0;
	return add_config(search, &config, work_tree, depth, e);
}

static void add_global(struct search *search, const char *work_tree)
{
	for_each_item(setting, &search->global)
		add_setting(search->guarded, work_tree, setting->entry.path, setting->entry.target);
}

static int read_repository(struct search *search, const char *dir, const char *work_tree,
			   struct err *e)
{
	static const char *const configs[] = { "config", "config.worktree" };

	add_hooks(search->guarded, dir, "hooks");
	add_global(search, work_tree);
	for (size_t i = 0; i < ARRAY_SIZE(configs); i++) {
		scoped_heap char *path = follow(search->guarded, dir, configs[i]);

		if (read_file(search, path, work_tree, 0, e) < 0)
			return -1;
	}
	return 0;
}

static char *read_pointer(struct search *search, const char *dir, const char *name,
			  const char *prefix)
{
	scoped_heap char *text = git_read_pointer(dir, name, prefix);

	return text ? follow_to_git_dir(search->guarded, dir, text) : NULL;
}

/* A linked work tree or a submodule has a file that says where its repository is. */
static int read_work_tree(struct search *search, const char *work_tree, struct err *e)
{
	scoped_heap char *own = read_pointer(search, work_tree, GIT_DIR, "gitdir: ") ?:
					follow_to_git_dir(search->guarded, work_tree, GIT_DIR);
	scoped_heap char *common = read_pointer(search, own, "commondir", "");

	search->guarded->includes_root |= path_is_beneath(search->guarded->root, own);
	if (read_repository(search, own, work_tree, e) < 0)
		return -1;
	return common ? read_repository(search, common, work_tree, e) : 0;
}

/* Otherwise one sync could bring the hooks, and the next the repository that runs them. */
static void guard_new_repository(struct search *search, const char *work_tree)
{
	add_global(search, work_tree);
	for_each_item(setting, &search->global) {
		scoped_heap char *hooks = xasprintf("%s/%s", work_tree, setting->entry.target);

		if (matches_any(setting->entry.path, HOOK_DIRS, 0) && access(hooks, F_OK) == 0)
			free(follow(search->guarded, work_tree, GIT_DIR));
	}
}

/* The host is asked, since a repository may have been made there meanwhile. */
static int search_dir(struct search *search, struct tree *host, const struct baseline *baseline,
		      const char *path, struct err *e)
{
	scoped_heap char *git = path_join(path, GIT_DIR), *head = path_join(path, GIT_HEAD);
	scoped_heap char *in_root = xasprintf("%s%s", search->guarded->root, git);
	scoped_heap char *dir = dir_of(in_root);

	if (tree_has(host, git))
		return read_work_tree(search, dir, e);
	if (baseline_find(baseline, git))
		guard_new_repository(search, dir);
	/* A bare repository runs its hooks in its own folder. */
	return tree_has(host, head) ? read_repository(search, dir, dir, e) : 0;
}

/* Every repository above counts, since Git goes on to the next if the nearest is deleted. */
static int search_above(struct search *search, struct err *e)
{
	scoped_heap char *dir = xstrdup(search->guarded->root);

	*strrchr(dir, '/') = '\0';
	for (char *end; (end = strrchr(dir, '/'));) {
		*end = '\0';

		scoped_heap char *dot_git = xasprintf("%s/" GIT_DIR, dir);
		if (access(dot_git, F_OK) == 0 && read_work_tree(search, dir, e) < 0)
			return -1;
	}
	return 0;
}

/* Git lists only the files that have a setting, and a folder of dotfiles may hold the others. */
static void add_user_files(struct guarded_paths *guarded)
{
	scoped_heap char *in_dir = git_config_user_path("config");

	guarded_paths_add(guarded, getenv_or_null("GIT_CONFIG_GLOBAL") ?: "~/.gitconfig");
	guarded_paths_add(guarded, in_dir);
}

static int read_user_config(struct search *search, struct tree *host, struct err *e)
{
	scoped_git_config config = { 0 };
	struct stat owner;

	if (fstat(host->root, &owner) < 0)
		return fail_errno(e, "read %s", search->guarded->root);
	add_user_files(search->guarded);
	/* Without Git there is no config to follow. */
	if (git_config_read_global(&config, &owner, e) < 0)
		return e->errnum == ENOENT ? 0 : -1;
	return add_config(search, &config, NULL, 0, e);
}

static int search_all(struct search *search, struct tree *host, const struct baseline *baseline,
		      struct err *e)
{
	if (read_user_config(search, host, e) < 0 || search_above(search, e) < 0)
		return -1;
	add_global(search, search->guarded->root); /* which may become a repository */
	for_each_file(file, baseline) {
		if (strcmp(path_last_name(file->path), GIT_DIR) == 0)
			file = baseline_past(baseline, file) - 1;
		else if ((file->base.type == ARCHIVE_DIR || file->guest.type == ARCHIVE_DIR) &&
			 search_dir(search, host, baseline, file->path, e) < 0)
			return -1;
	}
	return 0;
}

int guarded_paths_add_from_git(struct guarded_paths *guarded, struct tree *host,
			       const struct baseline *baseline, struct err *e)
{
	struct search search = { .guarded = guarded };
	const int result = search_all(&search, host, baseline, e);

	index_free(&search.global);
	return result < 0 ? wrap(e, "find the hooks that Git would run") : 0;
}
