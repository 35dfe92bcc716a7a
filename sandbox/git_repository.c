#include "sandbox/git_repository.h"

#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <sys/resource.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/git_config.h"
#include "sandbox/git_guard.h"
#include "sandbox/store.h"

#define ARGUMENTS_MAX 24
#define OUTPUT_MAX (512 * MiB)
#define COMPLAINT_MAX 400
/* Git unpacks what a guest has compressed. */
#define CPU_S_MAX 600 /* of all calls together */
#define DATA_MAX (4 * GiB)

static uint64_t childrens_cpu_s(void)
{
	struct rusage used = { 0 };

	getrusage(RUSAGE_CHILDREN, &used);
	return used.ru_utime.tv_sec + used.ru_stime.tv_sec;
}

static char *follow_pointer(const char *folder, const char *name, const char *prefix)
{
	scoped_heap char *text = git_read_pointer(folder, name, prefix);
	scoped_heap char *path = text ? xasprintf("%s/%s", *text == '/' ? "" : folder, text) : NULL;

	return path ? realpath(path, NULL) : NULL;
}

/* The repository must name the work tree too, or any file called .git could lay claim to it. */
static bool find_linked(struct repository *repository, const char *work_tree, const char *dot_git)
{
	repository->own = follow_pointer(work_tree, GIT_FOLDER, "gitdir: ");
	if (!repository->own)
		return false;
	repository->common = follow_pointer(repository->own, "commondir", "");

	scoped_heap char *back = follow_pointer(repository->own, "gitdir", "");
	scoped_heap char *all = xasprintf("%s/worktrees/", repository->common ?: "");
	return back && strcmp(back, dot_git) == 0 && repository->common &&
	       strncmp(repository->own, all, strlen(all)) == 0;
}

static void add_grafts(struct repository *repository)
{
	static const char *const own[] = { GIT_FOLDER "/HEAD", GIT_FOLDER "/index" };
	static const char *const common[] = {
		GIT_OBJECTS,	      GIT_FOLDER "/refs",  GIT_FOLDER "/packed-refs",
		GIT_FOLDER "/config", GIT_FOLDER "/hooks", GIT_FOLDER "/info",
		GIT_FOLDER "/shallow"
	};
	struct graft *graft = repository->grafts;

	_Static_assert(ARRAY_SIZE(own) + ARRAY_SIZE(common) + 2 < GIT_GRAFTS_MAX, "no room");
	*graft++ = (struct graft){ GIT_FOLDER, xstrdup(repository->own) };
	/* With this, Git ignores what the settings say of the main work tree, such as core.bare. */
	*graft++ = (struct graft){ GIT_FOLDER "/commondir", .text = ".\n" };
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		*graft++ = (struct graft){ own[i], xasprintf("%s%s", repository->own,
							     strchr(own[i], '/')) };
	for (size_t i = 0; i < ARRAY_SIZE(common); i++)
		*graft++ = (struct graft){ common[i], xasprintf("%s%s", repository->common,
								strchr(common[i], '/')) };
}

bool repository_find(struct repository *repository, const char *work_tree, uint64_t size_max)
{
	scoped_heap char *dot_git = xasprintf("%s/" GIT_FOLDER, work_tree);
	struct stat st;

	repository->size_max = size_max;
	repository->cpu_s_max = childrens_cpu_s() + CPU_S_MAX;
	if (lstat(dot_git, &st) < 0)
		return false;
	if (S_ISDIR(st.st_mode)) {
		repository->own = xstrdup(dot_git);
		repository->common = xstrdup(dot_git);
	} else if (!S_ISREG(st.st_mode) || !find_linked(repository, work_tree, dot_git)) {
		return false;
	}

	scoped_heap char *reftable = xasprintf("%s/reftable", repository->common);
	if (access(reftable, F_OK) == 0 || stat(repository->common, &repository->owner) < 0)
		return false;
	repository->is_linked = S_ISREG(st.st_mode);
	if (repository->is_linked)
		add_grafts(repository);
	return true;
}

void repository_close(struct repository *repository)
{
	free(repository->own);
	free(repository->common);
	for (const struct graft *graft = repository->grafts; graft->path; graft++)
		free((char *)graft->source);
}

static void lower_limit(int resource, rlim_t most)
{
	(void)setrlimit(resource, &(struct rlimit){ most, most }); /* unless it is lower already */
}

static _Noreturn void become_git(const struct repository *repository, struct git_call call,
				 const int streams[3], uint64_t cpu_s)
{
	static const char *const variables[][2] = {
		{ "PATH", SYSTEM_PATH },	  { "GIT_CONFIG_NOSYSTEM", "1" },
		{ "GIT_NO_LAZY_FETCH", "1" },	  { "GIT_NO_REPLACE_OBJECTS", "1" },
		{ "GIT_COMMITTER_NAME", "wick" }, { "GIT_COMMITTER_EMAIL", "wick@localhost" },
	};
	const char *arguments[ARGUMENTS_MAX] = { "git",
						 "-c",
						 "core.hooksPath=/dev/null",
						 "-c",
						 "core.fsmonitor=",
						 "-c",
						 "protocol.allow=never",
						 "--git-dir",
						 repository->own };
	const struct stat *owner = &repository->owner;
	size_t count = 0;

	while (arguments[count])
		count++;
	while (*call.arguments)
		arguments[count++] = *call.arguments++;
	clearenv();
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		setenv(variables[i][0], variables[i][1], true);
	if (call.objects)
		setenv("GIT_OBJECT_DIRECTORY", call.objects, true);
	lower_limit(RLIMIT_FSIZE, repository->size_max);
	lower_limit(RLIMIT_CPU, cpu_s);
	lower_limit(RLIMIT_DATA, DATA_MAX);
	if (child_detach(streams, 3) == 0 && chdir("/") == 0 &&
	    (geteuid() != 0 || owner->st_uid == 0 ||
	     (setgroups(0, NULL) == 0 && setgid(owner->st_gid) == 0 && setuid(owner->st_uid) == 0)))
		execvp(arguments[0], (char **)arguments);
	dprintf(STDERR_FILENO, "%s; install Git", strerror(errno));
	_exit(EXIT_FAILURE);
}

int repository_run(const struct repository *repository, struct git_call call, struct err *e)
{
	scoped_fd output = store_nameless_file(e);
	scoped_fd errors = output < 0 ? -1 : store_nameless_file(e);
	char complaint[COMPLAINT_MAX + 1] = "";
	const uint64_t cpu_s = childrens_cpu_s();

	if (errors < 0)
		return -1;
	if (cpu_s >= repository->cpu_s_max)
		return fail(e, "run git %s: Git has had its %d s", call.arguments[0], CPU_S_MAX);
	lseek(call.input, 0, SEEK_SET);

	const pid_t pid = fork();
	if (pid == 0)
		become_git(repository, call, (int[]){ call.input, output, errors },
			   repository->cpu_s_max - cpu_s);
	if (pid < 0)
		return fail_errno(e, "start git");
	if (child_wait(pid) == 0) {
		lseek(output, 0, SEEK_SET);
		return fd_take(&output);
	}
	(void)!pread(errors, complaint, COMPLAINT_MAX, 0);
	*strchrnul(complaint, '\n') = '\0';
	text_sanitize(complaint, strlen(complaint));
	return fail(e, "run git %s: %s", call.arguments[0], *complaint ? complaint : "it failed");
}

int repository_read(const struct repository *repository, struct git_call call,
		    struct buffer *output, struct err *e)
{
	scoped_fd fd = repository_run(repository, call, e);

	if (fd >= 0 && file_read(fd, OUTPUT_MAX, output) < 0)
		return fail_errno(e, "read the output of git %s", call.arguments[0]);
	return fd < 0 ? -1 : 0;
}

bool repository_try(const struct repository *repository, struct git_call call, struct err *e)
{
	scoped_fd output = repository_run(repository, call, e);

	return output >= 0;
}
