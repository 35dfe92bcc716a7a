/* Starts the guest's network. There is no network card: DNS and TCP go to the host over vsock. */
#pragma once

#include "base/loop.h"

must_check int network_start(struct loop *loop, struct err *e);
