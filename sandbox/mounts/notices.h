/* Tells a sandbox's user what has been refused in a mount, or has changed a Git remote there. */
#pragma once

#include "sandbox/store/record.h"

/*
 * For a keeper. @text is not trusted. It is shown after the command, and put in the audit trail at
 * a bounded rate.
 */
void notice_give(const struct record *record, size_t mount, const char *text);
