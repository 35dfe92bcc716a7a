/* Finds the hooks, programs and config files that the host's Git would take from a folder. */
#pragma once

#include "proto/guard_rules.h"
#include "sandbox/workspace/baseline.h"

struct guarded_paths {
	char *root;	    /* absolute, with its last '/' */
	struct index paths; /* each as a file and its parents as folders; unsorted, with repeats */
	bool includes_root;
	/*
	 * Only for a live folder, whose guest writes to the host's own Git folders. Those are then
	 * left out, and so is all that guard_configures_git() finds in this tree.
	 */
	const struct guard_tree *live_tree;
	bool has_unreadable; /* of our own files in it, which a guest may have made so */
};

/* Adds @path, which may be absolute, what it leads to, and each link on the way. */
void guarded_paths_add(struct guarded_paths *guarded, const char *path);
/* Sets `has_unreadable` if this is such a file. */
void guarded_paths_note_unreadable(struct guarded_paths *guarded, int dir, const char *name);
/*
 * Adds what is named by the user's and the system's config, by the repositories around the folder,
 * and by each repository that the host has in a folder of @baseline.
 */
must_check int guarded_paths_add_from_git(struct guarded_paths *guarded, struct tree *host,
					  const struct baseline *baseline, struct err *e);
