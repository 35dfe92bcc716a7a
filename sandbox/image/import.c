/* Brings images into the store, through wick-import. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/child.h"
#include "base/fd.h"
#include "proto/importer.h"
#include "sandbox/image/base.h"
#include "sandbox/store/installed_programs.h"

#define REGISTRY_PREFIX "docker://"
#define LOG_TAIL 500

static bool begins_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static int run_importer(const char *source, int input, uint64_t size_max_mib, int dir,
			struct err *e)
{
	scoped_heap char *size_max = xasprintf("%" PRIu64, size_max_mib * MiB);
	char *const argv[] = { "wick-import", (char *)source, size_max, NULL };
	char reason[sizeof(e->text)];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(e, "start wick-import");

	scoped_fd reader = ends[0];
	const int fds[] = { input, STDOUT_FILENO,
			    STDERR_FILENO, [IMPORTER_DIR_FD] = dir, [IMPORTER_ERROR_FD] = ends[1] };
	const bool is_path = !begins_with(source, REGISTRY_PREFIX) && strcmp(source, "-") != 0;
	const pid_t pid = installed_spawn(argv, fds, ARRAY_SIZE(fds),
					  is_path ? SPAWN_INHERITS_FDS : SPAWN_CLOSES_FDS, e);
	close(ends[1]);
	if (pid < 0)
		return -1;

	const ssize_t len = TEMP_FAILURE_RETRY(read(reader, reason, sizeof(reason)));
	const int status = child_wait(pid);
	if (len > 0)
		return fail(e, "%.*s", (int)len, reason);
	if (WIFSIGNALED(status))
		return fail(e, "wick-import was ended by signal %d; check the host's free memory",
			    WTERMSIG(status));
	return status ? fail(e, "wick-import failed without a reason; build it again") : 0;
}

static int fail_with_tail_of(int log, struct err *e)
{
	char tail[LOG_TAIL + 1] = "";
	const off_t end = lseek(log, 0, SEEK_END);
	const ssize_t got = pread(log, tail, LOG_TAIL, end > LOG_TAIL ? end - LOG_TAIL : 0);

	for (char *at = tail; (at = strchr(at, '\n'));)
		*at = at + 1 < tail + got ? ' ' : '\0';
	return fail(e, "%s", tail);
}

/* Returns a root's archive. The script must end with us, which posix_spawn() cannot arrange. */
static int make_built_in(const char *name, struct err *e)
{
	scoped_heap char *script = installed_path("guest/make-root", e);
	scoped_fd archive = store_temporary_file(e);
	scoped_fd log = store_temporary_file(e);

	if (!script || archive < 0 || log < 0)
		return -1;

	const pid_t pid = fork();
	if (pid < 0)
		return fail_errno(e, "start %s", script);
	if (pid == 0) {
		if (child_detach((int[]){ -1, archive, log }, STDERR_FILENO + 1) == 0 &&
		    prctl(PR_SET_PDEATHSIG, SIGTERM) == 0)
			execl(script, script, name, NULL);
		dprintf(STDERR_FILENO, "start %s: %m; run 'make guest'", script);
		_exit(EXIT_FAILURE);
	}
	if (child_wait(pid) != 0 || lseek(archive, 0, SEEK_SET) != 0)
		return fail_with_tail_of(log, e);
	return fd_take(&archive);
}

static int import_into(struct staging *staging, const char *source, const char *name,
		       uint64_t size_max_mib, struct err *e)
{
	scoped_heap char *dir_name = base_dir_name(BASE_IMAGE, name, e);
	const bool is_built_in = begins_with(source, IMAGE_BUILT_IN);
	scoped_fd archive = -1;

	if (!dir_name)
		return -1;
	if (is_built_in)
		archive = make_built_in(source + strlen(IMAGE_BUILT_IN), e);
	if ((is_built_in && archive < 0) || staging_begin(staging, e) < 0 ||
	    run_importer(is_built_in ? "-" : source, is_built_in ? archive : STDIN_FILENO,
			 size_max_mib, staging->dir, e) < 0 ||
	    base_commit(staging, BASE_IMAGE, name, e) < 0)
		return wrap(e, "import %s", source);
	return 0;
}

int image_import(const char *source, const char *name, uint64_t size_max_mib, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	return import_into(&staging, source, name, size_max_mib, e);
}

int base_open_or_pull(struct base *image, const char *name, struct err *e)
{
	if (!name)
		return base_open_built_in(image, e);
	if (begins_with(name, REGISTRY_PREFIX))
		name += strlen(REGISTRY_PREFIX);
	if (base_open(image, BASE_IMAGE, name, e) == 0)
		return 0;
	if (e->code != ERR_NOT_FOUND)
		return -1;

	/* Of the callers that find it missing, the first pulls it and the others wait. */
	const bool is_built_in = begins_with(name, IMAGE_BUILT_IN);
	scoped_heap char *source = xasprintf("%s%s", is_built_in ? "" : REGISTRY_PREFIX, name);
	scoped_fd lock = store_lock(source, e);
	scoped_staging staging = STAGING_INIT; /* which keeps a prune off until the image is open */
	if (lock < 0)
		return -1;
	if (base_check_exists(BASE_IMAGE, name, e) < 0 &&
	    import_into(&staging, source, name, IMAGE_SIZE_MAX_MIB, e) < 0)
		return wrap(e, "the store has no image '%s'", name);
	return base_open(image, BASE_IMAGE, name, e);
}

int image_pull(const char *name, struct err *e)
{
	scoped_base image = BASE_INIT;

	return base_open_or_pull(&image, name, e);
}
