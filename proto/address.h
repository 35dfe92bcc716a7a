/* IP addresses, each with one form however it was spelled, and which of them are not public. */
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

/* Takes no octal, hexadecimal or shortened IPv4, and no zone. */
must_check bool address_parse(struct address *address, const char *text);
const char *address_format(const struct address *address, char text[INET6_ADDRSTRLEN]);
bool address_is_ipv4(const struct address *address);
/* The IPv4 address behind a NAT64 one, or else itself. */
struct address address_reached(const struct address *address);

struct address address_of_socket(const struct sockaddr *socket);
socklen_t address_to_socket(const struct address *address, uint16_t port,
			    union socket_address *out);

/* An IPv6 range holds no IPv4 address. */
bool range_contains(const struct range *range, const struct address *address);
/* With the bits past the prefix cleared. */
struct address range_first(const struct range *range);

/* What keeps an address from being public, and how narrow a range must be to name it. */
struct restriction {
	const char *kind; /* NULL: it is public */
	unsigned bits;
};

struct restriction address_restriction(const struct address *address);
bool address_is_loopback(const struct address *address);
