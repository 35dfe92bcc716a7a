/* What Git would run, or take its settings from, must not come out of a sandbox. */
#pragma once

#include "parcel/index.h"
#include "parcel/tree.h"

#define GIT_FOLDER ".git"
#define GIT_OBJECTS GIT_FOLDER "/objects"

/*
 * Sets is_guarded on each item of @sent and @arrived that is to stay on the host as it is. @host is
 * their folder, and has not been changed yet.
 */
void git_guard(struct tree *host, struct index *sent, struct index *arrived);
