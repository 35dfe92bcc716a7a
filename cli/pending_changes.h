/* Finds what `wick diff` and `wick apply` are asked about: changes for review, and what is held. */
#pragma once

#include "cli/sync.h"

struct waiting {
	struct sandbox *sandbox;    /* or NULL */
	struct workspace workspace; /* the sandbox's */
	bool has_review;
	bool has_paths;	    /* or else the one path is the workspace or the present folder */
	struct index paths; /* absolute, as the next are */
	struct index dirs;  /* for which something may be held: those at or above the paths */
};

#define WAITING_INIT { .workspace = WORKSPACE_INIT }

/* The operands are [SANDBOX] [PATH]... */
must_check int waiting_open(struct waiting *waiting, const struct options *options, struct err *e);
void waiting_close(struct waiting *waiting);
#define scoped_waiting scoped(waiting_close) struct waiting

/* The nearest of the paths that @path in @dir is or lies in; or NULL. */
struct item *waiting_find(const struct waiting *waiting, const char *dir, const char *path);
/* Says why there is nothing to show or to take. */
must_check int waiting_fail_for_none(const struct waiting *waiting, struct err *e);
