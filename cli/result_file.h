/* Writes the file that --result names. */
#pragma once

#include "sandbox/exec.h"

struct result_file {
	const char *path; /* or NULL */
	int dir, stream;
	json_t *extra; /* members besides those on the command's end */
	struct exec_result result;
};

#define RESULT_FILE_INIT { .dir = -1, .stream = -1 }

void result_close(struct result_file *file);
#define scoped_result_file scoped(result_close) struct result_file

/* Finds the place now, since a workspace's changes may put a link on the way to it. */
must_check int result_open(struct result_file *file, const char *path, struct err *e);
/* @status is -1 if Wick failed. Returns the exit status, or -1. */
int result_finish(struct result_file *file, int status, struct err *e);
