/* A file that lists what host and guest both had of a workspace. docs/formats.md describes it. */
#pragma once

#include "parcel/index.h"

must_check int baseline_save(int folder, const char *name, const struct index *index,
			     uint64_t sync_number, struct err *e);
/* @sync_number may be NULL. */
must_check int baseline_load(int folder, const char *name, struct index *index,
			     uint64_t *sync_number, struct err *e);
