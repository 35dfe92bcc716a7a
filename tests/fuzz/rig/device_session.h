/* The life of one virtio device, with the input as a script for its driver and for the host. */
#pragma once

#include "snapshot/visitor.h"
#include "tests/fuzz/rig/input.h"
#include "vmm/config.h"

/* A step is one byte, and then whatever it takes. */
enum {
	STEP_REQUEST,
	STEP_HOST,
	STEP_LAYOUT,
	STEP_WAIT,
	STEP_RESTART,
	STEP_SNAPSHOT,
	STEP_FAULT,
	STEP_REPEAT,
	STEP_MISBEHAVE,
	STEP_KINDS
};
/* Added to a step, this has the next one come before the device has finished. */
#define AT_ONCE 0x80
/* The same, but the device gets one turn. */
#define AFTER_A_TURN 0xc0
/* A restart with every feature and the largest queues. */
#define START STEP_RESTART, 0, 0

/* The device starts as the host made it. @config must last until the end. */
void session_begin(enum device_kind kind, const void *config);
/* A second request for the same device before the start, with RAM as a restored guest has it. */
void session_reconfigure(void);
void session_run(struct input script, bool may_misbehave);
void session_end(void);

/* Turns the loops until they are idle. A device that spins is a finding. */
void session_settle(void);
void session_save(struct visitor *v);
/* Returns whether the device took the state. If so, the driver goes on from there. */
bool session_load(struct visitor *v);
