/* What the proxy has denied, for the user who watches a command. */
#pragma once

#include "sandbox/store/record.h"

/* A mark to tell from later. */
uint64_t denials_cursor(const struct record *record);
/* Writes a line for each notice since the mark. */
void denials_print(const struct record *record, uint64_t mark, int fd);
/* While no proxy runs. */
void denials_add(const struct record *record, const char *text);

int denials_open_counters(const struct record *record, struct err *e);
