#include "service/core/service.h"

struct service *service_new(const struct service_settings *settings, struct err *e)
{
	json_auto_t *policy = network_make(&settings->network, e);

	if (!policy)
		return NULL;

	const int account = admission_open(e);
	if (account < 0)
		return NULL;

	/* Zeros are the initializers of mutexes and conditions, in glibc and in musl. */
	struct service *service = xzalloc(sizeof(*service));
	service->settings = *settings;
	service->network_policy = json_incref(policy);
	service->host.account = account;
	service->host.max_mib = settings->memory_mib ?: (int64_t)admission_budget_mib();
	service->event_counts = json_object();
	service->pending_creates = json_object();
	list_init(&service->pools.all);
	list_init(&service->instances);
	return service;
}

void service_count_event(struct service *service, const char *event)
{
	scoped_lock(&service->lock);
	counter_add(service->event_counts, event, 1);
}

const char *service_make_id(const struct service *service, char id[ID_SIZE])
{
	random_id(id);
	return memcpy(id, service->id_prefix, strnlen(service->id_prefix, NODE_TAG_LEN));
}
