/* Starts and ends a jailed monitor process. */
#pragma once

#include <sys/types.h>

#include "sandbox/cgroup/cgroup.h"

struct monitor {
	pid_t pid;
	int api_fd;	       /* the monitor ends when this is closed, so it cannot outlive us */
	int output_fd;	       /* its log and the guest's console */
	struct cgroup *cgroup; /* to start it in; or NULL */
};

#define MONITOR_INIT { .api_fd = -1, .output_fd = -1 }

/* Starts wick-vmm, in a jail. */
must_check int monitor_start(struct monitor *monitor, struct err *e);
/* Kills the monitor and waits until it is gone. */
void monitor_stop(struct monitor *monitor);

/* Fails with the last error that a monitor has printed before its end. */
int monitor_explain_end(struct monitor *monitor, struct err *e);

/* Has a jailed monitor fill the first of @fds, an empty file, with the other layers' sectors. */
must_check int monitor_merge_layers(const int *fds, size_t count, struct err *e);
