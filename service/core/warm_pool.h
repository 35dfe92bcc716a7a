/* Pools of warm sandboxes, of the operator's templates and of tenants' builds. */
#pragma once

#include "service/core/template_catalog.h"

must_check int pools_open(struct service *service, struct err *e);
must_check int pools_start(struct service *service, struct err *e);
/* Ends the warm sandboxes. */
void pools_close(struct service *service);
/* Has each pool of a tenant's template look up its build again. */
void pools_follow_tags(struct service *service);
/* Whether each pool of an operator's template has been full once, or has failed to fill. */
bool pools_are_ready(struct service *service);
/* Counts the warm sandboxes by template. Anyone may read the result, so it names no tenant. */
#define TENANTS_POOLS "(tenants)"
json_t *pools_count(struct service *service);

/* Each template that the operator offers to all tenants has a pool. Returns NULL for any other. */
struct pool *pool_find(struct service *service, const char *template);
/* Gives the source's size. Builds a built-in template first, which may outlast @timeout_ns. */
must_check int source_prepare(const struct source *source, uint64_t timeout_ns,
			      struct vm_size *size, struct err *e);
/*
 * Gives a warm sandbox, or else a new one. @asked has the CPUs and memory that the source must
 * have, or 0 for any. A refusal leaves the pools as they were.
 */
must_check int pools_take(struct service *service, const struct source *source, const char *tenant,
			  struct vm_size asked, struct unassigned *made, struct err *e);
/* Like reservation_request(), and then ends the warm sandboxes that are in the way. */
must_check int pools_reserve(struct service *service, struct reservation *reservation,
			     const char *tenant, struct vm_size size, struct err *e);
