/* The metadata service as a host on one card's link: ARP, IPv4, and a table of TCP connections. */
#pragma once

#include "base/iov.h"
#include "base/loop.h"
#include "devices/net/mmds.h"

#define MMDS_HEAD_SIZE 42 /* enough of any frame to tell whom it is for */
#define MMDS_FRAME_MAX 1514

struct mmds_netstack;

/* @address is in network order. @wake_fd, an eventfd, is signalled when a time-out has work. */
struct mmds_netstack *mmds_netstack_create(const struct mmds *mmds, uint32_t address,
					   struct loop *loop, int wake_fd, struct err *e);
void mmds_netstack_destroy(struct mmds_netstack *stack);
void mmds_netstack_reset(struct mmds_netstack *stack);

/*
 * Takes a frame that is for the service, and returns false for any other. @head is a copy of its
 * first bytes, padded with zeros, and @rest is what follows.
 */
bool mmds_netstack_from_guest(struct mmds_netstack *stack, const uint8_t head[MMDS_HEAD_SIZE],
			      struct iov_cursor *rest);

/* Returns the length of the next frame for the guest, or 0. */
size_t mmds_netstack_to_guest(struct mmds_netstack *stack, uint8_t frame[MMDS_FRAME_MAX]);
