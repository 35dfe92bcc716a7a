/* Where Wick's own files and its stored state are. */
#pragma once

#include "base/err.h"

/* The path of a file that was installed with this program, such as "guest/vmlinux". */
char *installed_path(const char *name, struct err *e);

/* The path of a folder under WICK_HOME, which is made if it is missing. */
char *store_folder(const char *name, struct err *e);

/* These leave no name behind, so the system frees them however their users end. */
int store_nameless_file(struct err *e);
/* Returns a listening socket. @handle, opened as /proc/self/fd/N, connects to it. */
int store_nameless_socket(int *handle, struct err *e);
