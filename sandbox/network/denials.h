/* What the proxy has denied, for the user who watches a command. */
#pragma once

#include "sandbox/store/record.h"

/* A mark to tell from later. */
uint64_t notices_mark(const struct record *record);
/* Writes a line for each notice since the mark. */
void notices_tell(const struct record *record, uint64_t mark, int fd);
/* While no proxy runs. */
void notices_add(const struct record *record, const char *text);

int notices_open_ledger(const struct record *record, struct err *e);
