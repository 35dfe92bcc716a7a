#include "proto/address.h"

#include <arpa/inet.h>
#include <string.h>

#define IPV4_AT 12
#define V4(n, ...) V6(ADDRESS_BITS - IPV4_BITS + (n), [10] = 0xff, 0xff, __VA_ARGS__)
#define V6(n, ...) { .base.bytes = { __VA_ARGS__ }, .bits = (n) }

static const struct range all_ipv4 = V4(0, 0), nat64 = V6(96, 0, 0x64, 0xff, 0x9b);

static const char loopback[] = "a loopback address";

/* From IANA's registries of special-purpose addresses. The first match counts. */
static const struct {
	struct range range;
	const char *kind;
} blocks[] = {
	{ V4(8, 0), loopback }, /* as Linux treats it */
	{ V4(8, 10), "a private address" },
	{ V4(10, 100, 64), "a private address" },
	{ V4(8, 127), loopback },
	{ V4(32, 168, 63, 129, 16), "a cloud's address for its own machines" },
	{ V4(16, 169, 254), "a link-local address" },
	{ V4(12, 172, 16), "a private address" },
	{ V4(24, 192, 0, 0), "a reserved address" },
	{ V4(24, 192, 0, 2), "a reserved address" },
	{ V4(24, 192, 88, 99), "a reserved address" },
	{ V4(16, 192, 168), "a private address" },
	{ V4(15, 198, 18), "a reserved address" },
	{ V4(24, 198, 51, 100), "a reserved address" },
	{ V4(24, 203, 0, 113), "a reserved address" },
	{ V4(3, 224), "a reserved address" },

	{ V6(127, 0), loopback },
	{ V6(7, 0xfc), "a private address" },
	{ V6(10, 0xfe, 0x80), "a link-local address" },
	{ V6(23, 0x20, 0x01), "a reserved address" }, /* with Teredo */
	{ V6(32, 0x20, 0x01, 0x0d, 0xb8), "a reserved address" },
	{ V6(16, 0x20, 0x02), "a reserved address" }, /* 6to4 */
	{ V6(20, 0x3f, 0xff), "a reserved address" },
	/* All outside 2000::/3, and so the other ways to embed an IPv4 address. */
	{ V6(3, 0), "a reserved address" },
	{ V6(2, 0x40), "a reserved address" },
	{ V6(1, 0x80), "a reserved address" },
};

bool address_parse(struct address *address, const char *text)
{
	*address = all_ipv4.base;
	return inet_pton(AF_INET, text, address->bytes + IPV4_AT) == 1 ||
	       inet_pton(AF_INET6, text, address->bytes) == 1;
}

bool address_is_ipv4(const struct address *address)
{
	return memcmp(address->bytes, all_ipv4.base.bytes, IPV4_AT) == 0;
}

const char *address_format(const struct address *address, char text[INET6_ADDRSTRLEN])
{
	if (address_is_ipv4(address))
		return inet_ntop(AF_INET, address->bytes + IPV4_AT, text, INET6_ADDRSTRLEN);
	return inet_ntop(AF_INET6, address->bytes, text, INET6_ADDRSTRLEN);
}

struct address address_reached(const struct address *address)
{
	struct address reached = *address;

	if (range_contains(&nat64, address))
		memcpy(reached.bytes, all_ipv4.base.bytes, IPV4_AT);
	return reached;
}

struct address address_of_socket(const struct sockaddr *socket)
{
	const union socket_address *both = (const void *)socket;
	struct address address = all_ipv4.base;

	if (socket->sa_family == AF_INET)
		memcpy(address.bytes + IPV4_AT, &both->v4.sin_addr, sizeof(both->v4.sin_addr));
	else
		memcpy(address.bytes, &both->v6.sin6_addr, sizeof(address.bytes));
	return address;
}

socklen_t address_to_socket(const struct address *address, uint16_t port, union socket_address *out)
{
	if (address_is_ipv4(address)) {
		out->v4 = (struct sockaddr_in){ AF_INET, htons(port) };
		memcpy(&out->v4.sin_addr, address->bytes + IPV4_AT, sizeof(out->v4.sin_addr));
		return sizeof(out->v4);
	}
	out->v6 = (struct sockaddr_in6){ AF_INET6, htons(port) };
	memcpy(&out->v6.sin6_addr, address->bytes, sizeof(address->bytes));
	return sizeof(out->v6);
}

struct address range_first(const struct range *range)
{
	struct address first = { 0 };
	const unsigned whole = range->bits / 8;

	memcpy(first.bytes, range->base.bytes, whole);
	if (range->bits % 8)
		first.bytes[whole] = range->base.bytes[whole] & (0xff00 >> range->bits % 8);
	return first;
}

bool range_contains(const struct range *range, const struct address *address)
{
	const struct address first =
		range_first(&(struct range){ .base = *address, .bits = range->bits });

	return address_is_ipv4(address) == address_is_ipv4(&range->base) &&
	       memcmp(&first, &range->base, sizeof(first)) == 0;
}

struct restriction address_restriction(const struct address *address)
{
	const struct address reached = address_reached(address);

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		if (range_contains(&blocks[i].range, &reached))
			return (struct restriction){ .kind = blocks[i].kind,
						     .bits = blocks[i].range.bits };
	}
	return (struct restriction){ 0 };
}

bool address_is_loopback(const struct address *address)
{
	return address_restriction(address).kind == loopback;
}
