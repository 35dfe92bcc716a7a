/* What the probe needs of each architecture, and lends to it. */
#pragma once

#include <signal.h>

#include "base/util.h"

#define VECTORS_SIZE_MAX (32 * 256)

extern volatile sig_atomic_t must_stop;
volatile void *map_physical(uint64_t address);

extern const struct command {
	const char *name;
	int argc;
	void (*run)(char **arguments);
} arch_commands[];

uint64_t read_ticks(void);
void write_serial_port(uint8_t byte);
/* Loads the vector registers, waits for must_stop and stores them. Returns their size. */
size_t hold_vectors(const uint8_t *before, uint8_t *after);
