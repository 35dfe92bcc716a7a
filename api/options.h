/* wick-vmm's command line. */
#pragma once

#include "base/err.h"

struct options {
	const char *api_sock;
	int api_fd; /* -1 unless given */
	const char *id;
	bool no_seccomp;
	bool help, version;
};

extern const char options_help[];

must_check int options_parse(struct options *options, int argc, char **argv, struct err *e);
