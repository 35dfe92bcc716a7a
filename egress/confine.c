#include "egress/confine.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "seccomp/install.h"

#define FIRST_ID 0x78000000 /* above those of the monitors */

int confine_privileges(struct err *e)
{
	const uid_t id = FIRST_ID + (uid_t)getpid();
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	/* Root in a container's user namespace has no such id, and only loses its capabilities. */
	if (geteuid() == 0 && setresgid(id, id, id) == 0) {
		if (setgroups(0, NULL) < 0 || setresuid(id, id, id) < 0)
			return fail_errno(e, "change to uid %u", id);
	} else if (geteuid() == 0 && errno != EINVAL && errno != EPERM) {
		return fail_errno(e, "change to gid %u", id);
	}
	if (syscall(SYS_capset, &header, none) < 0)
		return fail_errno(e, "drop the capabilities");
	/* Neither a core dump nor a debugger gets the secrets. */
	return prctl(PR_SET_DUMPABLE, 0) < 0 ? fail_errno(e, "forbid core dumps") : 0;
}

int confine_calls(struct err *e)
{
	return seccomp_install(&seccomp_egress, e);
}
