/* The part of `wick doctor` that is about wick-jailer. */
#pragma once

/* Says which walls a jail that this user starts would have, and how to get the others. */
void isolation_checks_print(void);
