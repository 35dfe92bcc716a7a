/* The files that a tenant has in the store. */
#pragma once

#include "service/util.h"

/* What they share counts once, and what came with an image or the operator's template not at all.
 */
uint64_t disk_usage_of_tenant(const char *tenant);
/* A node leaves out builds, of which it has only copies. Each counts as it was when it was made. */
uint64_t disk_usage_of_builds(const char *tenant);
uint64_t disk_usage_of_sandbox(const char *id);
/* What a sandbox has written since it was started. */
uint64_t disk_usage_of_top_layer(const struct record *record);

/* The folder of the archives that it has uploaded for builds. */
int uploads_open(const char *tenant, struct err *e);
/* Removes those that no build has used for a day. */
void uploads_sweep(void);
