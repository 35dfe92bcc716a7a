#include "egress/host_addresses.h"

#include "base/netlink.h"

static int routes = -1;

int own_addresses_open(struct err *e)
{
	routes = netlink_open();
	return routes < 0 ? fail_errno(e, "open the routing tables") : 0;
}

bool address_is_own(const struct address *address)
{
	const bool is_v4 = address_is_ipv4(address);
	const uint16_t len = is_v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
	struct rtmsg route = { is_v4 ? AF_INET : AF_INET6, .rtm_dst_len = 8 * len };

	if (netlink_ask(routes, RTM_GETROUTE, 0, &route, sizeof(route),
			NETLINK_ATTRIBUTES({ RTA_DST, len,
					     address->bytes + sizeof(address->bytes) - len })) == 0)
		return route.rtm_type == RTN_LOCAL || route.rtm_type == RTN_ANYCAST;
	/* No route, one that refuses or drops, or no IPv6. */
	return errno != ENETUNREACH && errno != EHOSTUNREACH && errno != EACCES &&
	       errno != EINVAL && errno != EOPNOTSUPP;
}
