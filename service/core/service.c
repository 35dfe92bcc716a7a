#include "service/core/service.h"

#include "sandbox/store/host_memory.h"

#define HOST_RESERVE_MIB 512

struct service *service_new(const struct service_settings *settings, struct err *e)
{
	const uint64_t all_mib = host_memory_mib();
	const uint64_t reserve_mib = min_u64(max_u64(all_mib / 10, HOST_RESERVE_MIB), all_mib / 2);
	json_t *policy = network_make(&settings->network, e);

	if (!policy)
		return NULL;

	/* Zeros are the initializers of mutexes and conditions, in glibc and in musl. */
	struct service *service = xzalloc(sizeof(*service));
	service->settings = *settings;
	service->network_policy = policy;
	service->host.max_mib = settings->memory_mib ?: (int64_t)(all_mib - reserve_mib);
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
