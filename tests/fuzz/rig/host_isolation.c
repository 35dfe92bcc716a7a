/* Keeps the product from the host: any way out that an input might find is a finding. */
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/if_tun.h>

#include "tests/fuzz/rig/faults.h"
#include "tests/fuzz/rig/fuzz.h"
#include "tests/fuzz/rig/wrap.h"
#include "vmm/machine.h"

WRAP(int, open, const char *path, int flags, mode_t mode)
{
	report_finding(__FILE__, __LINE__, "every file is a passed descriptor");
}

static void require_in_scratch(const struct sockaddr_un *address)
{
	const size_t len = strlen(scratch_dir());

	require(address->sun_family == AF_UNIX);
	require(strncmp(address->sun_path, scratch_dir(), len) == 0);
	require(strrchr(address->sun_path, '/') == address->sun_path + len);
}

WRAP(int, bind, int fd, const struct sockaddr_un *address, socklen_t len)
{
	require_in_scratch(address);
	return REAL(bind)(fd, address, len);
}

WRAP(int, connect, int fd, const struct sockaddr_un *address, socklen_t len)
{
	require_in_scratch(address);
	shrink_send_buffer(fd);
	return REAL(connect)(fd, address, len);
}

/* A socket pair passes for a TAP device, and no ioctl reaches the kernel. */
WRAP(int, ioctl, int fd, unsigned long request, struct ifreq *argument)
{
	require(request == TUNGETIFF || request == TUNSETOFFLOAD || request == TUNSETVNETHDRSZ);
	if (request == TUNGETIFF)
		argument->ifr_flags = IFF_TAP | IFF_VNET_HDR;
	return 0;
}

/* With this, the linker drops the code that opens /dev/kvm. */
WRAP(struct machine *, machine_create, struct machine_host *host, const struct vm_config *config,
     struct err *e)
{
	static struct machine never_run;

	return &never_run;
}
