/* The host's half of the self-test's isolation check. */
#pragma once

#include "base/err.h"

/* Fails unless a monitor runs beneath this process's parent, and /proc shows that it is confined.
 */
must_check int self_test_examine_monitors(struct err *e);
