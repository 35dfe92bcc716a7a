#include "service/core/disk_usage.h"

#include <sys/stat.h>

#define UPLOADS SERVICE_DIR "/uploads"
#define UPLOAD_TTL_S (24 * 3600)

uint64_t disk_usage_of_tenant(struct service *service, const char *tenant)
{
	struct err ignored;
	json_auto_t *rows =
		db_rows(service->db, &ignored,
			"SELECT id FROM sandboxes WHERE tenant = ?1 UNION ALL "
			"SELECT snapshot FROM builds JOIN templates ON template = "
			"templates.id WHERE tenant = ?1 AND snapshot IS NOT NULL AND NOT ?2",
			"sI", tenant, (json_int_t)service->fleet.shares_builds);
	json_auto_t *seen = json_object();
	uint64_t bytes = store_measure_dir(UPLOADS, tenant, seen);

	for (size_t i = 0; i < json_array_size(rows); i++)
		bytes += store_measure_dir(STORE_SANDBOXES, text_at(json_array_get(rows, i), "id"),
					   seen);
	return bytes;
}

uint64_t disk_usage_of_shared_builds(struct service *service, const char *tenant)
{
	struct err ignored;

	if (!service->fleet.shares_builds)
		return 0;

	json_auto_t *row =
		db_row(service->db, &ignored,
		       "SELECT sum(facts->>'bytes') AS bytes FROM builds JOIN templates "
		       "ON template = templates.id WHERE tenant = ? AND status = 'ready'",
		       "s", tenant);
	return number_at(row, "bytes");
}

int uploads_open(const char *tenant, struct err *e)
{
	scoped_heap char *name = xasprintf(UPLOADS "/%s", tenant);

	return store_open(name, e);
}

void uploads_sweep(void)
{
	scoped_heap char *path = store_path(UPLOADS);
	scoped_listing *tenants = listing_open(AT_FDCWD, path);
	struct stat st;

	for (const char *tenant; (tenant = listing_next(tenants));) {
		scoped_listing *files = listing_open(listing_fd(tenants), tenant);

		for (const char *name; (name = listing_next(files));) {
			if (fstatat(listing_fd(files), name, &st, 0) == 0 &&
			    st.st_mtime + UPLOAD_TTL_S < now_ms() / 1000)
				unlinkat(listing_fd(files), name, 0);
		}
	}
}
