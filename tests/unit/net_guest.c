#include "tests/unit/net_guest.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/if_tun.h>

struct card card;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_ioctl(int fd, unsigned long request, void *argument);
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	if (request == TUNGETIFF)
		((struct ifreq *)argument)->ifr_flags = IFF_TAP | IFF_VNET_HDR;
	else if (request == TUNSETOFFLOAD)
		card.offloads = (uintptr_t)argument;
	else if (request != TUNSETVNETHDRSZ)
		return __real_ioctl(fd, request, argument);
	return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void card_plug(const struct net_config *config)
{
	struct net_config named = *config;
	int pair[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
	named.iface_id = "n";
	named.host_dev_name = "fd:0";
	card.wire = pair[1];
	card.offloads = ~0UL;
	driver_plug(&card.driver,
		    net_create(&named, &(struct passed_fds){ .fds = { pair[0] }, .count = 1 }, NULL,
			       &last_error));
	close(pair[0]);
}

void card_unplug(void)
{
	driver_unplug(&card.driver);
	fd_drop(&card.wire);
}

void card_post_buffer(uint32_t len)
{
	const struct part part = { .bytes = board_alloc(len), .len = len, .is_writable = true };

	card.buffers[driver_submit(&card.driver, RX, &part, 1)] = part.bytes;
}

uint8_t *card_take_buffer(size_t *len)
{
	struct vring_used_elem used;

	board_settle();
	if (!queue_take(&card.driver.queues[RX], &used))
		return NULL;
	*len = used.len;
	return card.buffers[used.id];
}

void card_send(const void *frame, size_t len, size_t cut)
{
	uint8_t *bytes = board_alloc(NET_HEADER + len);
	const struct part parts[] = { { bytes, cut }, { bytes + cut, NET_HEADER + len - cut } };
	struct vring_used_elem used;

	memcpy(bytes + NET_HEADER, frame, len);
	driver_submit(&card.driver, TX, parts, ARRAY_SIZE(parts));
	board_settle();
	ck_assert(queue_take(&card.driver.queues[TX], &used));
}
