#include "service/core/instance.h"

#include <search.h>
#include <stdio.h>

#include "sandbox/store/staging.h"

pthread_mutex_t instances_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all = { .next = &all, .prev = &all };
static void *by_id;

_Static_assert(offsetof(struct instance, id) == 0, "a box is its own key");

static int compare_ids(const void *a, const void *b)
{
	return strcmp(a, b);
}

struct instance *instance_new(const char *id, const char *tenant, json_t *metadata, json_t *secrets)
{
	struct instance *inst = xzalloc(sizeof(*inst));

	*inst = (struct instance){ .tenant = xstrdup(tenant),
				   .label = xasprintf("tenant=%s", tenant),
				   .metadata = json_incref(metadata),
				   .references = 1,
				   .state = { .secrets = json_incref(secrets),
					      .active_ms = now_ms() },
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .sandbox = SANDBOX_INIT,
				   .keeper = -1 };
	(void)snprintf(inst->id, sizeof(inst->id), "%s", id);
	list_init(&inst->in_all);
	return inst;
}

void instance_register(struct instance *inst)
{
	scoped_lock(&instances_lock);
	inst->references++;
	list_append(&all, &inst->in_all);
	if (!tsearch(inst, &by_id, compare_ids))
		abort();
}

/* The caller has a reference, so ours is not the last. */
void instance_unregister(struct instance *inst)
{
	scoped_lock(&instances_lock);
	inst->state.is_gone = true;
	inst->state.is_awake = false;
	if (!list_linked(&inst->in_all))
		return;
	list_remove(&inst->in_all);
	tdelete(inst, &by_id, compare_ids);
	inst->references--;
}

struct instance *instance_find(const char *id, const char *tenant, struct err *e)
{
	scoped_lock(&instances_lock);
	struct instance **found = tfind(id, &by_id, compare_ids);

	if (!found || (tenant && strcmp((*found)->tenant, tenant) != 0))
		return fail_null(e, ERR_NOT_FOUND,
				 "sandbox %.100s was not found; it may have timed out", id);
	(*found)->references++;
	return *found;
}

struct buffer instances_select(bool (*wants)(struct instance *inst, void *context), void *context)
{
	struct buffer chosen = { 0 };

	scoped_lock(&instances_lock);
	list_for_each(struct instance, inst, &all, in_all) {
		if (wants && !wants(inst, context))
			continue;
		inst->references++;
		buffer_append(&chosen, &inst, sizeof(struct instance *));
	}
	return chosen;
}

void instances_unref(struct buffer *instances)
{
	for_each_instance(at, *instances)
		instance_unref(at);
	buffer_free(instances);
}

struct instance *instance_ref(struct instance *inst)
{
	scoped_lock(&instances_lock);
	inst->references++;
	return inst;
}

static bool was_last_reference(struct instance *inst)
{
	scoped_lock(&instances_lock);
	return --inst->references == 0;
}

void instance_unref(struct instance **reference)
{
	struct instance *inst = *reference;

	*reference = NULL;
	if (!inst || !was_last_reference(inst))
		return;
	fd_drop(&inst->keeper);
	sandbox_close(&inst->sandbox);
	store_collect_garbage();
	reservation_drop(&inst->reservation);
	instance_state_free(&inst->state);
	buffer_free(&inst->samples);
	json_decref(inst->metadata);
	free(inst->tenant);
	free(inst->label);
	free(inst);
}

struct instance_state instance_state(struct instance *inst)
{
	scoped_lock(&instances_lock);
	json_incref(inst->state.secrets);
	return inst->state;
}

void instance_state_free(struct instance_state *view)
{
	json_decref(view->secrets);
}
