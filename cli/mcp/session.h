/* An MCP client's one sandbox, its snapshots and its workspace. */
#pragma once

#include "sandbox/workspace.h"

#define MCP_SNAPSHOTS_MAX 32

struct mcp_session {
	struct sandbox_spec spec; /* with the workspace, if there is one */
	json_t *mounts;		  /* from mounts_spec_check() */
	struct sandbox *sandbox;  /* NULL until its first use */
	struct mcp_snapshot {
		char *name;
		struct sandbox *sandbox;
		json_t *sent; /* a key for each path that the host has changed since */
	} snapshots[MCP_SNAPSHOTS_MAX];
	size_t snapshot_count;
};

/* Makes the sandbox on first use, or boots it after a crash. @remarks gets what has been done. */
must_check int mcp_session_prepare(struct mcp_session *session, struct buffer *remarks,
				   struct err *e);
/* Brings the workspace's changes back, sends the host's, and lists both. */
must_check int mcp_session_sync(struct mcp_session *session, struct buffer *remarks, struct err *e);

/* Replaces any snapshot of that name. */
must_check int mcp_session_snapshot(struct mcp_session *session, const char *name, struct err *e);
must_check int mcp_session_roll_back(struct mcp_session *session, const char *name, struct err *e);

/* If the last changes cannot come back, the sandbox is kept, and the error says so. */
must_check int mcp_session_end(struct mcp_session *session, struct err *e);
