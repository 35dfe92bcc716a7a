#include "service/core/capacity.h"

#include <sys/statvfs.h>

#include "service/core/disk_usage.h"

#define DISK_RESERVE (256 * MiB)
#define SANDBOXES_MAX 100000

static void accrue_usage(struct account *account)
{
	const uint64_t now = monotonic_ns() / NS_PER_MS;
	const json_int_t ms = (json_int_t)(now - account->metered_until_ms);

	account->unstored.run_ms += ms * account->awake;
	account->unstored.cpu_ms += ms * account->cpus;
	account->unstored.mib_ms += ms * account->awake_mib;
	account->metered_until_ms = now;
}

static int64_t cost_mib(const struct reservation *reservation)
{
	return reservation->awake_mib ? reservation->awake_mib + GUEST_OVERHEAD_MIB : 0;
}

static void add(struct service *service, const struct reservation *reservation, int64_t sign)
{
	struct account *account = reservation->account;

	service->host.mib += sign * cost_mib(reservation);
	service->host.sandboxes += sign * reservation->sandboxes;
	if (!account) {
		service->host.pools_mib += sign * cost_mib(reservation);
		service->host.pools_sandboxes += sign * reservation->sandboxes;
		return;
	}
	accrue_usage(account);
	account->sandboxes += sign * reservation->sandboxes;
	account->promised_mib += sign * reservation->promised_mib;
	account->awake += sign * (reservation->awake_mib != 0);
	account->awake_mib += sign * reservation->awake_mib;
	account->cpus += sign * reservation->cpus;
}

/* Warm sandboxes give way to tenants and to runs, so neither counts them. */
static int64_t tenants_mib(const struct service *service)
{
	return service->host.mib - service->host.pools_mib;
}

static void replace(struct service *service, struct reservation *reservation,
		    struct reservation with)
{
	const int64_t before = tenants_mib(service);

	add(service, reservation, -1);
	add(service, &with, 1);
	if (tenants_mib(service) != before)
		admission_set_service_mib(service->host.account, tenants_mib(service));
	*reservation = with;
}

static struct reservation make_reservation(struct service *service, const char *tenant,
					   enum reservation_level level, struct vm_size size)
{
	return (struct reservation){
		.service = service,
		.account = tenant ? account_of(&service->accounts, tenant) : NULL,
		.sandboxes = 1,
		.promised_mib = level >= RESERVED_ASLEEP ? size.memory_mib : 0,
		.awake_mib = level == RESERVED_AWAKE ? size.memory_mib : 0,
		.cpus = level == RESERVED_AWAKE ? size.cpus : 0,
	};
}

void reservation_replace(struct reservation *reservation, struct reservation with)
{
	struct service *service = reservation->service ?: with.service;

	if (!service)
		return;

	scoped_lock(&service->accounts.lock);
	replace(service, reservation, with);
}

void reservation_set(struct service *service, struct reservation *reservation, const char *tenant,
		     enum reservation_level level, struct vm_size size)
{
	reservation_replace(reservation, make_reservation(service, tenant, level, size));
}

void reservation_drop(struct reservation *reservation)
{
	reservation_replace(reservation, (struct reservation){ 0 });
}

int reservation_try(const struct reservation_change *change, struct err *e)
{
	const struct reservation *held = &change->held, *wanted = &change->wanted, none = { 0 };
	const struct reservation *own = held->account == wanted->account ? held : &none;
	const int64_t more_mib = (int64_t)wanted->promised_mib - own->promised_mib;
	const int64_t more_cost = cost_mib(wanted) - cost_mib(held);
	const struct account *account = wanted->account;
	const struct quota *quota = &change->quota;
	struct service *service = wanted->service;
	const int64_t limit_mib = capacity_limit_mib(service);

	scoped_lock(&service->accounts.lock);
	replace(service, change->target, *held);
	if (account && quota->sandboxes && !own->sandboxes &&
	    account->sandboxes + account->elsewhere.sandboxes >= quota->sandboxes)
		return fail_as(e, ERR_OVER_QUOTA,
			       "the quota of %lld sandboxes is used up; kill one",
			       quota->sandboxes);
	if (account && quota->memory_mib && more_mib > 0 &&
	    account->promised_mib + account->elsewhere.memory_mib + more_mib > quota->memory_mib)
		return fail_as(e, ERR_OVER_QUOTA,
			       "%" PRId64 " MiB more would pass the quota of %lld MiB of "
			       "memory; pause or kill a sandbox",
			       more_mib, quota->memory_mib);

	const int64_t taken_mib = account ? tenants_mib(service) : service->host.mib;
	const int64_t taken = service->host.sandboxes -
			      (account ? service->host.pools_sandboxes : 0);
	if ((more_cost > 0 && taken_mib + more_cost > limit_mib) ||
	    (!held->sandboxes && taken >= SANDBOXES_MAX))
		return fail_as(e, ERR_UNAVAILABLE,
			       "the host has no room for a sandbox of %u MiB; try again later",
			       wanted->awake_mib);
	replace(service, change->target, *wanted);
	return 0;
}

int reservation_request(struct service *service, struct reservation *reservation,
			const char *tenant, struct vm_size size, struct err *e)
{
	struct reservation_change change = { .target = reservation, .held = *reservation };

	change.wanted = make_reservation(service, tenant, RESERVED_AWAKE, size);
	if (tenant && quota_get(service->db, tenant, &change.quota, e) < 0)
		return -1;
	if (service->fleet.reserve && quota_is_set(&change.quota))
		return call_hook(service, reserve, &change, e);
	if (tenant && capacity_check_spending(service, tenant, e) < 0)
		return -1;
	return reservation_try(&change, e);
}

int capacity_check_spending(struct service *service, const char *tenant, struct err *e)
{
	struct account *account = account_of(&service->accounts, tenant);
	scoped_heap char *home = store_path(".");
	struct statvfs fs;
	struct quota quota;

	if (quota_get(service->db, tenant, &quota, e) < 0)
		return -1;

	const json_int_t run_ms = quota.run_s ? usage_run_ms(service->db, tenant, e) : 0;
	uint64_t bytes = quota.storage_mib ? disk_usage_of_shared_builds(service, tenant) : 0;
	if (run_ms < 0)
		return -1;
	if (statvfs(home, &fs) == 0 && fs.f_bavail * fs.f_frsize < DISK_RESERVE)
		return fail_as(e, ERR_UNAVAILABLE, "the host's disk is full; try again later");

	scoped_lock(&service->accounts.lock);
	accrue_usage(account);
	if (quota.run_s &&
	    run_ms + account->unstored.run_ms + account->elsewhere.run_ms >= quota.run_s * 1000)
		return fail_as(e, ERR_OVER_QUOTA,
			       "this month's quota of %lld s of run time is used up; ask "
			       "the operator for more",
			       quota.run_s);
	bytes += account->storage_bytes + account->pending_storage +
		 account->elsewhere.storage_bytes;
	if (quota.storage_mib && bytes >= quota.storage_mib * MiB)
		return fail_as(e, ERR_OVER_QUOTA,
			       "the quota of %lld MiB of storage is used up; kill a sandbox, "
			       "or delete a snapshot or template",
			       quota.storage_mib);
	return 0;
}

void capacity_measure_storage(struct service *service, const char *tenant)
{
	struct account *account = account_of(&service->accounts, tenant);
	const uint64_t bytes = disk_usage_of_tenant(service, tenant);

	scoped_lock(&service->accounts.lock);
	account->storage_bytes = (int64_t)bytes;
}

void capacity_update_storage(struct service *service, const char *tenant)
{
	struct quota quota;
	struct err ignored;

	if (quota_get(service->db, tenant, &quota, &ignored) == 0 && quota.storage_mib)
		capacity_measure_storage(service, tenant);
}

static int store_usage(struct service *service, struct account *account, struct err *e)
{
	pthread_mutex_lock(&service->accounts.lock);
	accrue_usage(account);

	const struct metered_usage use = account->unstored;
	pthread_mutex_unlock(&service->accounts.lock);
	if (!use.created && !use.run_ms)
		return 0;
	if (usage_add(service->db, account->tenant, use, e) < 0)
		return -1;

	scoped_lock(&service->accounts.lock);
	account->has_unpublished_days = true;
	account->unstored.created -= use.created;
	account->unstored.run_ms -= use.run_ms;
	account->unstored.cpu_ms -= use.cpu_ms;
	account->unstored.mib_ms -= use.mib_ms;
	return 0;
}

void capacity_flush(struct service *service)
{
	bool reaches_fleet = true;
	struct err e;

	scoped_lock(&service->flush_lock);
	for (struct account *account = service->accounts.first; account; account = account->next) {
		if (store_usage(service, account, &e) < 0)
			log_failure("usage", NULL, &e);
		capacity_update_storage(service, account->tenant);
		/* In an outage, each further account would only wait for the same time-out. */
		if (reaches_fleet && call_hook(service, sync_account, account, &e) < 0) {
			log_failure("usage", NULL, &e);
			reaches_fleet = e.code != ERR_UNAVAILABLE;
		}
	}
}

int64_t capacity_used_mib(struct service *service)
{
	scoped_lock(&service->accounts.lock);
	return service->host.mib;
}

int64_t capacity_limit_mib(const struct service *service)
{
	if (service->settings.memory_mib)
		return service->host.max_mib;
	return service->host.max_mib - (int64_t)admission_runs_mib(service->host.account);
}
