/* Finds the hooks, programs and settings that the host's Git would take from a folder. */
#pragma once

#include "sandbox/workspace/baseline.h"

struct named {
	char *root; /* absolute, with its last '/' */
	/* What is named, as files, and the way to each, as folders. It is unsorted, with repeats.
	 */
	struct index paths;
	bool includes_root;
};

/* Adds @path, which may be absolute, what it leads to, and each link on the way. */
void named_add(struct named *named, const char *path);

/*
 * Adds what is named by the user's and the system's settings, by the repository around the folder,
 * and by each that the host has in a folder of @baseline.
 */
must_check int named_by_git(struct named *named, struct tree *host, const struct baseline *baseline,
			    struct err *e);
