/* Installs the filters that compile.c made from policies/ at build time. */
#pragma once

#include <linux/filter.h>

#include "base/err.h"

/* In a policy this stands for the PID, which is put in as the filter is installed. */
#define SECCOMP_OWN_PID 0x7ff0f1d0
#define SECCOMP_STEPS_MAX 256

struct seccomp_filter {
	const char *name;
	struct sock_fprog program;
};

/* The others only narrow seccomp_setup, so a thread must have that one first. */
extern const struct seccomp_filter seccomp_setup, seccomp_control, seccomp_io, seccomp_disk,
	seccomp_pages, seccomp_vcpu, seccomp_egress, seccomp_fs;

/* Filters the caller and the threads it starts. In the monitor, a forbidden call raises SIGSYS. */
must_check int seccomp_install(const struct seccomp_filter *filter, struct err *e);

/* Safe in a signal handler. */
const char *seccomp_syscall_name(int number);
/* The names in the order of their numbers, each with its NUL, and then an empty name. */
extern const char seccomp_syscall_names[];
