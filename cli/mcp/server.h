/* The Model Context Protocol on standard input and output, one request at a time. */
#pragma once

#include "cli/mcp/session.h"

/* Returns once the input has ended, and every request has its answer. */
must_check int mcp_serve(struct mcp_session *session, struct err *e);

/* Makes the client's next input interrupt a wait. */
void mcp_watch_input(struct cancellation *cancellation);
/* Follows a failed wait. If input has interrupted it, reads that, and returns whether to go on. */
bool mcp_should_continue(struct cancellation *cancellation, const struct err *e);
