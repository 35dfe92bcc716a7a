/* Tells a sandbox's user what its file server has refused. */
#pragma once

#include "sandbox/store/record.h"

/*
 * For a keeper. @text is not trusted. It is shown after the command, and put in the audit trail at
 * a bounded rate.
 */
void refusals_report(const struct record *record, size_t mount, const char *text);
