/* The tools that an MCP client can call. */
#pragma once

#include "cli/mcp/session.h"

json_t *tools_list(const struct mcp_session *session);
/* Returns the result, which also reports a failure; or NULL if there is no such tool. */
json_t *tools_call(struct mcp_session *session, const char *name, json_t *arguments);
