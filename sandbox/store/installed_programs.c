#include "sandbox/store/installed_programs.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <unistd.h>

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

int installed_open(const char *name, struct err *e)
{
	scoped_heap char *path = installed_path(name, e);

	if (!path)
		return -1;

	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	(void)fail_errno(e, "open %s", path);
	return e->errnum == ENOENT ? advise(e, "build it with 'make guest'") : -1;
}

int installed_helper(enum helper helper, struct err *e)
{
	static const char *const names[] = { "wick-vmm", "wick-egress" };
	static int fds[HELPER_COUNT] = { -1, -1 };

	if (fds[helper] >= 0)
		return fds[helper];

	scoped_heap char *path = installed_path(names[helper], e);
	if (!path)
		return -1;
	fds[helper] = open(path, O_PATH | O_CLOEXEC);
	if (fds[helper] >= 0)
		return fds[helper];
	(void)fail_errno(e, "open %s", path);
	return e->errnum == ENOENT ? advise(e, "build it with 'make all'") : -1;
}

/* Copies them beyond the highest first, so that giving one its number cannot close another. */
static void arrange_fds(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
	int spare = count;

	for (int i = 0; i < count; i++)
		spare = fds[i] < spare ? spare : fds[i] + 1;
	for (int i = 0; i < count; i++) {
		if (fds[i] >= 0)
			posix_spawn_file_actions_adddup2(actions, fds[i], spare + i);
	}
	for (int i = 0; i < count; i++) {
		if (fds[i] >= 0)
			posix_spawn_file_actions_adddup2(actions, spare + i, i);
		else
			posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
	}
	posix_spawn_file_actions_addclosefrom_np(actions, count);
}

pid_t installed_spawn(char *const *argv, const int *fds, int count, bool is_detached, struct err *e)
{
	scoped_heap char *program = installed_path(argv[0], e);
	scoped_heap char *home = store_path("."), *real_home = realpath(home, NULL);
	scoped_heap char *variable = xasprintf("WICK_HOME=%s", real_home ?: "");
	char *const *env = is_detached ? (char *[]){ variable, NULL } : environ;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	if (!program)
		return -1;
	posix_spawn_file_actions_init(&actions);
	arrange_fds(&actions, fds, count);
	if (is_detached)
		posix_spawn_file_actions_addchdir_np(&actions, "/");
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes,
				 POSIX_SPAWN_SETSIGMASK | (is_detached ? POSIX_SPAWN_SETSID : 0));

	const int error = posix_spawn(&pid, program, &actions, &attributes, argv, env);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (!error)
		return pid;
	errno = error;
	(void)fail_errno(e, "start %s", program);
	return error == ENOENT ? advise(e, "run 'make all'") : -1;
}
