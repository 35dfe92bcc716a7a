/* What builtins write about files, and how they find them. */
#pragma once

#include "guest/agent/user.h"
#include "proto/agent.h"

#define METADATA_PREFIX "user.e2b."

/* An AGENT_RECORD, on standard output. */
must_check int record_write(const void *fixed, size_t len, const void *strings, size_t strings_len,
			    struct err *e);

/* A link is followed only for its target's mode. */
must_check int entry_write(const char *path, struct err *e);
/* With the entry, if @path is not NULL and still exists. */
must_check int entry_write_event(enum agent_event event, const char *name, const char *path,
				 struct err *e);

/* An absolute path without "." or "..". "~" and relative ones begin in the user's home. */
char *path_resolve(const char *path, const struct user *user);
