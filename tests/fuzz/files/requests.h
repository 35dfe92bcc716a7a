/* Turns the input into the requests of a guest that keeps no rule. */
#pragma once

#include "tests/fuzz/files/guest.h"
#include "tests/fuzz/rig/input.h"

void requests_begin(void);
void requests_end(void);

/* A call that has no body yet. */
struct call request_make(uint32_t opcode, uint64_t node_id);

/* requests.c explains the letters. */
const char *request_format(uint32_t opcode);
void request_send(uint32_t opcode, struct input *in);
void request_send_raw(struct input *in);
void request_disguise_next(struct input *in);
