/* The file that has the server's table beside a saved guest. docs/formats.md describes it. */
#pragma once

#include "base/err.h"

/* Returns -1 on failure. */
must_check int state_file_save(int fd, struct err *e);
/* Returns false, and leaves an empty table, if the file is empty or damaged. */
bool state_file_load(int fd);
