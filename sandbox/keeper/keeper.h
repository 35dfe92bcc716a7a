/* The process that owns one running sandbox. sandbox/keeper/client.h is its interface. */
#pragma once

#include "sandbox/keeper/save_restore.h"

/* NULL if there is none of that name. */
const struct keeper_mode *keeper_find_mode(const char *name);
_Noreturn void keeper_run(const struct keeper_mode *mode);
