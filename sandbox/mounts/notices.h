/* Tells a sandbox's user what has been refused in a mount, or has changed a Git remote there. */
#pragma once

#include "sandbox/store/record.h"

/*
 * For a keeper. @text is not trusted. It is shown after the command, and put in the audit trail at
 * a bounded rate.
 */
void notice_give(const struct record *record, size_t mount, const char *text);

/* A new URL is always put in the trail, so a change must wait until there is room for its URLs. */
bool notices_have_room_for_urls(size_t count);
void notice_give_url(const struct record *record, size_t mount, const char *text);
