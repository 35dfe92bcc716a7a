/* The host's end of a network card. Each frame on it is preceded by a virtio-net header. */
#pragma once

#include "base/net/unix_socket.h"

/* @ref is the interface's name, or a passed descriptor that is attached to it. */
int tap_open(const char *ref, const struct passed_fds *passed, struct err *e);

/* Lets the host hand over only such frames as a driver with these features can take. */
int tap_set_offloads(int fd, uint64_t features);
