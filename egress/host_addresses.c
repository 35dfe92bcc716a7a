#include "egress/host_addresses.h"

#include "base/net/netlink.h"

static int netlink_fd = -1;

int host_addresses_open(struct err *e)
{
	netlink_fd = netlink_open();
	return netlink_fd < 0 ? fail_errno(e, "open the routing tables") : 0;
}

bool host_has_address(const struct address *address)
{
	const bool is_v4 = address_is_ipv4(address);
	const uint16_t len = is_v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	struct rtmsg route = { is_v4 ? AF_INET : AF_INET6, .rtm_dst_len = 8 * len };

	if (netlink_ask(netlink_fd, RTM_GETROUTE, 0, &route, sizeof(route),
			NETLINK_ATTRIBUTES({ RTA_DST, len,
					     address->bytes + sizeof(address->bytes) - len })) == 0)
		return route.rtm_type == RTN_LOCAL || route.rtm_type == RTN_ANYCAST;
	/* These errors mean no route, a route that rejects or drops, or no IPv6. */
	return errno != ENETUNREACH && errno != EHOSTUNREACH && errno != EACCES &&
	       errno != EINVAL && errno != EOPNOTSUPP;
}
