#include "base/helper.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "base/child.h"

int helper_detach(int program, const int *fds, size_t count)
{
	scoped_heap int *all = xzalloc((count + 1) * sizeof(*all));

	memcpy(all, fds, count * sizeof(*all));
	all[count] = program;
	if (child_detach(all, count + 1) < 0 || fcntl((int)count, F_SETFD, FD_CLOEXEC) < 0)
		return -1;
	return (int)count;
}

void helper_ignore_termination(void)
{
	(void)signal(SIGTERM, SIG_IGN);
	(void)signal(SIGINT, SIG_IGN);
	(void)signal(SIGHUP, SIG_IGN);
}
