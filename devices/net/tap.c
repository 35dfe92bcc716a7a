#include "devices/net/tap.h"

#include <fcntl.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>
#include <linux/virtio_net.h>

#include "base/fd.h"
#include "base/file_ref.h"
#include "base/log.h"

/* IFF_NO_PI is needed too, but TUNGETIFF uses its bit for something else. */
#define MODE (IFF_TAP | IFF_VNET_HDR)

static int explain_attach_failure(const char *name, struct err *e)
{
	(void)fail_errno(e, "attach to TAP device %s", name);
	if (e->errnum == EBUSY)
		return advise(e, "stop the VM that uses it, or give each its own");
	if (e->errnum == EINVAL)
		return advise(e, "name a TAP device with a single queue");
	return advise(e, "create it with 'ip tuntap add %s mode tap user $USER'", name);
}

static int open_by_name(const char *name, struct err *e)
{
	struct ifreq request = { .ifr_flags = MODE | IFF_NO_PI };

	if (!*name || strlen(name) >= sizeof(request.ifr_name))
		return fail(e, "'%s' is not the name of an interface; give 1 to %zu bytes", name,
			    sizeof(request.ifr_name) - 1);
	memcpy(request.ifr_name, name, strlen(name) + 1);

	scoped_fd fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return fail_errno(e, "open /dev/net/tun");
	return ioctl(fd, TUNSETIFF, &request) < 0 ? explain_attach_failure(name, e) : fd_take(&fd);
}

int tap_open(const char *ref, const struct passed_fds *passed, struct err *e)
{
	const bool is_passed = file_ref_is_passed(ref);
	scoped_fd fd = is_passed ? file_ref_duplicate(ref, passed, e) : open_by_name(ref, e);
	const int header_size = sizeof(struct virtio_net_hdr_v1);
	struct ifreq state = { 0 };

	if (fd < 0)
		return -1;
	if (ioctl(fd, TUNGETIFF, &state) < 0 || (state.ifr_flags & MODE) != MODE)
		return fail(e, "use %s: not a TAP device with IFF_VNET_HDR; pass one", ref);
	if (ioctl(fd, TUNSETVNETHDRSZ, &header_size) < 0 || fd_set_nonblocking(fd) < 0)
		return fail_errno(e, "set up TAP device %s", ref);
	/* Some orchestrators count on this, and configure the device afterwards. */
	if (!is_passed && !(state.ifr_flags & IFF_PERSIST))
		log_warn("TAP device %s did not exist and has been made; it is down until you "
			 "bring it up",
			 ref);
	return fd_take(&fd);
}

int tap_set_offloads(int fd, uint64_t features)
{
	unsigned long offloads = 0;

	/* Segmentation rests on the checksum offload, in virtio and in TAP alike. */
	if (features & BIT(VIRTIO_NET_F_GUEST_CSUM))
		offloads = TUN_F_CSUM | (features & BIT(VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
			   (features & BIT(VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0) |
			   (features & BIT(VIRTIO_NET_F_GUEST_UFO) ? TUN_F_UFO : 0);
	return ioctl(fd, TUNSETOFFLOAD, offloads);
}
