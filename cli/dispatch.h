/* A program's main(), for a table of subcommands. */
#pragma once

#include "cli/subcommand_options.h"

/* @subcommands ends with NULL. Returns the exit status. */
int dispatch_main(const struct subcommand *const *subcommands, int argc, char **argv);
