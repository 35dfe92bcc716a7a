#include "service/core/instance.h"

#include <search.h>

_Static_assert(offsetof(struct instance, id) == 0, "an instance is its own key");

static int compare_ids(const void *a, const void *b)
{
	return strcmp(a, b);
}

struct instance *instance_new(struct service *service, const char *id, const char *tenant,
			      json_t *metadata, json_t *secrets)
{
	struct instance *inst = xzalloc(sizeof(*inst));

	*inst = (struct instance){ .service = service,
				   .tenant = xstrdup(tenant),
				   .labels = { xasprintf("tenant=%s", tenant) },
				   .metadata = json_incref(metadata),
				   .references = 1,
				   .state = { .secrets = json_incref(secrets),
					      .active_ms = now_ms() },
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .keeper = -1 };
	memcpy(inst->id, id, strnlen(id, ID_SIZE - 1));
	list_init(&inst->in_service);
	return inst;
}

void instance_register(struct instance *inst)
{
	scoped_lock(&inst->service->lock);
	inst->references++;
	list_append(&inst->service->instances, &inst->in_service);
	if (!tsearch(inst, &inst->service->instances_by_id, compare_ids))
		abort();
}

/* The caller has a reference, so the service's is not the last. */
void instance_unregister(struct instance *inst)
{
	scoped_lock(&inst->service->lock);
	inst->state.is_gone = true;
	inst->state.is_awake = false;
	if (!list_linked(&inst->in_service))
		return;
	list_remove(&inst->in_service);
	tdelete(inst, &inst->service->instances_by_id, compare_ids);
	inst->references--;
}

struct instance *instance_ref(struct instance *inst)
{
	inst->references++;
	return inst;
}

void instance_unref(struct instance **reference)
{
	struct instance *inst = *reference;

	*reference = NULL;
	if (!inst || --inst->references)
		return;
	fd_drop(&inst->keeper);
	sandbox_close(&inst->sandbox);
	store_collect_garbage();
	reservation_drop(&inst->reservation);
	instance_state_free(&inst->state);
	buffer_free(&inst->samples);
	json_decref(inst->metadata);
	free(inst->tenant);
	free(inst->labels[0]);
	free(inst);
}

int instance_fail_not_found(const char *id, struct err *e)
{
	return fail_as(e, ERR_NOT_FOUND, "sandbox %.100s was not found; it may have timed out", id);
}

struct instance *instance_find(struct service *service, const char *id, const char *tenant,
			       struct err *e)
{
	scoped_lock(&service->lock);
	struct instance **found = tfind(id, &service->instances_by_id, compare_ids);

	if (found && (!tenant || strcmp((*found)->tenant, tenant) == 0))
		return instance_ref(*found);
	instance_fail_not_found(id, e);
	return NULL;
}

struct instances instances_select(struct service *service, instance_filter *filter, void *context)
{
	struct buffer chosen = { 0 };

	scoped_lock(&service->lock);
	list_for_each(struct instance, inst, &service->instances, in_service) {
		if (!filter || filter(inst, context))
			buffer_append(&chosen, &(void *){ instance_ref(inst) }, sizeof(void *));
	}
	return (struct instances){ .items = (void *)chosen.bytes,
				   .count = chosen.len / sizeof(void *) };
}

void instances_unref(struct instances *instances)
{
	for (size_t i = 0; i < instances->count; i++)
		instance_unref(&instances->items[i]);
	free(instances->items);
}

bool instance_has_idempotency_key(struct instance *inst, void *name)
{
	return strcmp(text_in(json_object_get(inst->metadata, "attempt"), 0), name) == 0;
}

void instance_touch(struct instance *inst, int more_users)
{
	scoped_lock(&inst->service->lock);
	inst->state.active_ms = now_ms();
	inst->state.users += more_users;
}

struct instance_state instance_state(struct instance *inst)
{
	scoped_lock(&inst->service->lock);
	json_incref(inst->state.secrets);
	return inst->state;
}

void instance_state_free(struct instance_state *state)
{
	json_decref(state->secrets);
}
