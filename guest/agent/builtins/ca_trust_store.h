/* Makes the guest's programs trust the authority that the host's proxy signs with. */
#pragma once

#include "base/err.h"

/* Reads its certificate, and then public ones for an image that has none. May be repeated. */
must_check int trust_install(int input, struct err *e);

/* Points the programs that bring their own roots at the system's, unless the command does. */
void trust_add_env(void);
