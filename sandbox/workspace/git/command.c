#include "sandbox/workspace/git/command.h"

#include <grp.h>
#include <pwd.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/json.h"
#include "sandbox/store.h"

#define OUTPUT_MAX (512 * MiB)
#define MESSAGE_MAX 400
#define PASSWD_LINE_MAX (16 * KiB)
#define NOT_INSTALLED 127
/* Git needs limits, since it unpacks what a guest has compressed. */
#define CPU_S_MAX 600
#define DATA_MAX (4 * GiB)

static const char *const user_variables[] = { "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL",
					      "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM" };

static _Thread_local uint64_t cpu_ns_used;
static _Thread_local unsigned timeout_s;

void git_reset_cpu_budget(void)
{
	cpu_ns_used = 0;
}

json_t *git_user_variables(void)
{
	json_t *variables = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(user_variables); i++)
		json_object_set_new(variables, user_variables[i],
				    json_string(getenv(user_variables[i])));
	return variables;
}

void git_set_user_variables(json_t *variables)
{
	for (size_t i = 0; i < ARRAY_SIZE(user_variables); i++) {
		const char *value = text_or_null_at(variables, user_variables[i]);

		if (value)
			setenv(user_variables[i], value, true);
	}
}

void git_set_timeout(unsigned seconds)
{
	timeout_s = seconds;
}

static void add_variable(struct buffer *env, const char *name, const char *value)
{
	if (value)
		strings_printf(env, "%s=%s", name, value);
}

/* Under sudo, Git works as whoever owns the repository. */
static bool runs_as_owner(const struct repository *repository)
{
	return repository && geteuid() == 0 && repository->owner.st_uid != 0;
}

static void add_home(struct buffer *env, uid_t uid)
{
	FILE *users = fopen("/etc/passwd", "re");
	struct passwd user, *found = NULL;
	char line[PASSWD_LINE_MAX];

	if (!users)
		return;
	while (fgetpwent_r(users, &user, line, sizeof(line), &found) == 0 && user.pw_uid != uid)
		continue;
	(void)fclose(users);
	add_variable(env, "HOME", found ? user.pw_dir : NULL);
}

static void make_env(struct buffer *env, const struct repository *repository, struct git_call call)
{
	add_variable(env, "GIT_NO_LAZY_FETCH", "1");
	add_variable(env, "GIT_NO_REPLACE_OBJECTS", "1");
	add_variable(env, "GIT_OPTIONAL_LOCKS", "0");
	add_variable(env, "GIT_COMMITTER_NAME", "wick");
	add_variable(env, "GIT_COMMITTER_EMAIL", GIT_COMMITTER);
	add_variable(env, "PATH", SYSTEM_PATH);
	if (!call.uses_user_config) {
		add_variable(env, "GIT_CONFIG_NOSYSTEM", "1");
	} else if (runs_as_owner(repository)) {
		add_home(env, repository->owner.st_uid);
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(user_variables); i++)
			add_variable(env, user_variables[i], getenv(user_variables[i]));
	}
	if (repository && repository->own) {
		add_variable(env, "GIT_DIR", repository->own);
		add_variable(env, "GIT_WORK_TREE", repository->work_tree);
		add_variable(env, "GIT_OBJECT_DIRECTORY", call.objects ?: repository->quarantine);
	}
	add_variable(env, "GIT_INDEX_FILE", call.index);
}

/* It fails only where the limit is lower already. */
static void lower_limit(int resource, rlim_t limit)
{
	(void)setrlimit(resource, &(struct rlimit){ limit, limit });
}

static int become_owner(const struct stat *owner)
{
	if (setgroups(0, NULL) < 0 || setgid(owner->st_gid) < 0)
		return -1;
	return setuid(owner->st_uid);
}

/* Another thread may have held a lock at the fork, so this uses neither stdio nor the locale. */
static _Noreturn void exec_git(const struct repository *repository, char **argv, char **env,
			       const int *fds, size_t fd_count)
{
	if (repository && repository->size_max)
		lower_limit(RLIMIT_FSIZE, repository->size_max);
	lower_limit(RLIMIT_CPU, CPU_S_MAX - cpu_ns_used / NS_PER_S);
	lower_limit(RLIMIT_DATA, DATA_MAX);
	if (child_detach(fds, fd_count) < 0 ||
	    (runs_as_owner(repository) && become_owner(&repository->owner) < 0) ||
	    chdir(repository ? repository->work_tree : "/") < 0) {
		const char *cause = strerrordesc_np(errno) ?: "";

		(void)!write(STDERR_FILENO, cause, strlen(cause));
		_exit(EXIT_FAILURE + 1);
	}
	alarm(timeout_s);
	environ = env;
	execvp(argv[0], argv);
	_exit(NOT_INSTALLED);
}

/* posix_spawn() could set neither the limits nor the user. */
static pid_t spawn(const struct repository *repository, struct git_call call, const int *fds,
		   size_t fd_count)
{
	static const char *const safe_config[] = { "core.hooksPath=/dev/null",
						   "core.fsmonitor=", "protocol.allow=never",
						   "core.splitIndex=false" };
	scoped_buffer argv = { 0 }, env_strings = { 0 }, env = { 0 };

	buffer_append_pointer(&argv, "git");
	for (size_t i = 0; i < ARRAY_SIZE(safe_config); i++) {
		buffer_append_pointer(&argv, "-c");
		buffer_append_pointer(&argv, safe_config[i]);
	}
	for (const char *const *arg = call.argv; *arg; arg++)
		buffer_append_pointer(&argv, *arg);
	buffer_append_pointer(&argv, NULL);
	make_env(&env_strings, repository, call);
	for_each_string(variable, &env_strings)
		buffer_append_pointer(&env, variable);
	buffer_append_pointer(&env, NULL);

	const pid_t pid = fork();
	if (pid == 0)
		exec_git(repository, (char **)argv.bytes, (char **)env.bytes, fds, fd_count);
	return pid;
}

static int wait_and_charge(pid_t pid)
{
	struct rusage used = { 0 };
	int status = -1;

	TEMP_FAILURE_RETRY(wait4(pid, &status, 0, &used));
	cpu_ns_used += (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * NS_PER_S +
		       (used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1000;
	return status;
}

static int explain_failure(struct git_call call, int status, int errors, struct err *e)
{
	char message[MESSAGE_MAX + 1] = "";

	if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_INSTALLED) {
		(void)fail(e, "run git: it is not in " SYSTEM_PATH "; install Git");
		e->errnum = ENOENT;
		return -1;
	}
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
		(void)fail(e, "run git %s: it took over %u s", call.argv[0], timeout_s);
		e->errnum = ETIMEDOUT;
		return -1;
	}
	(void)!pread(errors, message, MESSAGE_MAX, 0);
	*strchrnul(message, '\n') = '\0';
	text_sanitize(message, strlen(message));
	return fail(e, "run git %s: %s", call.argv[0], *message ? message : "it failed");
}

/* The first three of @fds are set here. */
static int run(const struct repository *repository, struct git_call call, int *fds, size_t fd_count,
	       struct err *e)
{
	scoped_fd input = call.input ? file_in_memory(call.input->bytes, call.input->len) : -1;

	if (call.input && input < 0)
		return fail_errno(e, "start git");

	scoped_fd output = store_temporary_file(e), errors = store_temporary_file(e);
	if (output < 0 || errors < 0)
		return -1;
	if (cpu_ns_used >= CPU_S_MAX * NS_PER_S)
		return fail(e, "run git %s: Git has had its %d s", call.argv[0], CPU_S_MAX);
	fds[STDIN_FILENO] = call.input_file ?: input;
	fds[STDOUT_FILENO] = output;
	fds[STDERR_FILENO] = errors;
	if (call.input_file)
		lseek(call.input_file, 0, SEEK_SET);

	const pid_t pid = spawn(repository, call, fds, fd_count);
	if (pid < 0)
		return fail_errno(e, "start git");

	const int status = wait_and_charge(pid);
	if (!WIFEXITED(status) || WEXITSTATUS(status) > call.allows_status_1)
		return explain_failure(call, status, errors, e);
	lseek(output, 0, SEEK_SET);
	return fd_take(&output);
}

int git_run(const struct repository *repository, struct git_call call, struct err *e)
{
	return run(repository, call, (int[3]){ 0 }, 3, e);
}

int git_read(const struct repository *repository, struct git_call call, struct buffer *output,
	     struct err *e)
{
	scoped_fd fd = git_run(repository, call, e);

	if (fd >= 0 && file_read(fd, OUTPUT_MAX, output) < 0)
		return fail_errno(e, "read the output of git %s", call.argv[0]);
	return fd < 0 ? -1 : 0;
}

int git_do(const struct repository *repository, struct git_call call, struct err *e)
{
	scoped_fd output = git_run(repository, call, e);

	return output < 0 ? -1 : 0;
}

int git_hash_paths(const struct repository *repository, struct git_call call, struct buffer *hashes,
		   struct err *e)
{
	scoped_buffer output = { 0 };

	if (git_read(repository, call, &output, e) < 0)
		return -1;
	for_each_string(path, &output) {
		const uint64_t hash = archive_hash(path + (strncmp(path, "./", 2) == 0 ? 2 : 0));

		buffer_append(hashes, &hash, sizeof(hash));
	}
	hashes_sort(hashes);
	return 0;
}

char *git_read_line(const struct repository *repository, struct git_call call)
{
	scoped_buffer output = { 0 };

	if (git_read(repository, call, &output, &(struct err){ 0 }) < 0 || !output.len)
		return NULL;
	return xasprintf("%.*s", (int)strcspn((char *)output.bytes, "\n"), output.bytes);
}

int git_merge_lines(struct blob ours, struct blob base, struct blob theirs)
{
	scoped_fd first = blob_copy_to_memory(ours, BLOB_TEXT_MAX);
	scoped_fd second = blob_copy_to_memory(base, BLOB_TEXT_MAX);
	scoped_fd third = blob_copy_to_memory(theirs, BLOB_TEXT_MAX);
	int fds[] = { [3] = first, second, third };

	if (first < 0 || second < 0 || third < 0)
		return -1;
	return run(NULL, GIT("merge-file", "--stdout", "/dev/fd/3", "/dev/fd/4", "/dev/fd/5"), fds,
		   ARRAY_SIZE(fds), &(struct err){ 0 });
}
