/* A sandbox has no network card. Its names and TCP connections go to the host over vsock. */
#pragma once

#include "base/loop.h"

must_check int network_start(struct loop *loop, struct err *e);
