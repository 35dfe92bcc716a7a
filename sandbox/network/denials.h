/* What the proxy has denied, which its file of counters keeps for the user who watches a command.
 */
#pragma once

#include "sandbox/store/record.h"

int denials_open_counters(const struct record *record, struct err *e);
/* Only while no proxy runs. */
void denials_add(const struct record *record, const char *text);
