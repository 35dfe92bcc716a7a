#include "service/core/instance.h"

#include <search.h>
#include <stdio.h>

#include "base/fd.h"
#include "sandbox/store/staging.h"

pthread_mutex_t box_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all = { .next = &all, .prev = &all };
static void *by_id;

_Static_assert(offsetof(struct box, id) == 0, "a box is its own key");

static int compare_ids(const void *a, const void *b)
{
	return strcmp(a, b);
}

struct box *box_make(const char *id, const char *tenant, json_t *facts, json_t *private)
{
	struct box *box = xzalloc(sizeof(*box));

	*box = (struct box){ .tenant = xstrdup(tenant),
			     .label = xasprintf("tenant=%s", tenant),
			     .facts = json_incref(facts),
			     .references = 1,
			     .now = { .private = json_incref(private), .active_ms = now_ms() },
			     .lock = PTHREAD_MUTEX_INITIALIZER,
			     .sandbox = SANDBOX_INIT,
			     .keeper = -1 };
	(void)snprintf(box->id, sizeof(box->id), "%s", id);
	list_init(&box->in_all);
	return box;
}

void box_register(struct box *box)
{
	hold(&box_lock);
	box->references++;
	list_append(&all, &box->in_all);
	if (!tsearch(box, &by_id, compare_ids))
		abort();
}

/* The caller has a reference, so ours is not the last. */
void box_unregister(struct box *box)
{
	hold(&box_lock);
	box->now.is_gone = true;
	box->now.is_awake = false;
	if (!list_linked(&box->in_all))
		return;
	list_remove(&box->in_all);
	tdelete(box, &by_id, compare_ids);
	box->references--;
}

struct box *box_find(const char *id, const char *tenant, struct err *e)
{
	hold(&box_lock);
	struct box **found = tfind(id, &by_id, compare_ids);

	if (!found || (tenant && strcmp((*found)->tenant, tenant) != 0)) {
		(void)refuse(e, 404, "sandbox %.100s was not found; it may have timed out", id);
		return NULL;
	}
	(*found)->references++;
	return *found;
}

struct buffer boxes_select(bool (*wants)(struct box *box, void *context), void *context)
{
	struct buffer chosen = { 0 };

	hold(&box_lock);
	list_for_each(struct box, box, &all, in_all) {
		if (wants && !wants(box, context))
			continue;
		box->references++;
		buffer_append(&chosen, &box, sizeof(struct box *));
	}
	return chosen;
}

void boxes_drop(struct buffer *boxes)
{
	for_each_box(at, *boxes)
		box_drop(at);
	buffer_free(boxes);
}

struct box *box_share(struct box *box)
{
	hold(&box_lock);
	box->references++;
	return box;
}

static bool was_last_reference(struct box *box)
{
	hold(&box_lock);
	return --box->references == 0;
}

void box_drop(struct box **reference)
{
	struct box *box = *reference;

	*reference = NULL;
	if (!box || !was_last_reference(box))
		return;
	fd_drop(&box->keeper);
	sandbox_close(&box->sandbox);
	store_collect_garbage();
	share_drop(&box->share);
	box_view_free(&box->now);
	buffer_free(&box->samples);
	json_decref(box->facts);
	free(box->tenant);
	free(box->label);
	free(box);
}

struct box_view box_view(struct box *box)
{
	hold(&box_lock);
	json_incref(box->now.private);
	return box->now;
}

void box_view_free(struct box_view *view)
{
	json_decref(view->private);
}
