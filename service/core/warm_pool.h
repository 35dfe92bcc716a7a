/* The operator's templates, which every tenant may use, and their pools of warm sandboxes. */
#pragma once

#include "service/core/lifecycle.h"

must_check int pools_open(struct service *service, struct err *e);
must_check int pools_start(struct service *service, struct err *e);
/* Ends the warm sandboxes. */
void pools_close(struct service *service);
/* Whether each pool has been full once, or has failed to fill. */
bool pools_are_ready(struct service *service);
/* Returns an object with the number of warm sandboxes for each template. */
json_t *pools_count(struct service *service);

/* Returns NULL if the operator does not offer the template. */
struct pool *pool_find(struct service *service, const char *template);
/* Gives the template's size. Builds a built-in template first, which may outlast @timeout_ns. */
must_check int pool_prepare(struct pool *pool, uint64_t timeout_ns, struct vm_size *size,
			    struct err *e);
/* Gives a warm sandbox, or else a new one. A refusal leaves the pools as they were. */
must_check int pool_take(struct pool *pool, struct unassigned *made, const char *tenant,
			 struct vm_size asked, struct err *e);
/* Fails unless @asked, in which 0 stands for any, is @size. */
must_check int pools_check_size(struct vm_size asked, struct vm_size size, struct err *e);
/* Like reservation_request(), and then ends the warm sandboxes that are in the way. */
must_check int pools_make_room(struct service *service, struct reservation *reservation,
			       const char *tenant, struct vm_size size, struct err *e);
