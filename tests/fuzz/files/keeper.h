/* Plays the keeper. It answers whenever the server waits for a message. */
#pragma once

#include "base/util.h"

/* Returns the server's end of the socket. */
int fake_keeper_connect(void);
void fake_keeper_disconnect(void);
void fake_keeper_set_refusals(uint8_t refusals);

void fake_keeper_answer(void);
void fake_keeper_ask_to_save(int file);
/* Whether the last save has ended without an error. */
bool fake_keeper_has_saved(void);
