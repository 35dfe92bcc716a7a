#include "service/tenants/quotas.h"

int quota_get(struct database *db, const char *tenant, struct quota *quota, struct err *e)
{
	json_auto_t *row = db_row(db, e, "SELECT * FROM quotas WHERE tenant = ?", "s", tenant);

	*quota = (struct quota){ .sandboxes = number_at(row, "sandboxes"),
				 .memory_mib = number_at(row, "memory_mib"),
				 .storage_mib = number_at(row, "storage_mib"),
				 .run_s = number_at(row, "run_s") };
	return row ? 0 : -1;
}

int quota_set(struct database *db, const char *tenant, const struct quota *quota, struct err *e)
{
	if (tenant_check_name(tenant, e) < 0 ||
	    db_exec(db, e, "REPLACE INTO quotas VALUES (?, ?, ?, ?, ?)", "sIIII", tenant,
		    quota->sandboxes, quota->memory_mib, quota->storage_mib, quota->run_s) < 0)
		return -1;
	return 0;
}

int usage_add(struct database *db, const char *tenant, struct metered_usage use, struct err *e)
{
	return db_exec(db, e,
		       "INSERT INTO usage VALUES (?1, date(), ?2, ?3, ?4, ?5) ON CONFLICT DO "
		       "UPDATE SET created = created + ?2, run_ms = run_ms + ?3, "
		       "cpu_ms = cpu_ms + ?4, mib_ms = mib_ms + ?5",
		       "sIIII", tenant, use.created, use.run_ms, use.cpu_ms, use.mib_ms);
}

json_int_t usage_run_ms(struct database *db, const char *tenant, struct err *e)
{
	json_auto_t *row = db_row(db, e,
				  "SELECT sum(run_ms) AS ms FROM usage WHERE tenant = ? AND "
				  "day >= date('now', 'start of month')",
				  "s", tenant);

	return row ? number_at(row, "ms") : -1;
}

json_t *usage_rows(struct database *db, const char *tenant, struct err *e)
{
	return db_rows(db, e, "SELECT * FROM usage WHERE ?1 IS NULL OR tenant = ?1", "s", tenant);
}

json_t *usage_add_up(struct database *db, json_t *rows, const char *since_day, struct err *e)
{
	if (!rows)
		return NULL;
	return db_rows(db, e,
		       "SELECT value->>'tenant' AS tenant, value->>'day' AS day, "
		       "sum(value->>'created') AS sandboxes_created, "
		       "sum(value->>'run_ms') / 1000 AS run_s, "
		       "sum(value->>'cpu_ms') / 1000 AS vcpu_s, "
		       "sum(value->>'mib_ms') / 1000 AS memory_mib_s FROM json_each(?) "
		       "WHERE day >= ? GROUP BY day, tenant ORDER BY day, tenant",
		       "js", rows, since_day ?: "");
}
