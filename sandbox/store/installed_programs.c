#include "sandbox/store/installed_programs.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <unistd.h>

#include "base/net/unix_socket.h"
#include "sandbox/store.h"

char *installed_path(const char *name, struct err *e)
{
	char self[PATH_MAX] = "";

	/* After an upgrade this is "FOLDER/NAME (deleted)", which realpath() would not find. */
	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0) {
		(void)fail_errno(e, "find Wick's files through /proc/self/exe");
		(void)advise(e, "mount /proc");
		return NULL;
	}
	return xasprintf("%s/%s", dirname(self), name);
}

static int open_installed(const char *name, int flags, const char *make_target, struct err *e)
{
	scoped_heap char *path = installed_path(name, e);

	if (!path)
		return -1;

	const int fd = open(path, flags | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "open %s", path);
	return e->errnum == ENOENT ? advise(e, "build it with 'make %s'", make_target) : -1;
}

int installed_open(const char *name, struct err *e)
{
	return open_installed(name, O_RDONLY, "guest", e);
}

int installed_helper(enum helper helper, struct err *e)
{
	static const char *const names[] = { "wick-vmm", "wick-egress" };
	static int fds[HELPER_COUNT] = { -1, -1 };

	if (fds[helper] < 0)
		fds[helper] = open_installed(names[helper], O_PATH, "all", e);
	return fds[helper];
}

/* Works from copies with higher numbers, so that giving one its number cannot close another. */
static int arrange_fds(posix_spawn_file_actions_t *actions, const int *fds, int count,
		       struct passed_fds *copies)
{
	for (int i = 0; i < count; i++) {
		if (fds[i] < 0) {
			posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
			continue;
		}

		const int copy = fcntl(fds[i], F_DUPFD_CLOEXEC, count);
		if (copy < 0)
			return -1;
		copies->fds[copies->count++] = copy;
		posix_spawn_file_actions_adddup2(actions, copy, i);
	}
	return 0;
}

pid_t installed_spawn(char *const *argv, const int *fds, int count, enum spawn_mode mode,
		      struct err *e)
{
	const bool detaches = mode == SPAWN_DETACHED;
	scoped_heap char *program = installed_path(argv[0], e);
	scoped_heap char *home = store_path("."), *real_home = realpath(home, NULL);
	scoped_heap char *variable = xasprintf("WICK_HOME=%s", real_home ?: "");
	scoped(passed_fds_close) struct passed_fds copies = { 0 };
	scoped(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	scoped(posix_spawnattr_destroy) posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	if (!program)
		return -1;
	if (arrange_fds(&actions, fds, count, &copies) < 0)
		return fail_errno(e, "start %s", program);
	if (mode != SPAWN_INHERITS_FDS)
		posix_spawn_file_actions_addclosefrom_np(&actions, count);
	if (detaches)
		posix_spawn_file_actions_addchdir_np(&actions, "/");
	sigemptyset(&none);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes,
				 POSIX_SPAWN_SETSIGMASK | (detaches ? POSIX_SPAWN_SETSID : 0));
	errno = posix_spawn(&pid, program, &actions, &attributes, argv,
			    detaches ? (char *[]){ variable, NULL } : environ);
	if (!errno)
		return pid;
	(void)fail_errno(e, "start %s", program);
	return e->errnum == ENOENT ? advise(e, "run 'make all'") : -1;
}
