#include "service/fleet/usage.h"

#include "service/fleet/nomad.h"

#define QUOTA_USAGE "holdings/" /* then TENANT: an entry for each node's tag */
#define DAILY_USAGE "usage/"	/* then TENANT/TAG */
#define PUBLISH_PERIOD_NS (30 * NS_PER_S)

static json_int_t this_month(void)
{
	struct tm now;

	(void)gmtime_r(&(time_t){ time(NULL) }, &now);
	return (now.tm_year + 1900) * 100LL + now.tm_mon + 1;
}

struct exchange {
	const struct node *node;
	struct quota_usage here;
};

/* Of a node that has left, only the run time counts. Another tag at our address is such a node. */
static int write_entry(json_t *all, void *context, struct err *e)
{
	const struct node *node = ((struct exchange *)context)->node;
	const struct quota_usage *here = &((struct exchange *)context)->here;
	const char *tag;
	json_t *entry;
	void *next;

	json_object_set_new(all, node->tag,
			    json_pack("{ss sI sI sI sI sI}", "address", node->address, "sandboxes",
				      here->sandboxes, "memory_mib", here->memory_mib,
				      "storage_bytes", here->storage_bytes, "run_ms", here->run_ms,
				      "month", this_month()));
	json_object_foreach_safe(all, next, tag, entry) {
		const char *address = text_at(entry, "address");
		const json_int_t month = number_at(entry, "month"),
				 run_ms = number_at(entry, "run_ms");

		if (month < this_month() && !nomad_lists(address))
			json_object_del(all, tag);
		else if (strcmp(address, node->address) == 0 && strcmp(tag, node->tag) != 0)
			json_object_set_new(all, tag,
					    json_pack("{sI sI}", "run_ms", run_ms, "month", month));
	}
	return 0;
}

static struct quota_usage sum_others(json_t *all, const char *own_tag)
{
	struct quota_usage sum = { 0 };
	const char *tag;
	json_t *entry;

	json_object_foreach(all, tag, entry) {
		if (strcmp(tag, own_tag) == 0)
			continue;
		if (number_at(entry, "month") == this_month())
			sum.run_ms += number_at(entry, "run_ms");
		if (!nomad_lists(text_at(entry, "address")))
			continue;
		sum.sandboxes += number_at(entry, "sandboxes");
		sum.memory_mib += number_at(entry, "memory_mib");
		sum.storage_bytes += number_at(entry, "storage_bytes");
	}
	return sum;
}

/* Returns whether @here differs from what was last published. Its run time is -1 on failure. */
static bool has_changed(struct service *service, const struct account *account,
			struct quota_usage *here, struct err *e)
{
	here->run_ms = usage_run_ms(service->db, account->tenant, e);

	scoped_lock(&service->accounts.lock);
	here->sandboxes = account->sandboxes;
	here->memory_mib = account->promised_mib;
	here->storage_bytes = account->storage_bytes;
	return memcmp(here, &account->published, sizeof(*here)) != 0;
}

/*
 * Publishes what the tenant holds here, and atomically learns what it holds elsewhere. So of two
 * nodes that grow at once, one sees the other. The caller holds the account's exchange lock.
 */
static int exchange(struct node *node, struct account *account, bool listens, struct err *e)
{
	scoped_document all = document_at(QUOTA_USAGE, account->tenant);
	struct exchange ours = { .node = node };

	if (!has_changed(node->service, account, &ours.here, e) && !listens)
		return 0;
	if (ours.here.run_ms < 0 || document_change(&all, write_entry, &ours, e) < 0)
		return -1;
	account->published = ours.here;

	const struct quota_usage elsewhere = sum_others(all.json, node->tag);
	scoped_lock(&node->service->accounts.lock);
	account->elsewhere = elsewhere;
	return 0;
}

int fleet_usage_reserve(struct node *node, const struct reservation_change *change, struct err *e)
{
	struct account *account = change->wanted.account;
	struct err ignored; /* the next flush publishes it again */

	scoped_lock(&account->exchange_lock);
	if (exchange(node, account, true, e) < 0 ||
	    capacity_check_spending(node->service, account->tenant, e) < 0 ||
	    reservation_try(change, e) < 0)
		return -1;
	/* The quota is checked once more when the other nodes can see the reservation. */
	if (exchange(node, account, false, e) == 0 && reservation_try(change, e) == 0)
		return 0;
	reservation_replace(change->target, change->held);
	(void)!exchange(node, account, false, &ignored);
	return -1;
}

int fleet_usage_publish(struct node *node, const char *tenant, bool listens, struct err *e)
{
	struct account *account = account_of(&node->service->accounts, tenant);
	struct quota quota;

	if (quota_get(node->service->db, tenant, &quota, e) < 0)
		return -1;
	if (!quota_is_set(&quota))
		return 0;

	scoped_lock(&account->exchange_lock);
	return exchange(node, account, listens, e);
}

/*
 * A node refreshes a tenant's quota only while it runs one of their sandboxes. An idle node may
 * miss a new quota, so it always publishes its usage.
 */
static int publish_while_idle(struct node *node, struct account *account, struct err *e)
{
	scoped_lock(&account->exchange_lock);
	if (monotonic_ns() < account->idle_published_at + PUBLISH_PERIOD_NS ||
	    !has_changed(node->service, account, &(struct quota_usage){ 0 }, e))
		return 0;
	capacity_measure_storage(node->service, account->tenant);
	account->idle_published_at = monotonic_ns();
	return exchange(node, account, false, e);
}

static bool runs_here(struct service *service, const struct account *account)
{
	scoped_lock(&service->accounts.lock);
	return account->awake;
}

/* A tenant that runs here must get a new quota or secret without a request to this node. */
int fleet_usage_sync(struct node *node, struct account *account, struct err *e)
{
	const bool runs = runs_here(node->service, account);
	const char *tenant = account->tenant;

	if ((runs ? replica_sync(&node->replicas, tenant, true, e) :
		    publish_while_idle(node, account, e)) < 0 ||
	    fleet_usage_publish(node, tenant, runs, e) < 0)
		return -1;
	if (!account->has_unpublished_days ||
	    (!node->service->is_draining &&
	     monotonic_ns() < account->days_published_at + PUBLISH_PERIOD_NS))
		return 0;

	scoped_heap char *name = xasprintf("%s/%s", tenant, node->tag);
	json_t *rows = usage_rows(node->service->db, tenant, e);
	if (!rows || document_put(DAILY_USAGE, name, json_pack("{so}", "days", rows), e) < 0)
		return -1;
	account->has_unpublished_days = false;
	account->days_published_at = monotonic_ns();
	return 0;
}

json_t *fleet_usage_rows(struct node *node, const char *tenant, struct err *e)
{
	scoped_heap char *prefix = xasprintf(DAILY_USAGE "%s%s", tenant ?: "", tenant ? "/" : "");
	const char *name;

	if (tenant && tenant_check_name(tenant, e) < 0)
		return NULL;

	json_auto_t *all = documents_get_all(prefix, e);
	json_t *rows = all ? json_array() : NULL, *of_node;
	json_object_foreach(all, name, of_node)
		json_array_extend(rows, json_object_get(of_node, "days"));
	return rows;
}
