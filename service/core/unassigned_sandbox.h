/* Starts the sandboxes that belong to no tenant yet, each with the operator's limits. */
#pragma once

#include "service/core/capacity.h"

struct unassigned {
	bool warms_shell; /* by running a login shell once, so the first command finds its pages */
	struct reservation reservation;

	struct sandbox *sandbox;
	int keeper; /* from sandbox_watch() */
	bool has_booted;
};

#define UNASSIGNED_INIT { .keeper = -1 }
void unassigned_discard(struct unassigned *made);
#define scoped_unassigned scoped(unassigned_discard) struct unassigned

/* From @template or @image, with the operator's network. Discard @made whatever the result. */
must_check int unassigned_create(struct service *service, struct unassigned *made,
				 const char *template, const char *image, struct vm_size size,
				 struct err *e);
must_check int unassigned_fork(struct service *service, struct unassigned *made,
			       struct sandbox *source, struct err *e);
must_check int unassigned_snapshot(struct service *service, struct unassigned *made,
				   struct sandbox *source, struct err *e);
/* Like blame_server(), for a start or a copy. A shortage on the host gives ERR_UNAVAILABLE. */
int fail_start(struct err *e);
