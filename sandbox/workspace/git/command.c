#include "sandbox/workspace/git/command.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/channel.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/text.h"
#include "sandbox/store.h"
#include "sandbox/workspace/git/repository.h"

#define OUTPUT_MAX (512 * MiB)
#define COMPLAINT_MAX 400
#define NOT_INSTALLED 127
#define BATCH_HEADER_MAX 32
#define NO_OBJECT ".."
/* Git unpacks what a guest has compressed. */
#define CPU_S_MAX 600
#define DATA_MAX (4 * GiB)

static uint64_t cpu_s_at_start;

static uint64_t childrens_cpu_s(void)
{
	struct rusage used = { 0 };

	getrusage(RUSAGE_CHILDREN, &used);
	return used.ru_utime.tv_sec + used.ru_stime.tv_sec;
}

void git_begin_job(void)
{
	cpu_s_at_start = childrens_cpu_s();
}

/* In any case, as the host's file system may have it. */
const char *git_dir_end(const char *path)
{
	for (const char *at = path; (at = strcasestr(at, GIT_DIR)); at++) {
		const char *end = at + strlen(GIT_DIR);

		if ((at == path || at[-1] == '/') && (!*end || *end == '/'))
			return end;
	}
	return NULL;
}

static void add_word(struct buffer *words, const char *word)
{
	buffer_append(words, &word, sizeof(word));
}

static void add_words(struct buffer *list, const char *const *words)
{
	while (*words)
		add_word(list, *words++);
}

static void add_variable(struct buffer *env, const char *name, const char *value)
{
	if (value)
		add_word(env, xasprintf("%s=%s", name, value));
}

/* Under sudo, Git works as whoever owns the repository. */
static bool is_anothers(const struct repository *repository)
{
	return repository && geteuid() == 0 && repository->owner.st_uid != 0;
}

static const char *home_of(uid_t uid)
{
	FILE *users = fopen("/etc/passwd", "re");
	const struct passwd *user = NULL;

	if (!users)
		return NULL;
	while ((user = fgetpwent(users)) && user->pw_uid != uid)
		continue;
	(void)fclose(users);
	return user ? user->pw_dir : NULL;
}

static char **make_environment(const struct repository *repository, struct git_call call)
{
	static const char *const always[] = { "GIT_NO_LAZY_FETCH=1",
					      "GIT_NO_REPLACE_OBJECTS=1",
					      "GIT_OPTIONAL_LOCKS=0",
					      "GIT_COMMITTER_NAME=wick",
					      "GIT_COMMITTER_EMAIL=wick@localhost",
					      NULL };
	static const char *const users[] = { "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL",
					     "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM" };
	struct buffer env = { 0 };

	add_words(&env, always);
	add_variable(&env, "PATH", SYSTEM_PATH);
	if (!call.has_users_settings) {
		add_variable(&env, "GIT_CONFIG_NOSYSTEM", "1");
	} else if (is_anothers(repository)) {
		add_variable(&env, "HOME", home_of(repository->owner.st_uid));
	} else {
		for (size_t i = 0; i < ARRAY_SIZE(users); i++)
			add_variable(&env, users[i], getenv(users[i]));
	}
	if (repository && repository->own) {
		add_variable(&env, "GIT_DIR", repository->own);
		add_variable(&env, "GIT_WORK_TREE", repository->work_tree);
		add_variable(&env, "GIT_OBJECT_DIRECTORY", call.objects ?: repository->quarantine);
	}
	add_variable(&env, "GIT_INDEX_FILE", call.index);
	add_word(&env, NULL);
	return (char **)env.bytes;
}

static void lower_limit(int resource, rlim_t most)
{
	(void)setrlimit(resource, &(struct rlimit){ most, most }); /* unless it is lower already */
}

static int become_owner(const struct stat *owner)
{
	if (setgroups(0, NULL) < 0 || setgid(owner->st_gid) < 0)
		return -1;
	return setuid(owner->st_uid);
}

static _Noreturn void become_git(const struct repository *repository, struct git_call call,
				 const int *fds, size_t fd_count, uint64_t cpu_s)
{
	static const char *const start[] = { "git",
					     "-c",
					     "core.hooksPath=/dev/null",
					     "-c",
					     "core.fsmonitor=",
					     "-c",
					     "protocol.allow=never",
					     "-c",
					     "core.splitIndex=false",
					     NULL };
	struct buffer words = { 0 };

	add_words(&words, start);
	add_words(&words, call.argv);
	add_word(&words, NULL);
	environ = make_environment(repository, call);
	if (repository && repository->size_max)
		lower_limit(RLIMIT_FSIZE, repository->size_max);
	lower_limit(RLIMIT_CPU, cpu_s);
	lower_limit(RLIMIT_DATA, DATA_MAX);
	if (child_detach(fds, fd_count) < 0 ||
	    (is_anothers(repository) && become_owner(&repository->owner) < 0) ||
	    chdir(repository ? repository->work_tree : "/") < 0) {
		dprintf(STDERR_FILENO, "%s", strerror(errno));
		_exit(EXIT_FAILURE + 1);
	}
	execvp(start[0], (char **)words.bytes);
	_exit(NOT_INSTALLED);
}

static int explain_failure(struct git_call call, int status, int errors, struct err *e)
{
	char complaint[COMPLAINT_MAX + 1] = "";

	if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_INSTALLED) {
		(void)fail(e, "run git: it is not in " SYSTEM_PATH "; install Git");
		e->errnum = ENOENT;
		return -1;
	}
	(void)!pread(errors, complaint, COMPLAINT_MAX, 0);
	*strchrnul(complaint, '\n') = '\0';
	text_sanitize(complaint, strlen(complaint));
	return fail(e, "run git %s: %s", call.argv[0], *complaint ? complaint : "it failed");
}

/* The first three of @fds are set here. */
static int run(const struct repository *repository, struct git_call call, int *fds, size_t fd_count,
	       struct err *e)
{
	const uint64_t cpu_s = childrens_cpu_s() - cpu_s_at_start;
	scoped_fd input = call.input ? file_in_memory(call.input->bytes, call.input->len) : -1;
	scoped_fd output = store_temporary_file(e);
	scoped_fd errors = output < 0 ? -1 : store_temporary_file(e);

	if (errors < 0)
		return -1;
	if (cpu_s >= CPU_S_MAX)
		return fail(e, "run git %s: Git has had its %d s", call.argv[0], CPU_S_MAX);
	fds[STDIN_FILENO] = call.input_file ?: input;
	fds[STDOUT_FILENO] = output;
	fds[STDERR_FILENO] = errors;
	if (call.input_file)
		lseek(call.input_file, 0, SEEK_SET);

	const pid_t pid = call.input && input < 0 ? -1 : fork();
	if (pid == 0)
		become_git(repository, call, fds, fd_count, CPU_S_MAX - cpu_s);
	if (pid < 0)
		return fail_errno(e, "start git");

	const int status = child_wait(pid);
	if (!WIFEXITED(status) || WEXITSTATUS(status) > call.may_say_no)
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

bool git_try(const struct repository *repository, struct git_call call, struct err *e)
{
	scoped_fd output = git_run(repository, call, e);

	return output >= 0;
}

int git_hash_paths(const struct repository *repository, struct git_call call, struct buffer *hashes,
		   struct err *e)
{
	scoped_buffer output = { 0 };

	if (git_read(repository, call, &output, e) < 0)
		return -1;

	struct message rest = { .bytes = output.bytes, .len = output.len };
	for (const char *path; (path = message_take_text(&rest));) {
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

/* A path that a line cannot carry gets a name that no object has. */
void git_name_path(struct buffer *names, const char *tree, const char *path)
{
	if (!strpbrk(path, "\r\n"))
		buffer_printf(names, "%s:%s\n", tree, path);
	else
		buffer_printf(names, NO_OBJECT "\n");
}

/* Git gives "SIZE TYPE", the content and an empty line; or else the name and why it has none. */
static int take_object(int answers, size_t name_len, struct git_object *object)
{
	const off_t at = lseek(answers, 0, SEEK_CUR);
	char header[BATCH_HEADER_MAX] = "", *end;

	(void)!pread(answers, header, sizeof(header) - 1, at);
	if (*header != '\t') {
		(void)!pread(answers, header, sizeof(header) - 1, at + (off_t)name_len);
		lseek(answers, (off_t)(name_len + strcspn(header, "\n") + 1), SEEK_CUR);
		return 0;
	}

	struct blob *blob = &object->blob;
	blob->fd = answers;
	blob->size = strtoull(header, &end, 10);
	blob->offset = lseek(answers, (off_t)strcspn(header, "\n") + 1, SEEK_CUR);
	object->type = strncmp(end, " blob", strlen(" blob")) == 0 ? ARCHIVE_FILE : ARCHIVE_DIR;
	if (archive_copy(answers, -1, blob->size, &blob->hash) < 0)
		return -1;
	lseek(answers, 1, SEEK_CUR);
	return 0;
}

struct git_object *git_read_objects(const struct repository *repository, const struct buffer *names,
				    struct blobs *owner, struct err *e)
{
	struct git_call call = GIT("cat-file", "--batch=\t%(objectsize) %(objecttype)");
	struct buffer objects = { 0 };

	call.input = names;
	buffer_reserve(&objects, 1);
	if (!names->len)
		return (struct git_object *)objects.bytes;

	const int answers = blobs_own(owner, git_run(repository, call, e));
	for (size_t at = 0, len; answers >= 0 && at < names->len; at += len + 1) {
		struct git_object object = { .type = ABSENT };

		len = (uint8_t *)memchr(names->bytes + at, '\n', names->len - at) - names->bytes -
		      at;
		if (take_object(answers, len, &object) < 0) {
			(void)fail_errno(e, "read the output of git cat-file");
			break;
		}
		buffer_append(&objects, &object, sizeof(object));
		if (at + len + 1 == names->len)
			return (struct git_object *)objects.bytes;
	}
	buffer_free(&objects);
	return NULL;
}

/* Each record is "MODE TYPE OBJECT", a tab and the path. A submodule has nothing to read. */
static int list_tree(const struct repository *repository, const char *commit, struct index *tree,
		     struct err *e)
{
	scoped_buffer records = { 0 };

	if (git_read(repository, GIT("ls-tree", "-r", "-t", "-z", "--full-tree", commit), &records,
		     e) < 0)
		return -1;

	struct message rest = { .bytes = records.bytes, .len = records.len };
	for (char *path; (path = (char *)message_take_text(&rest));) {
		const char *facts = strsep(&path, "\t"), *object = strrchr(facts, ' ');

		if (index_count(tree) == ARCHIVE_ENTRIES_MAX)
			return fail(e, "commit %s has over %d files", commit, ARCHIVE_ENTRIES_MAX);
		if (path && object && !strstr(facts, " commit "))
			index_add(tree,
				  &(struct archive_entry){ .path = path, .target = object + 1 });
	}
	index_sort(tree);
	return 0;
}

/* Given "COMMIT:PATH", Git would read the folder anew for each path. */
struct git_object *git_read_paths(const struct repository *repository, const char *commit,
				  const struct index *paths, struct blobs *owner, struct err *e)
{
	scoped_buffer names = { 0 };
	scoped_index tree = { 0 };

	if (commit && index_count(paths) && list_tree(repository, commit, &tree, e) < 0)
		return NULL;
	for (size_t i = 0; i < index_count(paths); i++) {
		const struct item *item = index_find(&tree, index_at(paths, i)->entry.path);

		buffer_printf(&names, "%s\n", item ? item->entry.target : NO_OBJECT);
	}
	return git_read_objects(repository, &names, owner, e);
}

static int copy_to_memory(struct blob blob)
{
	scoped_heap char *bytes = blob_read(blob, BLOB_TEXT_MAX);

	return bytes ? file_in_memory(bytes, blob.size) : -1;
}

int git_merge_lines(struct blob ours, struct blob base, struct blob theirs)
{
	scoped_fd first = copy_to_memory(ours), second = copy_to_memory(base),
		  third = copy_to_memory(theirs);
	int fds[] = { [3] = first, second, third };

	if (first < 0 || second < 0 || third < 0)
		return -1;
	return run(NULL, GIT("merge-file", "--stdout", "/dev/fd/3", "/dev/fd/4", "/dev/fd/5"), fds,
		   ARRAY_SIZE(fds), &(struct err){ 0 });
}
