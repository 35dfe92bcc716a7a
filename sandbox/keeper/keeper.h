/* The process that owns one running sandbox. sandbox/keeper/client.h is its interface. */
#pragma once

_Noreturn void keeper_run(const char *mode);
