/* Reads text from /proc, /sys and /etc. A result is allocated, and empty if there is none. */
#pragma once

/* The first line. */
char *system_file_line(const char *path);
/* The value of the first line of the form "NAME: VALUE" or "NAME=VALUE", without quotes. */
char *system_file_field(const char *path, const char *name);
