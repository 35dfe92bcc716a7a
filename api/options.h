/* wick-vmm's command line. */
#pragma once

#include "api/logger.h"

struct options {
	const char *api_sock;
	int api_fd; /* -1 unless given */
	const char *id;
	const char *config_file, *end_report;
	struct logger_config logger;
	uint64_t body_max;
	bool no_api, no_seccomp, boot_timer;
	bool help, version;
};

extern const char options_help[];

must_check int options_parse(struct options *options, int argc, char **argv, struct err *e);
