#include "sandbox/image/import.h"

#include <fcntl.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/fd.h"
#include "proto/importer.h"
#include "sandbox/store.h"

#define REGISTRY_PREFIX "docker://"
#define LOG_TAIL 500

static int spawn(char *const *argv, int input, int dir, int error_pipe, pid_t *pid)
{
	/* Out of the way, so that giving one its number cannot close the other. */
	scoped_fd high_pipe = fcntl(error_pipe, F_DUPFD_CLOEXEC, IMPORTER_ERROR_FD + 1);
	posix_spawn_file_actions_t actions;

	if (high_pipe < 0)
		return -1;
	posix_spawn_file_actions_init(&actions);
	if (input >= 0)
		posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, dir, IMPORTER_DIR_FD);
	posix_spawn_file_actions_adddup2(&actions, high_pipe, IMPORTER_ERROR_FD);

	int error = posix_spawn(pid, argv[0], &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	errno = error;
	return error ? -1 : 0;
}

static int run_importer(const char *source, int input, uint64_t size_max_mib, int dir,
			struct err *e)
{
	scoped_heap char *program = installed_path("wick-import", e);
	scoped_heap char *size_max = xasprintf("%" PRIu64, size_max_mib * MiB);
	char reason[sizeof(e->text)];
	int ends[2], status = -1;
	pid_t pid;

	if (!program)
		return -1;
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(e, "start %s", program);

	scoped_fd reader = ends[0];
	scoped_fd writer = ends[1];
	if (spawn((char *[]){ program, (char *)source, size_max, NULL }, input, dir, writer, &pid) <
	    0)
		return fail_errno(e, "start %s", program);
	fd_drop(&writer);

	const ssize_t len = TEMP_FAILURE_RETRY(read(reader, reason, sizeof(reason)));
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (len > 0)
		return fail(e, "%.*s", (int)len, reason);
	if (WIFSIGNALED(status))
		return fail(e, "wick-import was ended by signal %d; check the host's free memory",
			    WTERMSIG(status));
	return status ? fail(e, "wick-import failed without a reason; build it again") : 0;
}

/* Returns a file with its archive. */
static int make_built_in(const char *name, struct err *e)
{
	scoped_heap char *script = installed_path("guest/make-root", e);
	scoped_fd archive = script ? store_temporary_file(e) : -1;
	scoped_fd log = archive < 0 ? -1 : store_temporary_file(e);
	char tail[LOG_TAIL + 1] = "";
	const pid_t pid = log < 0 ? -1 : fork();

	if (pid == 0) {
		if (child_detach((int[]){ -1, archive, log }, STDERR_FILENO + 1) == 0 &&
		    prctl(PR_SET_PDEATHSIG, SIGTERM) == 0)
			execl(script, script, name, NULL);
		dprintf(STDERR_FILENO, "start %s: %s; run 'make guest'", script, strerror(errno));
		_exit(EXIT_FAILURE);
	}
	if (pid < 0)
		return log < 0 ? -1 : fail_errno(e, "start %s", script);
	if (child_wait(pid) == 0 && lseek(archive, 0, SEEK_SET) == 0)
		return fd_take(&archive);

	const off_t end = lseek(log, 0, SEEK_END);
	const ssize_t got = pread(log, tail, LOG_TAIL, end > LOG_TAIL ? end - LOG_TAIL : 0);
	for (ssize_t i = 0; i < got; i++)
		tail[i] = tail[i] != '\n' ? tail[i] : i + 1 < got ? ' ' : '\0';
	return fail(e, "%s", tail);
}

static int import_into(struct staging *staging, const char *source, const char *name,
		       uint64_t size_max_mib, struct err *e)
{
	scoped_heap char *dir_name = base_dir_name(BASE_IMAGE, name, e);

	if (!dir_name)
		return -1;

	const bool is_built_in = strncmp(source, IMAGE_BUILT_IN, strlen(IMAGE_BUILT_IN)) == 0;
	scoped_fd archive = is_built_in ? make_built_in(source + strlen(IMAGE_BUILT_IN), e) : -1;
	if ((is_built_in && archive < 0) || staging_begin(staging, e) < 0 ||
	    run_importer(is_built_in ? "-" : source, archive, size_max_mib, staging->dir, e) < 0 ||
	    base_commit(staging, BASE_IMAGE, name, e) < 0)
		return wrap(e, "import %s", source);
	return 0;
}

int image_import(const char *source, const char *name, uint64_t size_max_mib, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	return import_into(&staging, source, name, size_max_mib, e);
}

/* Returns 1 if the store lacks it. */
static int try_open(struct base *image, const char *name, struct err *e)
{
	return base_open(image, BASE_IMAGE, name, e) == 0 ? 0 : e->errnum == ENOENT ? 1 : -1;
}

int image_obtain(struct base *image, const char *name, struct err *e)
{
	if (!name)
		return base_open_built_in(image, e);
	if (strncmp(name, REGISTRY_PREFIX, strlen(REGISTRY_PREFIX)) == 0)
		name += strlen(REGISTRY_PREFIX);

	int status = try_open(image, name, e);
	if (status <= 0)
		return status;

	const bool is_built_in = strncmp(name, IMAGE_BUILT_IN, strlen(IMAGE_BUILT_IN)) == 0;
	scoped_heap char *source = xasprintf("%s%s", is_built_in ? "" : REGISTRY_PREFIX, name);
	scoped_fd lock = store_lock(source, e);
	status = lock < 0 ? -1 : try_open(image, name, e);
	if (status <= 0)
		return status;

	scoped_staging staging =
		STAGING_INIT; /* whose lock keeps a prune off until the image is open */
	if (import_into(&staging, source, name, IMAGE_SIZE_MAX_MIB, e) < 0)
		return wrap(e, "the store has no image '%s'", name);
	return base_open(image, BASE_IMAGE, name, e);
}
