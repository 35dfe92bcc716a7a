#include "service/tenants/accounts.h"

#define FEW_REQUESTS 16
#define REQUEST_MEMORY_MAX GiB
#define UNCOUNTED_MEMORY (128 * KiB) /* so that a usual request never waits for others */

struct account *account_of(struct accounts *accounts, const char *tenant)
{
	scoped_lock(&accounts->lock);
	for (struct account *account = accounts->first; account; account = account->next) {
		if (strcmp(account->tenant, tenant) == 0)
			return account;
	}

	struct account *account = xzalloc(sizeof(*account));
	*account = (struct account){ .next = accounts->first,
				     .tenant = xstrdup(tenant),
				     .exchange_lock = PTHREAD_MUTEX_INITIALIZER };
	accounts->first = account;
	return account;
}

/* A tenant may have half of what the others leave, so however much they take, some is left. */
static bool is_fair(uint64_t wanted, uint64_t held_by_others, uint64_t all)
{
	return 2 * wanted + held_by_others <= all;
}

/*
 * Tenants share eight tenths of the connections. Another tenth is for tenants with few open
 * requests, and the last for clients that have yet to show a key.
 */
int budget_begin(struct budget *budget, struct accounts *accounts, const char *tenant,
		 struct err *e)
{
	struct account *account = account_of(accounts, tenant);

	scoped_lock(&accounts->lock);
	const uint64_t tenth = accounts->connections_max / 10, own = account->requests;
	if (!is_fair(own + 1, accounts->requests - own, 8 * tenth) &&
	    (own >= FEW_REQUESTS || accounts->requests >= 9 * tenth))
		return fail_as(e, ERR_OVER_QUOTA,
			       "%" PRIu64 " requests and streams are open, which is all of the "
			       "tenant's share; end some",
			       own);
	account->requests++;
	accounts->requests++;
	*budget = (struct budget){ .accounts = accounts, .account = account };
	return 0;
}

int budget_take_memory(struct budget *budget, uint64_t bytes, struct err *e)
{
	if (bytes <= max_u64(budget->memory, UNCOUNTED_MEMORY))
		return 0;

	scoped_lock(&budget->accounts->lock);
	const uint64_t more = bytes - budget->memory, held = budget->account->request_memory;
	if (!is_fair(held + more, budget->accounts->request_memory - held, REQUEST_MEMORY_MAX))
		return fail_as(e, ERR_UNAVAILABLE,
			       "too many large requests and answers are under way; try again");
	budget->account->request_memory += more;
	budget->accounts->request_memory += more;
	budget->memory = bytes;
	return 0;
}

void budget_set_storage(struct budget *budget, uint64_t bytes)
{
	scoped_lock(&budget->accounts->lock);
	budget->account->pending_storage += bytes - budget->storage;
	budget->storage = bytes;
}

void budget_end(struct budget *budget)
{
	if (!budget->account)
		return;

	scoped_lock(&budget->accounts->lock);
	budget->account->requests--;
	budget->account->request_memory -= budget->memory;
	budget->account->pending_storage -= budget->storage;
	budget->accounts->requests--;
	budget->accounts->request_memory -= budget->memory;
	*budget = (struct budget){ 0 };
}
