/* The server's life, in the fuzzer's own thread: its start, its turns, a kill, a save and a load.
 */
#pragma once

#include "tests/fuzz/rig/input.h"

void process_begin(uint8_t options);
void process_end(void);

/* Turns the server's loop until it is idle, replaces it if it was killed, and audits its work. */
void process_settle(void);

/*
 * The server's code runs on until it is idle, so that it frees what it has. But nothing that it
 * does from here on takes effect, and the next server finds the table as it is now.
 */
void process_kill(void);
bool process_is_killed(void);
void process_save(struct input *in);
/* A damaged save can say that the guard has allowed anything. */
bool process_has_sound_state(void);

/* Around each change by the host, which the audit must not take for the server's. */
void process_before_host_change(void);
void process_after_host_change(void);
