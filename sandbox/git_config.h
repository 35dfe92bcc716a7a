/* Finds the hooks and settings that a folder's repositories keep outside their own folders. */
#pragma once

#include "parcel/index.h"

/*
 * Follows the core.hooksPath, include.path and linked hooks of each repository in @sent.
 * Adds what those name beneath @root to @named as files, and the way to each as folders.
 */
void git_config_find_named(int root, const struct index *sent, struct index *named);
