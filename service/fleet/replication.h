/*
 * A tenant's keys, quota, secrets and ready builds are one document in the bucket, and each node
 * has a replica in its database. A change is made there as on a lone service, and then merged row
 * by row. A change that was never pushed, and so never acknowledged, ends with the process.
 */
#pragma once

#include "service/core/service.h"
#include "service/fleet/bucket/document.h"

#define TENANTS "tenants/"

struct replicas {
	struct database *db;
	struct service *service; /* which is told of new secrets, builds and tags; or NULL */
	pthread_mutex_t lock;
	struct replica *first; /* the list only grows */
};

/* Merges both ways. Unless the call @pulls, it does so only if something has changed here. */
must_check int replica_sync(struct replicas *replicas, const char *tenant, bool pulls,
			    struct err *e);
/* Pulls each tenant that has templates in the database. */
must_check int replica_pull_known(struct replicas *replicas, struct err *e);
