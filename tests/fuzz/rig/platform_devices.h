/* The UART, the keyboard controller and the PIT, with the input as a script for their users. */
#pragma once

#include "snapshot/visitor.h"
#include "tests/fuzz/rig/input.h"

enum {
	UART_READ,
	UART_WRITE,
	UART_TYPE,
	UART_LIMIT,
	KEYS_READ,
	KEYS_COMMAND,
	KEYS_DATA,
	KEYS_PRESS,
	PIT_READ,
	PIT_WRITE,
	PORTS_WAIT,
	PORTS_SNAPSHOT,
	PORTS_STEPS
};

void ports_begin(void);
void ports_visit(struct visitor *v);
void ports_run(struct input script);
void ports_end(void);
