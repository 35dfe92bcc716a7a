/*
 * A tenant's sandbox. The database says whether it should run, and the store whether it does: one
 * that should and does not is asleep, and wakes when it is needed.
 *
 * It is in the database before it is kept, and removed from the store before it leaves the
 * database. So after a crash there can be a row without a sandbox, and never the reverse.
 */
#pragma once

#include "base/list.h"
#include "service/core/capacity.h"

#define SAMPLES_MAX 360

struct sample {
	json_int_t time_ms;
	struct agent_stats stats;
};

/* What may change. A copy holds references, which box_view_free() drops. */
struct box_view {
	bool is_paused, is_awake, is_gone;
	json_int_t started_ms, ends_ms, active_ms, tended_ms, sampled_ms;
	unsigned users;
	json_t *private; /* "env", and the "network" as the tenant gave it */
};

struct box {
	char id[ID_SIZE];
	char *tenant, *label; /* the latter for the audit trail */
	json_t *facts;	      /* the members of the API's descriptions that never change */
	struct vm_size size;

	_Atomic bool has_stale_secrets; /* so its keeper needs its rules again */

	/* These are guarded by box_lock. */
	struct list in_all;
	unsigned references;
	bool is_tended, has_shared_thread, is_sampled; /* by the housekeeper */
	struct box_view now;
	struct buffer samples;

	/* Held through each change of state, and guards the rest. */
	pthread_mutex_t lock;
	struct sandbox sandbox;
	struct share share;
	int keeper;	       /* a connection that ends with it; or -1 */
	bool has_rules;	       /* its keeper has had them since it started */
	bool was_awake;	       /* when its node began to hand it over */
	json_int_t offered_ms; /* when its deed was last known to offer it as it is; or 0 */
};

extern pthread_mutex_t box_lock;

/* Borrows the JSON. Its sandbox and share are yet to be filled in. */
struct box *box_make(const char *id, const char *tenant, json_t *facts, json_t *private);
void box_register(struct box *box);
void box_unregister(struct box *box);

/* These return references. @tenant may be NULL, for any. Fails with 404. */
struct box *box_find(const char *id, const char *tenant, struct err *e);
/* Pointers to those for which @wants, called under box_lock, says yes; or all. */
struct buffer boxes_select(bool (*wants)(struct box *box, void *context), void *context);
void boxes_drop(struct buffer *boxes);
#define scoped_boxes scoped(boxes_drop) struct buffer
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_box(at, boxes)                              \
	for (struct box **at = (struct box **)(boxes).bytes; \
	     (boxes).len && at != (struct box **)((boxes).bytes + (boxes).len); at++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct box *box_share(struct box *box);
void box_drop(struct box **box);
#define scoped_box scoped(box_drop) struct box

struct box_view box_view(struct box *box);
void box_view_free(struct box_view *view);
#define scoped_view scoped(box_view_free) struct box_view
