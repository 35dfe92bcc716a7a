/* A child that keeps the proxy while a template is built, as a keeper does for a sandbox. */
#pragma once

#include "sandbox/image/base.h"
#include "sandbox/keeper/proxy.h"

struct steward {
	struct record record; /* borrows its folder */
	struct proxy proxy;
	pid_t pid;
	int lease, output_fd;
};

#define STEWARD_INIT { .proxy = PROXY_INIT, .lease = -1 }

/* @dir has the authority. What is denied is told on @output_fd, when the steward is dismissed.
 */
must_check int steward_appoint(struct steward *steward, const struct base *base, int dir,
			       int output_fd, struct err *e);
void steward_dismiss(struct steward *steward);
#define scoped_steward scoped(steward_dismiss) struct steward
