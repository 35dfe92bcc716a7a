/* Drops lines from an audit trail that nears its limit, and records in it what was dropped. */
#pragma once

#include "base/err.h"

/* @dir is from audit_lock(). It does nothing to a trail that has room. */
must_check int audit_trim(int dir, struct err *e);
/* Takes the lock first, and records a failure in the trail. */
void audit_trim_unattended(void);
