/*
 * A tenant's keys, quota, secrets and ready builds are one document, and each node has a copy in
 * its database. A change is made there as on a lone service, and then merged row by row. One that
 * was never pushed, and so never acknowledged, ends with the process.
 */
#pragma once

#include "service/fleet/bucket/document.h"

#define TENANTS "tenants/"

/* Both ways. */
must_check int replica_pull(const char *tenant, struct err *e);
/* The same, but only if something has changed here. */
must_check int replica_push(const char *tenant, struct err *e);
/* Of each tenant in the bucket; or if @are_known_here, in the database. */
must_check int replica_pull_all(bool are_known_here, struct err *e);
