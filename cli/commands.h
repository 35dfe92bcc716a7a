/* The subcommands. Each takes the arguments from its own name on, and returns the status. */
#pragma once

#include "base/err.h"

#define EXIT_WICK_FAILED 125

int run_main(int argc, char **argv);
int doctor_main(int argc, char **argv);

/* Prints the error, and returns EXIT_WICK_FAILED. */
int report(struct err *e);
