/* Adds a guest's Git objects to the host's repository, as a fetch would. */
#pragma once

#include "parcel/index.h"
#include "sandbox/git_repository.h"

bool git_objects_have_arrived(const struct index *arrived);
/* Git computes their names afresh, so none can stand in for another. */
must_check int git_objects_import(const struct repository *repository, const struct index *arrived,
				  int parcel, struct err *e);
