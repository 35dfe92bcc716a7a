/* An MCP client's one sandbox, its snapshots and its workspace. */
#pragma once

#include "sandbox/exec/streams.h"
#include "sandbox/workspace/handle.h"
#include "service/util.h"

#define DESK_SNAPSHOTS_MAX 32

struct desk {
	struct sandbox_spec spec;
	struct workspace workspace; /* without a path if there is none */
	struct sandbox sandbox;
	struct {
		char *name;
		struct sandbox sandbox;
		json_t *sent; /* a key for each path that the host has changed since */
	} snapshots[DESK_SNAPSHOTS_MAX];
};

bool desk_has_interpreter(const struct desk *desk);

/* Makes the sandbox on first use, and boots one that has crashed. Adds what it did to @remarks. */
must_check int desk_prepare(struct desk *desk, struct buffer *remarks, struct err *e);
/* Brings the workspace's changes back, sends the host's, and lists both. */
must_check int desk_sync(struct desk *desk, struct buffer *remarks, struct err *e);

/* Replaces any of that name. */
must_check int desk_snapshot(struct desk *desk, const char *name, struct err *e);
must_check int desk_roll_back(struct desk *desk, const char *name, struct err *e);

/* If the last changes cannot come back, the sandbox is kept, and the error says so. */
must_check int desk_leave(struct desk *desk, struct err *e);
