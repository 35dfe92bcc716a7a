/* What Git would run, or take its settings from, must not come out of a sandbox. */
#pragma once

#include "parcel/parcel.h"

struct git_view {
	/* Whether there is something at a path: on the host now, or else in what the guest sent. */
	bool (*host_has)(void *context, const char *path);
	bool (*guest_has)(void *context, const char *path);
	void *context;
};

/* Whether making, changing or removing this entry is to be withheld. */
bool git_guards(const struct parcel_entry *entry, const struct git_view *view);
