#include "base/capabilities.h"

#include <sys/syscall.h>
#include <unistd.h>

bool has_capabilities(uint64_t wanted)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (syscall(SYS_capget, &header, sets) < 0)
		return false;
	return ((sets[0].effective | (uint64_t)sets[1].effective << 32) & wanted) == wanted;
}
