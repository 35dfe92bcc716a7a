/* wick key, wick quota and wick usage */
#include <signal.h>
#include <stdio.h>

#include "cli/print.h"
#include "cli/service/commands.h"
#include "service/fleet/gateway/key_cache.h"
#include "service/fleet/usage.h"
#include "service/serve.h"

static bool is_for_fleet(void)
{
	return getenv_or_null(BUCKET_VARIABLE);
}

/* Pushes a change to any fleet, or pulls before a change. A NULL @tenant stands for all. */
static int sync_tenant(struct replicas *store, const char *tenant, struct err *e)
{
	if (!is_for_fleet())
		return 0;
	if (tenant)
		return replica_sync(store, tenant, true, e);

	json_auto_t *all = bucket_list(TENANTS, e);
	for (size_t i = 0; i < json_array_size(all); i++) {
		if (replica_sync(store, text_in(all, i), true, e) < 0)
			return -1;
	}
	return all ? 0 : -1;
}

/* For a fleet, the database is an empty replica in memory. */
static int open_store(struct replicas *store, struct err *e)
{
	if (is_for_fleet() && fleet_open(false, e) < 0)
		return -1;
	store->db = is_for_fleet() ? db_open_in_memory(e) : service_open_store(false, e);
	return store->db ? 0 : -1;
}

static int add_key(const struct options *options, struct err *e)
{
	const char *tenant = options->operands[0] ?: DEFAULT_TENANT;
	struct replicas store = { 0 };
	char key[KEY_SIZE];

	if (open_store(&store, e) < 0 || sync_tenant(&store, tenant, e) < 0 ||
	    key_add(store.db, tenant, key, e) < 0 ||
	    (is_for_fleet() && fleet_key_announce(key, tenant, e) < 0) ||
	    sync_tenant(&store, tenant, e) < 0)
		return -1;
	return puts(key) < 0;
}

const struct subcommand key_add_command = {
	.name = "key add",
	.help = "Usage: wick key add [TENANT]\n"
		"Print a new API key for 'wick serve'. Only its hash is stored. The keys of a "
		"tenant\n"
		"(by default '" DEFAULT_TENANT
		"') share its sandboxes, templates, secrets and quota.\n",
	.operands_max = 1,
	.run = add_key,
};

static int list_keys(const struct options *options, struct err *e)
{
	struct replicas store = { 0 };

	if (open_store(&store, e) < 0 || sync_tenant(&store, NULL, e) < 0)
		return -1;

	json_auto_t *keys = keys_list(store.db, e);
	if (!keys)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(keys));
	printf("%-12s  %-16s  %-16s  %s\n", "KEY", "CREATED", "REVOKED", "TENANT");
	for (size_t i = 0; i < json_array_size(keys); i++) {
		json_t *key = json_array_get(keys, i);
		scoped_heap char *created = date_at(key, "created"),
				 *revoked = date_at(key, "revoked");

		printf("%-12s  %-16s  %-16s  %s\n", text_at(key, "id"), created,
		       number_at(key, "revoked") ? revoked : "-", text_at(key, "tenant"));
	}
	return 0;
}

const struct subcommand key_ls_command = {
	.name = "key ls",
	.help = "Usage: wick key ls [--json]\nList the API keys, by their first characters.\n",
	.options = OPTIONS(OPTION_JSON),
	.run = list_keys,
};

/* A node that is not reached reads the bucket by itself, so the key is revoked in any case. */
static void notify_nodes(const char *tenant)
{
	struct err e;

	(void)signal(SIGPIPE, SIG_IGN);

	json_auto_t *failures = fleet_keys_notify_nodes(tenant, &e);
	if (failures && !json_array_size(failures))
		return;
	say("the key is revoked, but its tokens work on some nodes until those next read the "
	    "bucket, which they do every 5 s");
	if (!failures)
		say("%s", e.text);
	for (size_t i = 0; i < json_array_size(failures); i++)
		say("%s", text_in(failures, i));
}

static int revoke_key(const struct options *options, struct err *e)
{
	struct replicas store = { 0 };

	if (open_store(&store, e) < 0 || sync_tenant(&store, NULL, e) < 0)
		return -1;

	scoped_heap char *tenant = key_revoke(store.db, options->operands[0], e);
	if (!tenant || sync_tenant(&store, tenant, e) < 0)
		return -1;
	if (is_for_fleet())
		notify_nodes(tenant);
	return 0;
}

const struct subcommand key_rm_command = {
	.name = "key rm",
	.help = "Usage: wick key rm KEY\n"
		"Revoke a key at once. Give it whole, or as 'wick key ls' shows it. The tokens,\n"
		"signed URLs and open streams that were got with it end too. The tenant's "
		"sandboxes\n"
		"go on, and its other keys can connect to them.\n",
	.operands_min = 1,
	.operands_max = 1,
	.run = revoke_key,
};

static int set_quota(const struct options *options, struct err *e)
{
	const char *tenant = options->operands[0];
	struct replicas store = { 0 };
	struct quota old;

	if (open_store(&store, e) < 0 || sync_tenant(&store, tenant, e) < 0 ||
	    quota_get(store.db, tenant, &old, e) < 0)
		return -1;

	const struct quota new = {
		.sandboxes = options_number(options, OPTION_MAX_SANDBOXES, old.sandboxes),
		.memory_mib = options_number(options, OPTION_MAX_MEMORY, old.memory_mib),
		.storage_mib = options_number(options, OPTION_MAX_STORAGE, old.storage_mib),
		.run_s = options_number(options, OPTION_MAX_RUN_TIME, old.run_s)
	};
	if (quota_set(store.db, tenant, &new, e) < 0 || sync_tenant(&store, tenant, e) < 0)
		return -1;
	return print_json(json_pack("{ss sI sI sI sI}", "tenant", tenant, "max_sandboxes",
				    new.sandboxes, "max_memory_mib", new.memory_mib,
				    "max_storage_mib", new.storage_mib, "max_run_time_s",
				    new.run_s));
}

const struct subcommand quota_command = {
	.name = "quota",
	.help = "Usage: wick quota TENANT [OPTION]...\n"
		"Change a tenant's quota, and print it. 0, the default, is no limit.\n"
		"\n"
		"  --max-sandboxes N   paused ones included\n"
		"  --max-memory MIB    of those that are not paused\n"
		"  --max-storage MIB   of its sandboxes, snapshots, templates and uploads\n"
		"  --max-run-time S    of all its sandboxes together, in a calendar month\n",
	.options = OPTIONS(OPTION_MAX_SANDBOXES, OPTION_MAX_MEMORY, OPTION_MAX_STORAGE,
			   OPTION_MAX_RUN_TIME),
	.operands_min = 1,
	.operands_max = 1,
	.run = set_quota,
};

static int export_usage(const struct options *options, struct err *e)
{
	const char *since = options->text[OPTION_SINCE], *tenant = options->operands[0];
	struct replicas store = { 0 };

	if (since &&
	    (strlen(since) != strlen("2000-01-01") || !strptime(since, "%F", &(struct tm){ 0 })))
		return fail(e, "--since '%s' is invalid; give a day, such as 2026-01-31", since);
	if (open_store(&store, e) < 0)
		return -1;

	json_auto_t *rows = is_for_fleet() ? fleet_usage_rows(NULL, tenant, e) :
					     usage_rows(store.db, tenant, e);
	json_auto_t *days = usage_add_up(store.db, rows, since, e);
	if (!days)
		return -1;
	if (options->text[OPTION_JSON])
		return print_json(json_incref(days));
	puts("day,tenant,sandboxes_created,run_s,vcpu_s,memory_mib_s");
	for (size_t i = 0; i < json_array_size(days); i++) {
		json_t *day = json_array_get(days, i);

		printf("%s,%s,%lld,%lld,%lld,%lld\n", text_at(day, "day"), text_at(day, "tenant"),
		       number_at(day, "sandboxes_created"), number_at(day, "run_s"),
		       number_at(day, "vcpu_s"), number_at(day, "memory_mib_s"));
	}
	return 0;
}

const struct subcommand usage_command = {
	.name = "usage",
	.help = "Usage: wick usage [--since DAY] [--json] [TENANT]\n"
		"Print what each tenant has used on each day, in UTC, as CSV.\n",
	.options = OPTIONS(OPTION_SINCE, OPTION_JSON),
	.operands_max = 1,
	.run = export_usage,
};
