/* The metadata service as a host on one card's link: ARP, IPv4, and a table of TCP connections. */
#pragma once

#include "base/iov.h"
#include "base/loop.h"
#include "devices/net/mmds.h"

#define MMDS_HEAD_SIZE 42 /* enough of any frame to tell whom it is for */
#define MMDS_FRAME_MAX 1514

struct mmds_port;

/* @address is in network order. @wake_fd, an eventfd, is signalled when a time-out has work. */
struct mmds_port *mmds_port_create(const struct mmds *mmds, uint32_t address, struct loop *loop,
				   int wake_fd, struct err *e);
void mmds_port_destroy(struct mmds_port *port);
void mmds_port_reset(struct mmds_port *port);

/*
 * Takes a frame that is for the service, and returns false for any other. @head is a copy of its
 * first bytes, padded with zeros, and @rest is what follows.
 */
bool mmds_port_from_guest(struct mmds_port *port, const uint8_t head[MMDS_HEAD_SIZE],
			  struct iov_cursor *rest);

/* Returns the length of the next frame for the guest, or 0. */
size_t mmds_port_to_guest(struct mmds_port *port, uint8_t frame[MMDS_FRAME_MAX]);
