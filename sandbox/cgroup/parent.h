/*
 * The cgroup in which sandboxes get theirs. It is always the one that their caller was started in,
 * so that its limits, its accounting and whoever stops it still cover them.
 */
#pragma once

#include "base/err.h"

/* Opens it for making cgroups in. Fails unless the host lets Wick manage it. */
int cgroup_parent_open(struct err *e);
/* Opens it without asking whether Wick may manage it. Returns -1 if there is none. */
int cgroup_parent_peek(void);
/*
 * Gives its children the controllers that it has, for which its processes must first move into a
 * child. Returns 1 if it has enabled any, and 0 if there was no need.
 */
must_check int cgroup_parent_enable(int parent, struct err *e);
