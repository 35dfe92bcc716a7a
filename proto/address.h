/* IP addresses in one canonical form, their ranges, and which of them are not public. */
#pragma once

#include <netinet/in.h>

#include "base/util.h"

#define ADDRESS_BITS 128
#define IPV4_BITS 32

/* An IPv4 address is mapped into ::ffff:0:0/96. */
struct address {
	uint8_t bytes[16];
};

struct range {
	struct address base;
	unsigned bits; /* of 128 */
};

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Refuses octal, hexadecimal and shortened IPv4, and IPv6 zones. */
must_check bool address_parse(struct address *address, const char *text);
const char *address_format(const struct address *address, char text[INET6_ADDRSTRLEN]);
bool address_is_ipv4(const struct address *address);
/* Returns the IPv4 address inside a NAT64 address, and any other address unchanged. */
struct address address_reached(const struct address *address);

struct address address_of_socket(const struct sockaddr *socket);
socklen_t address_to_socket(const struct address *address, uint16_t port,
			    union socket_address *out);

/* An IPv6 range holds no IPv4 address. */
bool range_contains(const struct range *range, const struct address *address);
/* Returns the base with the bits past the prefix cleared. */
struct address range_first(const struct range *range);

/* Why an address is not public, and the prefix length that a rule needs to permit it. */
struct restriction {
	const char *kind; /* NULL for a public address */
	unsigned bits;
};

struct restriction address_restriction(const struct address *address);
bool address_is_loopback(const struct address *address);
