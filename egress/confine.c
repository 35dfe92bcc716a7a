#include "egress/confine.h"

#include <cap-ng.h>
#include <grp.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "seccomp/install.h"

#define FIRST_ID 0x78000000 /* above those of the monitors */

int confine_privileges(struct err *e)
{
	const uid_t id = FIRST_ID + (uid_t)getpid();

	/* Root in a container's user namespace has no such id, and only loses its capabilities. */
	if (geteuid() == 0 && setresgid(id, id, id) == 0) {
		if (setgroups(0, NULL) < 0 || setresuid(id, id, id) < 0)
			return fail_errno(e, "change to uid %u", id);
	} else if (geteuid() == 0 && errno != EINVAL && errno != EPERM) {
		return fail_errno(e, "change to gid %u", id);
	}
	capng_clear(CAPNG_SELECT_CAPS);
	if (capng_apply(CAPNG_SELECT_CAPS) < 0)
		return fail_errno(e, "drop the capabilities");
	/* Neither a core dump nor a debugger gets the secrets. */
	return prctl(PR_SET_DUMPABLE, 0) < 0 ? fail_errno(e, "forbid core dumps") : 0;
}

int confine_calls(struct err *e)
{
	return seccomp_install(&seccomp_egress, e);
}
