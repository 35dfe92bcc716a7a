/* The UART and the keyboard controller, with the input as a script for the guest and the host. */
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
	PORTS_SNAPSHOT,
	PORTS_STEPS
};

void ports_begin(void);
void ports_visit(struct visitor *v);
void ports_run(struct input script);
void ports_end(void);
