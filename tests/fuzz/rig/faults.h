/* Makes one of the product's system calls fail, as a full disk or a deleted TAP device would. */
#pragma once

#include "tests/fuzz/rig/input.h"

void faults_reset(void);
/* Chooses which of the coming calls fails, and how. */
void faults_plan(struct input *in);
/* The rig's own calls are made while this is off. */
void faults_enable(bool enabled);
bool faults_have_struck(void);

/* Lets a few packets fill a socket. */
void shrink_send_buffer(int fd);
