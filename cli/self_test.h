/* wick doctor --self-test: runs real guests in a temporary store, and prints what they showed. */
#pragma once

#include "base/err.h"

/* Returns whether every check passed, or -1. A signal ends the process, after the clean-up. */
must_check int self_test_run(struct err *e);
