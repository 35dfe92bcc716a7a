/* Looks names up as the image's programs would. getaddrinfo() would need the image's libc. */
#pragma once

#include "proto/address.h"

#define HOST_ADDRESSES_MAX 8

struct host_addresses {
	struct address list[HOST_ADDRESSES_MAX];
	size_t count;
};

/* Tries @host as an address, in /etc/hosts, and then in DNS. */
struct host_addresses resolve_host(const char *host);
