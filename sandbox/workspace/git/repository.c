#include "sandbox/workspace/git/repository.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/dir.h"
#include "sandbox/workspace/git/command.h"

#define SCRATCH "tmp_objdir-wick-XXXXXX" /* `git gc` removes any that a kill has left */
#define SCRATCH_DEPTH 4

const char *const repository_busy_files[] = {
	"MERGE_HEAD",	"CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge",
	"rebase-apply", "sequencer",	    NULL
};

/* It ignores case, as the host's file system may. */
bool is_git_object(const char *path)
{
	return path_is_beneath(git_dir_end(path) ?: "", "/objects");
}

char *git_read_pointer(const char *dir, const char *name, const char *prefix)
{
	scoped_heap char *path = xasprintf("%s/%s", dir, name);
	scoped_buffer file = { 0 };
	struct stat st;

	/* Reading a FIFO would wait. */
	if (stat(path, &st) < 0 || !S_ISREG(st.st_mode) ||
	    file_read_at(AT_FDCWD, path, PATH_MAX, &file) < 0 ||
	    strncmp((char *)file.bytes, prefix, strlen(prefix)) != 0)
		return NULL;

	const char *text = (char *)file.bytes + strlen(prefix);
	return xasprintf("%.*s", (int)strcspn(text, "\r\n"), text);
}

static char *real_path_from(const char *dir, const char *text)
{
	scoped_heap char *path = text ? xasprintf("%s/%s", *text == '/' ? "" : dir, text) : NULL;

	return path ? realpath(path, NULL) : NULL;
}

static char *follow_pointer(const char *dir, const char *name, const char *prefix)
{
	scoped_heap char *text = git_read_pointer(dir, name, prefix);

	return real_path_from(dir, text);
}

static bool has(const char *dir, const char *name)
{
	scoped_heap char *path = xasprintf("%s/%s", dir, name);

	return access(path, F_OK) == 0;
}

/* Without a valid HEAD, Git does not take the folder for a repository either. */
static bool has_head(const char *dir)
{
	scoped_heap char *head = git_read_pointer(dir, GIT_HEAD, "");

	return head && (strncmp(head, "ref: refs/", strlen("ref: refs/")) == 0 ||
			strspn(head, "0123456789abcdef") >= SHA1_DIGITS);
}

bool repository_has(const struct repository *repository, const char *name)
{
	return has(repository->own, name);
}

/* A linked work tree is named by a file, and a submodule's by a setting. */
static bool names_work_tree(const struct repository *repository, const char *dot_git)
{
	if (strcmp(repository->own, repository->common) != 0) {
		scoped_heap char *back = follow_pointer(repository->own, "gitdir", "");
		scoped_heap char *all = xasprintf("%s/worktrees", repository->common);

		return back && strcmp(back, dot_git) == 0 && path_is_beneath(repository->own, all);
	}

	scoped_heap char *config = xasprintf("%s/config", repository->own);
	scoped_heap char *named =
		git_read_line(NULL, GIT("config", "--file", config, "--get", "core.worktree"));
	scoped_heap char *back = real_path_from(repository->own, named);
	return back && strcmp(back, repository->work_tree) == 0;
}

static bool find_dirs(struct repository *repository, const char *top)
{
	scoped_heap char *dot_git = xasprintf("%s/" GIT_DIR, repository->work_tree);
	struct stat st;

	if (lstat(dot_git, &st) < 0)
		return false;
	if (S_ISDIR(st.st_mode))
		repository->own = xstrdup(dot_git);
	else if (S_ISREG(st.st_mode))
		repository->own = follow_pointer(repository->work_tree, GIT_DIR, "gitdir: ");
	if (!repository->own)
		return false;
	repository->common = follow_pointer(repository->own, "commondir", "") ?:
				     xstrdup(repository->own);
	if (!has_head(repository->own) || !has(repository->common, "objects") ||
	    !has(repository->common, "refs") || stat(repository->common, &repository->owner) < 0)
		return false;
	return !top || path_is_within(repository->common, top) ||
	       names_work_tree(repository, dot_git);
}

bool repository_open(struct repository *repository, const char *work_tree, const char *top)
{
	*repository = (struct repository){ .work_tree = xstrdup(work_tree) };
	if (find_dirs(repository, top))
		return true;
	repository_close(repository);
	return false;
}

bool repository_open_around(struct repository *repository, const char *dir)
{
	scoped_heap char *path = xstrdup(dir);

	for (char *end = strchr(path, '\0'); end && end > path; end = strrchr(path, '/')) {
		*end = '\0';
		if (repository_open(repository, path, NULL))
			return true;
	}
	return false;
}

void repository_close(struct repository *repository)
{
	free(repository->work_tree);
	free(repository->own);
	free(repository->common);
	free(repository->quarantine);
	*repository = (struct repository){ 0 };
}

bool repository_is_busy(const struct repository *repository)
{
	for (const char *const *marker = repository_busy_files; *marker; marker++) {
		if (repository_has(repository, *marker))
			return true;
	}
	return repository_has(repository, "BISECT_LOG");
}

char *repository_make_scratch(const struct repository *repository, const char *parent,
			      struct err *e)
{
	char *path = xasprintf("%s/" SCRATCH, parent);

	if (mkdtemp(path) && (geteuid() != 0 || lchown(path, repository->owner.st_uid,
						       repository->owner.st_gid) == 0))
		return path;
	(void)fail_errno(e, "write to %s", parent);
	free(path);
	return NULL;
}

void scratch_remove(char **scratch)
{
	if (*scratch)
		dir_remove(AT_FDCWD, *scratch, SCRATCH_DEPTH);
	free(*scratch);
	*scratch = NULL;
}
