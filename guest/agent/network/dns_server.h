/*
 * The guest's name server. It gives each name that the host allows an address in 198.19.0.0/16,
 * so that a connection to that address can be asked for by name. The table is in the guest, as are
 * the programs that remember the addresses, so a snapshot holds both.
 */
#pragma once

#include <netinet/in.h>

#include "base/loop.h"

must_check int names_serve(struct loop *loop, struct err *e);
/* NULL if @address stands for no name. */
const char *names_find(struct in_addr address);
