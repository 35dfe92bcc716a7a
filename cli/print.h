/* Output for people and for programs. Nothing here lets a name reach a terminal raw. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

/* Takes the JSON. Returns an exit status. */
int print_json(json_t *owned);
void print_line(struct buffer *line);
/* A line on standard error. */
void say(const char *format, ...) printf_like(1, 2);

json_int_t number_at(json_t *object, const char *key);
const char *text_at(json_t *object, const char *key);
/* Of a Unix time, in the local zone. */
char *date_at(json_t *object, const char *key);
