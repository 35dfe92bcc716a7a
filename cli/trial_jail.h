/* Starts a monitor in a sandbox's jail for `wick doctor`, and finds out what prevents that. */
#pragma once

#include "base/err.h"

/* The monitor only prints its version, so it never opens /dev/kvm. The caller has one thread. */
must_check int trial_jail_run(struct err *e);
