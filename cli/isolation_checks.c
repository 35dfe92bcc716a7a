#include "cli/isolation_checks.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/text.h"
#include "jailer/host_features.h"

#define LANDLOCK_ABI_WITH_SCOPES 6

/* In a child, and in the jailer's two steps: some hosts allow the first and not the second. */
static int try_namespaces(bool rootless)
{
	const pid_t child = fork();
	int status;

	if (child == 0) {
		bool made = (!rootless || unshare(CLONE_NEWUSER) == 0) &&
			    unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWPID) == 0;

		_exit(made ? 0 : errno);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return -1;
	errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
	return errno ? -1 : 0;
}

static int check_namespaces(struct err *e)
{
	const bool rootless = geteuid() != 0;

	if (try_namespaces(rootless) == 0)
		return 0;
	(void)fail_errno(e, "create %s", rootless ? "a user namespace" : "namespaces");
	if (e->errnum == ENOSPC)
		return advise(e, "raise the limits in /proc/sys/user");
	if (!rootless)
		return advise(e, "give this container CAP_SYS_ADMIN");
	return advise(e, "run wick-jailer as root, or set the sysctl "
			 "kernel.unprivileged_userns_clone to 1, or on Ubuntu load Wick's "
			 "AppArmor profile");
}

static int check_own_ids(struct err *e)
{
	if (geteuid() == 0)
		return 0;
	return fail(e, "a --rootless monitor keeps your uid and groups; run wick-jailer as root");
}

static bool has_controller(const char *top, const char *name)
{
	if (top && host_cgroup2_offers(top, name))
		return true;

	scoped_heap char *v1 = host_cgroup1_mount(strcmp(name, "io") == 0 ? "blkio" : name);
	return v1 && geteuid() == 0;
}

static int check_cgroups(struct err *e)
{
	static const char *const controllers[] = { "cpu", "memory", "pids", "io" };
	scoped_heap char *top = host_delegated_cgroup2(e);
	scoped_buffer missing = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(controllers); i++) {
		if (!has_controller(top, controllers[i]))
			buffer_printf(&missing, " %s", controllers[i]);
	}
	if (!missing.len)
		return 0;
	if (geteuid() == 0)
		return fail(
			e,
			"no controller for%.*s; enable each in the kernel, or for this container",
			(int)missing.len, missing.bytes);
	if (!top)
		return -1;
	return fail(e, "%s has no controller for%.*s; add each to Delegate= in user@.service", top,
		    (int)missing.len, missing.bytes);
}

static int check_landlock(struct err *e)
{
	const int abi = host_landlock_abi();

	if (abi == 0)
		return fail(e,
			    "the kernel has none; use Linux 5.13 or later, with 'landlock' in its "
			    "lsm= parameter");
	if (abi < LANDLOCK_ABI_WITH_SCOPES)
		return fail(e,
			    "version %d confines files, but not signals or abstract sockets; use "
			    "Linux 6.12 or later",
			    abi);
	return 0;
}

static const struct {
	const char *name;
	int (*check)(struct err *e);
	const char *when_there;
} walls[] = {
	{ "namespaces", check_namespaces, "a monitor sees only its own folder" },
	{ "own ids", check_own_ids, "each monitor can have a uid and gid of its own" },
	{ "cgroups", check_cgroups, "CPU, memory, processes and I/O can be limited" },
	{ "Landlock", check_landlock, "files, TCP, signals and abstract sockets are confined" },
};

void isolation_checks_print(void)
{
	printf("\nThe walls of a jail that this user starts with wick-jailer:\n");
	for (size_t i = 0; i < ARRAY_SIZE(walls); i++) {
		struct err e;
		bool is_there = walls[i].check(&e) == 0;

		if (!is_there)
			text_sanitize(e.text, strlen(e.text));
		printf("%-4s  %-10s  %s\n", is_there ? "yes" : "no", walls[i].name,
		       is_there ? walls[i].when_there : e.text);
	}
}
