#include "tests/unit/service/harness.h"

#include "service/core/recovery.h"

/* These last until the test's end, and are no leak. */
static struct service *services[4];
static struct instance *instances[16];
static size_t service_count, instance_count;

void use_store(const char *name)
{
	setenv("WICK_HOME", name, true);
}

static struct service *new_service(const char *store, unsigned guests_max, const char *pool)
{
	static const char template[] = "{\"version\":1,\"image\":\"any\",\"memory_mib\":120}";
	static char *templates[] = { TEMPLATE, NULL }, *pools[2];
	const struct service_settings settings = { .pools = pools,
						   .templates = templates,
						   .memory_mib = guests_max * GUEST_COST_MIB };

	pools[0] = (char *)pool;
	use_store(store);

	scoped_fd dir = store_open("templates/" TEMPLATE, &last_error);
	assert_ok(file_replace(dir, "template.json", template, strlen(template), IN_CACHE));
	assert_ok(file_replace(dir, "disk", "", 0, IN_CACHE));

	struct service *service = services[service_count++] = service_new(&settings, &last_error);
	service->db = db_open(&last_error);
	ck_assert_msg(service->db, "%s", last_error.text);
	return service;
}

struct service *start_service(unsigned guests_max, const char *pool)
{
	struct service *service = new_service("home", guests_max, pool);

	assert_ok(master_key_open(service->db, &last_error));
	assert_ok(pools_open(service, &last_error));
	assert_ok(recovery_run(service, &last_error));
	assert_ok(pools_start(service, &last_error));
	return service;
}

struct service *start_node(const char *name)
{
	if (!service_count) {
		file_put("master-key", "0123456789abcdef0123456789abcdef", 32);
		setenv(MASTER_KEY_VARIABLE, "master-key", true);
		setenv(BUCKET_VARIABLE, "http://127.0.0.1:1/fleet", true);
		setenv("AWS_REGION", "test", true);
		setenv("AWS_ACCESS_KEY_ID", "test", true);
		setenv("AWS_SECRET_ACCESS_KEY", "test", true);
		assert_ok(fleet_open(true, &last_error));
	}

	struct service *service = new_service(name, 8, NULL);
	ck_assert_msg(node_join(service, name, name, &last_error), "%s", last_error.text);
	assert_ok(pools_open(service, &last_error));
	assert_ok(recovery_run(service, &last_error));
	return service;
}

struct instance *try_create_from(struct service *service, const char *tenant, const char *template,
				 const char *on_timeout)
{
	json_auto_t *metadata = json_pack("{si s{ss}}", "timeout", 300, "lifecycle", "onTimeout",
					  on_timeout);
	json_auto_t *secrets = json_pack("{s{ss} s{}}", "env", "NAME", "value", "network");
	scoped_unassigned made = UNASSIGNED_INIT;
	scoped_source source = { 0 };

	if (catalog_find(service, &source, tenant, template, &last_error) < 0 ||
	    pools_take(service, &source, tenant, (struct vm_size){ 0 }, &made, &last_error) < 0)
		return NULL;

	ck_assert_uint_lt(instance_count, ARRAY_SIZE(instances));
	instances[instance_count] = lifecycle_assign(service, &made, tenant, metadata, secrets,
						     &last_error);
	return instances[instance_count++];
}

struct instance *try_create(struct service *service, const char *tenant, const char *on_timeout)
{
	return try_create_from(service, tenant, TEMPLATE, on_timeout);
}

struct instance *create(struct service *service, const char *tenant)
{
	struct instance *inst = try_create(service, tenant, "kill");

	ck_assert_msg(inst, "%s", last_error.text);
	return inst;
}

void set_quota(struct service *service, const char *tenant, struct quota quota)
{
	assert_ok(quota_set(service->db, tenant, &quota, &last_error));
}

json_int_t count_rows(struct database *db, const char *table)
{
	static char *statements[16]; /* a statement's text must last as long as the database */
	static size_t count;

	ck_assert_uint_lt(count, ARRAY_SIZE(statements));
	statements[count] = xasprintf("SELECT count(*) AS count FROM %s", table);

	json_auto_t *row = db_row(db, &last_error, statements[count++], "");
	return row ? number_at(row, "count") : -1;
}

bool is_in_store(const char *id)
{
	struct err ignored;
	scoped_sandbox *sandbox = sandbox_open(id, &ignored);

	return sandbox;
}
