/* Lets another process serve a restored guest's RAM through userfaultfd. */
#pragma once

#include "base/net/unix_socket.h"
#include "vmm/machine.h"

/*
 * Registers RAM, which nothing may have touched, and hands it to the server that listens at @ref.
 * From then on the host's abandon() is called if the server is lost.
 */
must_check int page_server_connect(struct machine *machine, const char *ref,
				   const struct passed_fds *passed, struct err *e);
