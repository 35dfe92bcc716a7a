/*
 * Redirects every TCP connection that has no other route to a listener of the agent. A routing rule
 * makes the destination local, and a BPF program chooses the socket. Neither has a cost per packet,
 * or depends on a firewall that a command may flush. Other protocols have no route.
 */
#pragma once

#include "base/err.h"

/* The guest's own addresses, which such connections come from. */
#define REDIRECT_IPV4 "198.18.0.1"
#define REDIRECT_IPV6 "fd77:6963:6b00::1"

/* Returns the listener. getsockname() gives an accepted connection's original destination. */
int tcp_redirect(int family, struct err *e);
