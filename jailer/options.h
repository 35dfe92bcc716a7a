/* The command line: Firecracker's jailer's, and a few more flags. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

#define CGROUP_SETTINGS_MAX 64
#define CGROUP_PARENT_DEPTH_MAX 16
#define KEPT_FDS_MAX 64

struct cgroup_setting {
	const char *controller, *file, *value;
};

struct options {
	bool help, version, clean_up;
	bool daemonize, new_pid_ns, new_net_ns, rootless;
	const char *id;
	const char *exec_file; /* with its links resolved */
	const char *name;      /* the last part of exec_file */
	const char *base_dir;
	const char *netns; /* or NULL */
	uid_t uid;
	gid_t gid;
	uint32_t kept_capabilities; /* a bit for each; no flag sets it */

	unsigned cgroup_version;
	const char *parent_cgroup;
	struct cgroup_setting settings[CGROUP_SETTINGS_MAX];
	size_t setting_count;

	uint64_t open_files_max;
	uint64_t file_size_max;
	bool limits_file_size;

	int kept_fds[KEPT_FDS_MAX];
	size_t kept_fd_count;

	char **monitor_arguments; /* ends with NULL */
};

extern const char options_help[];

must_check int options_parse(struct options *options, char **argv, struct err *e);
