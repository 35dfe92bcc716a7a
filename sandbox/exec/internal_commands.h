/* The commands that Wick itself runs in a sandbox, outside the audit trail. */
#pragma once

#include "sandbox/store/record.h"

/* For /bin/sh: starts $0 in the background, and waits until $1 succeeds. */
extern const char services_start_script[];

/* Runs the "start" command of the record's settings, if any, and waits until "ready" succeeds. */
must_check int services_start(const struct record *record, struct err *e);
/* Leaves what a login shell needs in the page cache. */
must_check int services_warm_shell(const struct record *record, struct err *e);
