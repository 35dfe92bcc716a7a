/* The files that a tenant has in the store. */
#pragma once

#include "service/util.h"

/* What they share counts once, and what came with an image or the operator's template not at all.
 */
uint64_t storage_measure(const char *tenant);
/* A node leaves out builds, of which it has only copies. Each counts as it was when it was made. */
uint64_t storage_of_builds(const char *tenant);
uint64_t storage_measure_sandbox(const char *id);
/* What a sandbox has written since it was started. */
uint64_t storage_measure_top(const struct record *record);

/* The folder of the archives that it has uploaded for builds. */
int storage_open_uploads(const char *tenant, struct err *e);
/* Removes those that no build has used for a day. */
void storage_sweep_uploads(void);
