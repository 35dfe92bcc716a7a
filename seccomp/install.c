#include "seccomp/install.h"

#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int seccomp_install(const struct seccomp_filter *filter, struct err *e)
{
	struct sock_filter steps[SECCOMP_STEPS_MAX]; /* not the heap, which some filters forbid */
	const struct sock_fprog program = { filter->program.len, steps };

	for (size_t i = 0; i < program.len; i++) {
		steps[i] = filter->program.filter[i];
		if (steps[i].k == SECCOMP_OWN_PID)
			steps[i].k = getpid();
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) == 0 &&
	    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) == 0)
		return 0;
	(void)fail_errno(e, "install the %s thread's seccomp filter", filter->name);
	return advise(e, "use a kernel with CONFIG_SECCOMP_FILTER");
}

const char *seccomp_syscall_name(int number)
{
	const char *name = seccomp_syscall_names;

	for (; number > 0 && *name; number--)
		name += strlen(name) + 1;
	return number == 0 && *name ? name : "?";
}
