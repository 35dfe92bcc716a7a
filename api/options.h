/* wick-vmm's command line. */
#pragma once

#include "api/logger.h"

struct options {
	const char *api_sock;
	int api_fd; /* -1 unless given */
	const char *id;
	const char *config_file, *metadata, *metrics_path, *end_report;
	const char *describe_snapshot;
	struct logger_config logger;
	uint64_t body_max, mmds_size_max;
	uint64_t start_time_us, start_time_cpu_us, parent_cpu_time_us; /* from a jailer */
	bool has_start_time, has_start_cpu_time;
	bool no_api, no_seccomp, boot_timer, ignores_termination;
	bool help, version, snapshot_version;
};

extern const char options_help[];

must_check int options_parse(struct options *options, char **argv, struct err *e);
