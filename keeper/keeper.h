/* The process that owns one running sandbox. sandbox/keeper_link.h is its interface. */
#pragma once

_Noreturn void keeper_run(const char *mode);
