/* Output for people and for programs. Nothing here lets a name reach a terminal raw. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Takes the JSON. Returns an exit status. */
int print_json(json_t *owned);
void print_line(struct buffer *line);
/* A line on standard error. */
void say(const char *format, ...) printf_like(1, 2);

/* Of a Unix time, in the local zone. */
char *date_at(json_t *object, const char *key);
