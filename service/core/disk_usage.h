/* Measures what tenants have in the store, and keeps the files that they upload for builds. */
#pragma once

#include "service/core/service.h"

/* A shared file counts once, and what came with an image or the operator's template not at all. */
uint64_t disk_usage_of_tenant(struct service *service, const char *tenant);
/* The builds that a fleet keeps, which the above leaves out. Each counts as when it was made. */
uint64_t disk_usage_of_shared_builds(struct service *service, const char *tenant);

/* Opens the folder of the tenant's uploads. */
int uploads_open(const char *tenant, struct err *e);
/* Removes the uploads that no build has used for a day. */
void uploads_sweep(void);
