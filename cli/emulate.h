/* Runs a subcommand on the emulated host, for a machine without KVM. */
#pragma once

#include "cli/subcommand_options.h"

/* Returns only on failure. @argv begins with the subcommand's name. */
must_check int emulate_subcommand(const struct options *options, char *const *argv, struct err *e);
