/* The folder that --out names, which gets all that a trial leaves. */
#pragma once

#include "sandbox/workspace/handle.h"

struct out {
	char *result_path;
	int dir, streams[2];
};

#define OUT_INIT { .dir = -1, .streams = { -1, -1 } }

void out_close(struct out *out);
/* Refuses a place from which later trials would be sent this one's results. */
must_check int out_check_place(const char *path, const struct workspace *workspace, struct err *e);
/* Makes the folder, unless it is there and empty. */
must_check int out_open(struct out *out, const char *path, struct err *e);
/* Returns the folder for a workspace's changes. */
int out_make_files(const struct out *out, struct err *e);
