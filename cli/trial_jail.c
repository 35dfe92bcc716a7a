#include "cli/trial_jail.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/capabilities.h"
#include "base/child.h"
#include "base/fd.h"
#include "cli/system_file.h"
#include "jailer/host_features.h"
#include "jailer/minimal_jail.h"
#include "sandbox/store.h"

#define SECCOMP_REMEDY                                                                          \
	"a seccomp filter refuses a system call of the jail, so start this container with the " \
	"seccomp profile that comes with Wick (docs/containers.md)"

static bool sysctl_is(const char *name, const char *value)
{
	scoped_heap char *path = xasprintf("/proc/sys/%s", name);
	scoped_heap char *line = system_file_line(path);

	return strcmp(line, value) == 0;
}

/* Returns NULL unless the cause is a setting of the host's, which no container profile lifts. */
static const char *blame_sysctls(int errnum, const char *apparmor_label)
{
	if (errnum == ENOSPC && sysctl_is("user/max_user_namespaces", "0"))
		return "user namespaces are turned off, so raise the sysctl "
		       "user.max_user_namespaces";
	if (errnum == ENOSPC)
		return "there are too many namespaces, so raise the limits in /proc/sys/user";
	if (has_capabilities(BIT(CAP_SYS_ADMIN)))
		return NULL;
	if (errnum == EPERM && sysctl_is("kernel/unprivileged_userns_clone", "0"))
		return "user namespaces are turned off, so set the sysctl "
		       "kernel.unprivileged_userns_clone to 1";
	if (strcmp(apparmor_label, "unconfined") == 0 &&
	    sysctl_is("kernel/apparmor_restrict_unprivileged_userns", "1"))
		return "AppArmor restricts user namespaces, so load the profile 'wick' for the "
		       "folder that Wick runs from (docs/install.md)";
	return NULL;
}

/* Since Linux 5.12, a user namespace that maps the uid 0 takes CAP_SETFCAP. */
static bool is_about_mapping_root(const struct err *e)
{
	return geteuid() == 0 && strstr(e->text, "uid_map") && !has_capabilities(BIT(CAP_SETFCAP));
}

/* Returns an allocated remedy, or NULL if the error has a better one. */
static char *find_remedy(const struct err *e)
{
	scoped_heap char *label = system_file_line("/proc/self/attr/apparmor/current");
	const char *mode = strstr(label, " (enforce)");
	const bool is_filtered = prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER;

	if (!host_has_refused(e) && e->errnum != ENOSPC)
		return NULL;
	if (is_about_mapping_root(e))
		return xstrdup("root lacks the capability CAP_SETFCAP, so add it to this "
			       "container, or run as another user");

	const char *of_host = blame_sysctls(e->errnum, label);
	if (of_host)
		return xstrdup(of_host);
	/* AppArmor refuses a mount with EACCES, which the engines' filters never give. */
	if (mode && (e->errnum == EACCES || !is_filtered))
		return xasprintf(
			"the AppArmor profile '%.*s' forbids that, so start this container "
			"with the profile 'wick-container' (docs/containers.md)",
			(int)(mode - label), label);
	if (is_filtered && e->errnum != EACCES)
		return xstrdup(SECCOMP_REMEDY);
	if (!strstr(e->text, "wick doctor"))
		return NULL;
	return xstrdup("leave any chroot, and look for a security module's denial in the kernel's "
		       "log");
}

static int explain(struct err *e)
{
	scoped_heap char *remedy = find_remedy(e);
	char *old_remedy = strrchr(e->text, ';');

	if (!remedy)
		return -1;
	if (old_remedy)
		*old_remedy = '\0';
	e->errnum = 0; /* or advise() would take away another clause */
	return advise(e, "%s", remedy);
}

/* @e is in memory that the jail shares, and is empty. */
static int start_and_wait(int program, struct err *e)
{
	char *const argv[] = { "wick-vmm", "--version", NULL };
	const int fds[] = { -1, -1, -1 };
	const pid_t pid = minimal_jail_start(program, argv, fds, ARRAY_SIZE(fds), -1, e);

	if (pid < 0)
		return explain(e);

	const int status = child_wait(pid);
	if (status == 0)
		return 0;
	if (*e->text)
		return explain(e);
	if (WIFEXITED(status))
		return fail(e, "run wick-vmm in a jail: it exited with %d; install Wick again",
			    WEXITSTATUS(status));
	return fail(e, "run wick-vmm in a jail: %s; %s", strsignal(WTERMSIG(status)),
		    WTERMSIG(status) == SIGSYS ? SECCOMP_REMEDY : "see the kernel's log");
}

int trial_jail_run(struct err *e)
{
	scoped_heap char *path = installed_path("wick-vmm", e);

	if (!path)
		return -1;

	scoped_fd program = open(path, O_PATH | O_CLOEXEC);
	if (program < 0)
		return fail_errno(e, "open %s", path);

	struct err *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return fail_errno(e, "share memory with a jail");

	const int result = start_and_wait(program, shared);
	*e = *shared;
	munmap(shared, sizeof(*shared));
	return result;
}
