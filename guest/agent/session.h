/* Serves the protocol of proto/agent.h on one connection from the host. */
#pragma once

#include "base/loop.h"

/* Takes @fd. The session frees itself when the connection ends. */
void session_start(struct loop *loop, int fd);
