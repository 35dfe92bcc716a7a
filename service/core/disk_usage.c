#include "service/core/disk_usage.h"

#include <search.h>
#include <sys/stat.h>

#include "sandbox/store/store.h"

#define UPLOADS SERVICE_DIR "/uploads"
#define UPLOAD_LIFE_S (24 * 3600)
#define BLOCK 512

static int compare_inodes(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(ino_t));
}

static bool is_inherited(const char *name)
{
	return strcmp(name, RECORD_DISK) == 0 || strcmp(strchrnul(name, '.'), ".0") == 0;
}

static uint64_t measure_dir(const char *parent, const char *name, void **seen)
{
	scoped_heap char *in_store = xasprintf("%s/%s", parent, name), *path = store_path(in_store);
	scoped_listing *listing = listing_open(AT_FDCWD, path);
	uint64_t bytes = 0;
	struct stat st;

	for (const char *file; (file = listing_next(listing));) {
		if (is_inherited(file) || fstatat(listing_fd(listing), file, &st, 0) < 0 ||
		    tfind(&st.st_ino, seen, compare_inodes))
			continue;
		if (st.st_nlink > 1)
			tsearch(memcpy(xzalloc(sizeof(ino_t)), &st.st_ino, sizeof(ino_t)), seen,
				compare_inodes);
		bytes += st.st_blocks * BLOCK;
	}
	return bytes;
}

uint64_t disk_usage_of_top_layer(const struct record *record)
{
	scoped_heap char *name = xasprintf(RECORD_LAYER ".%u",
					   record->layers.numbers[record->layers.count - 1]);
	struct stat st;

	return fstatat(record->dir, name, &st, 0) < 0 ? 0 : st.st_blocks * BLOCK;
}

uint64_t disk_usage_of_tenant(struct service *service, const char *tenant)
{
	struct err ignored;
	json_auto_t *rows =
		db_rows(service->db, &ignored,
			"SELECT id FROM sandboxes WHERE tenant = ?1 UNION ALL "
			"SELECT snapshot FROM builds JOIN templates ON template = "
			"templates.id WHERE tenant = ?1 AND snapshot IS NOT NULL AND NOT ?2",
			"sI", tenant, (json_int_t)service->fleet.shares_builds);
	void *seen = NULL;
	uint64_t bytes = measure_dir(UPLOADS, tenant, &seen);

	for (size_t i = 0; i < json_array_size(rows); i++)
		bytes += measure_dir(STORE_SANDBOXES, text_at(json_array_get(rows, i), "id"),
				     &seen);
	tdestroy(seen, free);
	return bytes;
}

uint64_t disk_usage_of_sandbox(const char *id)
{
	void *seen = NULL;
	const uint64_t bytes = measure_dir(STORE_SANDBOXES, id, &seen);

	tdestroy(seen, free);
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
			    st.st_mtime + UPLOAD_LIFE_S < now_ms() / 1000)
				unlinkat(listing_fd(files), name, 0);
		}
	}
}
