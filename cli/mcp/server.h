/* The Model Context Protocol on standard input and output, one request at a time. */
#pragma once

#include "cli/mcp/session.h"

struct talk;

/* Returns once the input has ended, and all that it asked is answered. */
must_check int mcp_serve(struct mcp_session *session, struct err *e);

/*
 * For a tool that has failed with ECANCELED because input came. Takes that in, and returns whether
 * the tool is to go on.
 */
bool mcp_goes_on(struct talk *talk, const struct err *e);
/* A talk that input interrupts. */
struct talk mcp_talk(uint64_t deadline);
