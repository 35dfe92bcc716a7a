#include "service/core/capacity.h"

#include <inttypes.h>
#include <sys/statvfs.h>

#include "base/list.h"
#include "sandbox/store/host_memory.h"
#include "sandbox/store/store.h"
#include "service/core/disk_usage.h"
#include "service/fleet/replication.h"
#include "service/fleet/usage.h"
#include "service/http/connections.h"
#include "service/tenants/api_keys.h"

#define USAGE_PERIOD_NS (30 * NS_PER_S) /* at which a node tells the bucket */
#define HOST_RESERVE_MIB 512
#define DISK_RESERVE (256 * MiB)
#define SANDBOXES_MAX 100000
#define FEW_REQUESTS 16
#define REQUESTS_MEMORY_MAX GiB
#define FREE_MEMORY (128 * KiB) /* so that a usual request never waits for others */

struct account {
	struct list in_all;
	char *tenant;
	int64_t sandboxes, promised_mib, awake, awake_mib, cpus;
	uint64_t storage_bytes, requests;
	struct budget burdens; /* their sum */
	struct use unsettled;
	uint64_t counted_until_ms;

	/* In a fleet. */
	struct holding elsewhere;
	pthread_mutex_t lock; /* for an exchange */
	struct holding told;
	uint64_t word_left_at, usage_told_at; /* these three are capacity_settle()'s alone */
	bool has_untold_usage;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list accounts = { .next = &accounts, .prev = &accounts }; /* which only grows */
static int64_t host_mib, host_mib_max, host_sandboxes;
static int64_t pools_mib, pools_sandboxes; /* their part of the host's */
static uint64_t requests, requests_memory;

void capacity_open(void)
{
	const uint64_t all = host_memory_mib();

	host_mib_max =
		settings.memory_mib ?:
			(int64_t)(all - min_u64(max_u64(all / 10, HOST_RESERVE_MIB), all / 2));
}

static struct account *find_account(const char *tenant)
{
	if (!tenant)
		return NULL;
	list_for_each(struct account, account, &accounts, in_all) {
		if (strcmp(account->tenant, tenant) == 0)
			return account;
	}

	struct account *account = xzalloc(sizeof(*account));
	*account = (struct account){ .tenant = xstrdup(tenant), .lock = PTHREAD_MUTEX_INITIALIZER };
	list_append(&accounts, &account->in_all);
	return account;
}

static void count_use(struct account *account)
{
	const uint64_t now = monotonic_ns() / NS_PER_MS;
	const json_int_t ms = (json_int_t)(now - account->counted_until_ms);

	account->unsettled.run_ms += ms * account->awake;
	account->unsettled.cpu_ms += ms * account->cpus;
	account->unsettled.mib_ms += ms * account->awake_mib;
	account->counted_until_ms = now;
}

static int64_t cost_mib(const struct reservation *reservation)
{
	return reservation->awake_mib ? reservation->awake_mib + GUEST_OVERHEAD_MIB : 0;
}

static void add(const struct reservation *reservation, int64_t sign)
{
	struct account *account = reservation->account;

	host_mib += sign * cost_mib(reservation);
	host_sandboxes += sign * reservation->sandboxes;
	if (!account) {
		pools_mib += sign * cost_mib(reservation);
		pools_sandboxes += sign * reservation->sandboxes;
		return;
	}
	count_use(account);
	account->sandboxes += sign * reservation->sandboxes;
	account->promised_mib += sign * reservation->promised_mib;
	account->awake += sign * (reservation->awake_mib != 0);
	account->awake_mib += sign * reservation->awake_mib;
	account->cpus += sign * reservation->cpus;
}

static struct reservation share_of(const char *tenant, enum share_state state, struct vm_size size)
{
	const bool is_awake = state == RESERVED_AWAKE;

	return (struct reservation){ .account = find_account(tenant),
				     .sandboxes = state != SHARE_NONE,
				     .promised_mib = state >= SHARE_ASLEEP ? size.memory_mib : 0,
				     .awake_mib = is_awake ? size.memory_mib : 0,
				     .cpus = is_awake ? size.cpus : 0 };
}

static void replace(struct reservation *reservation, struct reservation wanted)
{
	add(reservation, -1);
	add(&wanted, 1);
	*reservation = wanted;
}

void reservation_set(struct reservation *reservation, const char *tenant, enum share_state state,
		     struct vm_size size)
{
	scoped_lock(&lock);
	replace(reservation, share_of(tenant, state, size));
}

void reservation_drop(struct reservation *reservation)
{
	reservation_set(reservation, NULL, SHARE_NONE, (struct vm_size){ 0 });
}

static int check_growth(const struct reservation *held, const struct reservation *wanted,
			const struct quota *quota, struct err *e)
{
	const struct account *account = wanted->account;
	const struct reservation none = { 0 }, *own = held->account == account ? held : &none;
	const int64_t more_mib = (int64_t)wanted->promised_mib - own->promised_mib;
	const int64_t more_cost = cost_mib(wanted) - cost_mib(held);
	const int64_t taken_mib = host_mib - (account ? pools_mib : 0);
	const int64_t taken_sandboxes = host_sandboxes - (account ? pools_sandboxes : 0);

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
	if ((more_cost > 0 && taken_mib + more_cost > host_mib_max) ||
	    (!held->sandboxes && taken_sandboxes >= SANDBOXES_MAX))
		return fail_as(e, ERR_UNAVAILABLE,
			       "the host has no room for a sandbox of %u MiB; try again later",
			       wanted->awake_mib);
	return 0;
}

static struct account *account_of(const char *tenant)
{
	scoped_lock(&lock);
	return find_account(tenant);
}

static bool is_shared_with_fleet(const struct quota *quota)
{
	return settings.node &&
	       (quota->sandboxes || quota->memory_mib || quota->storage_mib || quota->run_s);
}

static struct holding holding_here(const struct account *account, json_int_t run_ms)
{
	scoped_lock(&lock);
	return (struct holding){ .sandboxes = account->sandboxes,
				 .memory_mib = account->promised_mib,
				 .storage_bytes = (json_int_t)account->storage_bytes,
				 .run_ms = run_ms };
}

static bool is_told(const struct account *account, struct holding here)
{
	return memcmp(&here, &account->told, sizeof(here)) == 0;
}

/* In the account's turn. Unless it @listens, it is silent while nothing has changed here. */
static int exchange(struct account *account, bool listens, struct err *e)
{
	const struct holding here = holding_here(account, usage_run_ms(account->tenant, e));
	struct holding elsewhere;

	if (!listens && is_told(account, here))
		return 0;
	if (here.run_ms < 0 || holding_exchange(account->tenant, here, &elsewhere, e) < 0)
		return -1;
	account->told = here;

	scoped_lock(&lock);
	account->elsewhere = elsewhere;
	return 0;
}

static void restore(struct reservation *reservation, struct reservation held)
{
	scoped_lock(&lock);
	replace(reservation, held);
}

/* Goes from @held to the state asked for, or stays with @held. */
static int grow(struct reservation *reservation, struct reservation held, const char *tenant,
		enum share_state state, struct vm_size size, const struct quota *quota,
		struct err *e)
{
	scoped_lock(&lock);
	const struct reservation wanted = share_of(tenant, state, size);

	replace(reservation, held);
	if (check_growth(reservation, &wanted, quota, e) < 0)
		return -1;
	replace(reservation, wanted);
	return 0;
}

int share_ask(struct reservation *reservation, const char *tenant, enum share_state state,
	      struct vm_size size, struct err *e)
{
	const struct reservation held = *reservation;
	struct quota quota = { 0 };
	struct err ignored; /* the next settling says it again */

	if (tenant && quota_get(tenant, &quota, e) < 0)
		return -1;
	if (!is_shared_with_fleet(&quota))
		return (tenant ? capacity_check_spending(tenant, e) : 0) ?:
			       grow(reservation, held, tenant, state, size, &quota, e);

	/* It is checked once more when the other nodes can see it. */
	struct account *account = account_of(tenant);
	scoped_lock(&account->lock);
	if (exchange(account, true, e) < 0 || capacity_check_spending(tenant, e) < 0 ||
	    grow(reservation, held, tenant, state, size, &quota, e) < 0)
		return -1;
	if (exchange(account, false, e) == 0 &&
	    grow(reservation, held, tenant, state, size, &quota, e) == 0)
		return 0;
	restore(reservation, held);
	(void)!exchange(account, false, &ignored);
	return -1;
}

int capacity_tell_fleet(const char *tenant, bool listens, struct err *e)
{
	struct account *account = account_of(tenant);
	struct quota quota;

	if (quota_get(tenant, &quota, e) < 0)
		return -1;
	if (!is_shared_with_fleet(&quota))
		return 0;

	scoped_lock(&account->lock);
	return exchange(account, listens, e);
}

/* A tenant may have half of what the others leave, so however much they take, some is left. */
static bool is_fair(uint64_t wanted, uint64_t held_by_others, uint64_t all)
{
	return 2 * wanted + held_by_others <= all;
}

/*
 * Tenants share eight tenths of the connections. Another tenth is for those that have few
 * requests open, and the last for clients that have yet to show a key.
 */
static bool may_open_request(const struct account *account)
{
	const uint64_t tenth = connections_max() / 10;

	return is_fair(account->requests + 1, requests - account->requests, 8 * tenth) ||
	       (account->requests < FEW_REQUESTS && requests < 9 * tenth);
}

int budget_begin(struct budget *budget, const char *tenant, struct err *e)
{
	scoped_lock(&lock);
	struct account *account = find_account(tenant);

	if (!may_open_request(account))
		return fail_as(e, ERR_OVER_QUOTA,
			       "%" PRIu64 " requests and streams are open, which is all of the "
			       "tenant's share; end some",
			       account->requests);
	account->requests++;
	requests++;
	budget->account = account;
	return 0;
}

int budget_take_memory(struct budget *budget, uint64_t bytes, struct err *e)
{
	if (bytes <= max_u64(budget->memory, FREE_MEMORY))
		return 0;

	scoped_lock(&lock);
	const uint64_t more = bytes - budget->memory, held = budget->account->burdens.memory;
	if (!is_fair(held + more, requests_memory - held, REQUESTS_MEMORY_MAX))
		return fail_as(e, ERR_UNAVAILABLE,
			       "too many large requests and answers are under way; try again");
	budget->account->burdens.memory += more;
	requests_memory += more;
	budget->memory = bytes;
	return 0;
}

void budget_set_storage(struct budget *budget, uint64_t bytes)
{
	scoped_lock(&lock);
	budget->account->burdens.storage += bytes - budget->storage;
	budget->storage = bytes;
}

void budget_end(struct budget *budget)
{
	struct account *account = budget->account;

	if (!account)
		return;

	scoped_lock(&lock);
	account->requests--;
	requests--;
	account->burdens.memory -= budget->memory;
	account->burdens.storage -= budget->storage;
	requests_memory -= budget->memory;
	*budget = (struct budget){ 0 };
}

int capacity_check_spending(const char *tenant, struct err *e)
{
	scoped_heap char *home = store_path(".");
	struct statvfs fs;
	struct quota quota;

	if (quota_get(tenant, &quota, e) < 0)
		return -1;

	const json_int_t run_ms = quota.run_s ? usage_run_ms(tenant, e) : 0;
	const uint64_t shared_bytes = quota.storage_mib && settings.node ?
					      disk_usage_of_builds(tenant) :
					      0;
	if (run_ms < 0)
		return -1;
	if (statvfs(home, &fs) == 0 && fs.f_bavail * fs.f_frsize < DISK_RESERVE)
		return fail_as(e, ERR_UNAVAILABLE, "the host's disk is full; try again later");

	scoped_lock(&lock);
	struct account *account = find_account(tenant);
	count_use(account);
	if (quota.run_s &&
	    run_ms + account->unsettled.run_ms + account->elsewhere.run_ms >= quota.run_s * 1000)
		return fail_as(e, ERR_OVER_QUOTA,
			       "this month's quota of %lld s of run time is used up; ask "
			       "the operator for more",
			       quota.run_s);
	if (quota.storage_mib && account->storage_bytes + account->burdens.storage +
						 account->elsewhere.storage_bytes + shared_bytes >=
					 quota.storage_mib * MiB)
		return fail_as(e, ERR_OVER_QUOTA,
			       "the quota of %lld MiB of storage is used up; kill a sandbox, "
			       "or delete a snapshot or template",
			       quota.storage_mib);
	return 0;
}

static void weigh(const char *tenant)
{
	const uint64_t bytes = disk_usage_of_tenant(tenant);

	scoped_lock(&lock);
	find_account(tenant)->storage_bytes = bytes;
}

void capacity_measure_storage(const char *tenant)
{
	struct quota quota;
	struct err ignored;

	if (quota_get(tenant, &quota, &ignored) == 0 && quota.storage_mib)
		weigh(tenant);
}

void capacity_count_creation(const char *tenant)
{
	scoped_lock(&lock);
	find_account(tenant)->unsettled.created++;
}

static void settle(struct account *account)
{
	struct use *left = &account->unsettled;
	struct err e;

	pthread_mutex_lock(&lock);
	count_use(account);

	const struct use use = *left;
	pthread_mutex_unlock(&lock);
	if (!use.created && !use.run_ms)
		return;
	if (usage_add(account->tenant, &use, &e) < 0) {
		log_failure("usage", NULL, &e);
		return;
	}

	scoped_lock(&lock);
	account->has_untold_usage = true;
	*left = (struct use){ .created = left->created - use.created,
			      .run_ms = left->run_ms - use.run_ms,
			      .cpu_ms = left->cpu_ms - use.cpu_ms,
			      .mib_ms = left->mib_ms - use.mib_ms };
}

static bool is_awake(const struct account *account)
{
	scoped_lock(&lock);
	return account->awake;
}

/* Where nothing of a tenant's runs, no new quota is heard of. So that node tells without one. */
static int leave_word(struct account *account, struct err *e)
{
	scoped_lock(&account->lock);
	if (monotonic_ns() < account->word_left_at + USAGE_PERIOD_NS ||
	    is_told(account, holding_here(account, usage_run_ms(account->tenant, e))))
		return 0;
	weigh(account->tenant);
	account->word_left_at = monotonic_ns();
	return exchange(account, false, e);
}

/* A tenant that runs here must hear of a new quota or secret without a call to this node. */
static int settle_with_fleet(struct account *account, struct err *e)
{
	const bool listens = is_awake(account);

	if ((listens ? replica_pull(account->tenant, e) : leave_word(account, e)) < 0 ||
	    capacity_tell_fleet(account->tenant, listens, e) < 0)
		return -1;
	if (!account->has_untold_usage ||
	    (!is_draining && monotonic_ns() < account->usage_told_at + USAGE_PERIOD_NS))
		return 0;
	if (fleet_usage_publish(account->tenant, e) < 0)
		return -1;
	account->has_untold_usage = false;
	account->usage_told_at = monotonic_ns();
	return 0;
}

static struct list *next_account(const struct list *at)
{
	scoped_lock(&lock);
	return at->next;
}

void capacity_settle(void)
{
	static pthread_mutex_t settling = PTHREAD_MUTEX_INITIALIZER;
	bool reaches_bucket = settings.node;
	struct err e;

	scoped_lock(&settling);
	for (struct list *at = &accounts; (at = next_account(at)) != &accounts;) {
		struct account *account = container_of(at, struct account, in_all);

		settle(account);
		capacity_measure_storage(account->tenant);
		/* After one failure, the others would only wait for the same. */
		if (reaches_bucket && settle_with_fleet(account, &e) < 0) {
			log_failure("usage", NULL, &e);
			reaches_bucket = e.code != ERR_UNAVAILABLE;
		}
	}
}

bool capacity_is_exceeded(void)
{
	scoped_lock(&lock);
	return host_mib > host_mib_max;
}

uint64_t capacity_used_mib(void)
{
	scoped_lock(&lock);
	return host_mib;
}

uint64_t capacity_mib(void)
{
	return host_mib_max;
}
