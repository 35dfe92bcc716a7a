/* Writes the records of struct agent_entry that describe files and their events. */
#pragma once

#include "guest/agent/builtin.h"

#define METADATA_PREFIX "user.e2b."

/* A symbolic link is followed only for its target's mode. */
must_check int file_info_write(const char *path, struct err *e);
/* Describes the file too, if @path is not NULL and still exists. */
must_check int file_info_write_event(enum agent_event event, const char *name, const char *path,
				     struct err *e);
