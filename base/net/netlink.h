/* Requests to the kernel's routing tables, one at a time. */
#pragma once

#include <linux/rtnetlink.h>

#include "base/util.h"

struct netlink_attribute {
	uint16_t type, len;
	const void *value;
};

#define NETLINK_ATTRIBUTES(...) ((const struct netlink_attribute[]){ __VA_ARGS__, { 0 } })
#define NETLINK_U32(type, number)                   \
	{                                           \
		type, sizeof(uint32_t), &(uint32_t) \
		{                                   \
			number                      \
		}                                   \
	}

int netlink_open(void);

/*
 * Sends @fixed and the attributes. A change is made with NLM_F_ACK; the fixed part of any other
 * answer replaces @fixed. Sets errno on failure.
 */
must_check int netlink_ask(int fd, uint16_t type, uint16_t flags, void *fixed, size_t len,
			   const struct netlink_attribute *attributes);
