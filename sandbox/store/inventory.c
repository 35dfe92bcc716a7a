/* Lists and measures what the store holds, and removes what it can do without. */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/json.h"
#include "proto/importer.h"
#include "sandbox/handle.h"
#include "sandbox/image/base.h"
#include "sandbox/keeper/client.h"
#include "sandbox/mounts/mounts.h"
#include "sandbox/mounts/volumes.h"
#include "sandbox/store/hard_link.h"
#include "sandbox/store/lifetime.h"

static bool is_dir(DIR *listing, const char *name)
{
	struct stat st;

	return fstatat(listing_fd(listing), name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(st.st_mode);
}

/* @seen is a set of the inode numbers of shared files. */
static uint64_t file_bytes(DIR *listing, const char *name, json_t *seen)
{
	struct stat st;

	if (fstatat(listing_fd(listing), name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;

	scoped_heap char *key = xasprintf("%ju", (uintmax_t)st.st_ino);
	if (json_object_get(seen, key))
		return 0;
	if (st.st_nlink > 1)
		json_object_set(seen, key, json_true());
	return st.st_blocks * S_BLKSIZE;
}

uint64_t store_measure_dir(const char *parent, const char *name, json_t *seen)
{
	scoped_heap char *path = xasprintf("%s/%s", parent, name);
	scoped_listing *listing = store_list(path);
	uint64_t bytes = 0;

	for (const char *file; (file = listing_next(listing));)
		bytes += sandbox_file_is_from_base(file) ? 0 : file_bytes(listing, file, seen);
	return bytes;
}

/* The keeper adds the top layer, so the record is read afresh. */
uint64_t sandbox_written_bytes(struct sandbox *sandbox)
{
	scoped_record_copy record = sandbox_record(sandbox);
	struct err ignored;

	if (record_load(&record, &ignored) < 0)
		return 0;
	return record_stat_top(&record).st_blocks * S_BLKSIZE;
}

/* Returns the size of a folder's own files, and adds its snapshots to @snapshots. */
static uint64_t measure(DIR *base, json_t *seen, struct store_part *snapshots)
{
	uint64_t bytes = 0;

	for (const char *name; (name = listing_next(base));) {
		scoped_listing *snapshot = listing_open(listing_fd(base), name);

		if (!snapshot)
			bytes += file_bytes(base, name, seen);
		snapshots->count += snapshot != NULL;
		for (const char *file; (file = listing_next(snapshot));)
			snapshots->bytes += file_bytes(snapshot, file, seen);
	}
	return bytes;
}

static json_t *describe_base(DIR *dir, const char *dir_name, enum base_kind kind)
{
	scoped_heap char *name = base_name_of_dir(dir_name);
	json_auto_t *seen = json_object();
	struct store_part snapshots = { 0 };
	struct err e;

	json_t *settings = base_read_description(listing_fd(dir), kind, &e);
	const uint64_t own = measure(dir, seen, &snapshots);
	const uint64_t bytes = own + (kind == BASE_TEMPLATE ? snapshots.bytes : 0);
	json_t *item = json_pack("{ss sI}", "name", name, "bytes", (json_int_t)bytes);

	json_object_del(settings, "version");
	json_object_update_new(item, settings ?: json_pack("{ss}", "error", e.text));
	return item;
}

static json_t *describe_record(const struct record *record, enum sandbox_state state)
{
	static const char *const private[] = { "version",  "identity",	  "seal",    "layers",
					       "memories", "next_number", "settings" };
	json_t *item = record_print(record);

	for (size_t i = 0; i < ARRAY_SIZE(private); i++)
		json_object_del(item, private[i]);
	json_object_set_new(item, "state", json_string(sandbox_state_name(state)));
	mounts_describe(record, item);
	if (state == SANDBOX_RUNNING && record_waits_for_space(record))
		json_object_set_new(item, "waits_for_space", json_true());
	return item;
}

json_t *sandbox_describe(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	const int state = keeper_find_state(&record, e);

	return state < 0 ? NULL : describe_record(&record, state);
}

static json_t *describe_sandbox(DIR *dir, const char *name)
{
	scoped_record record = { .dir = fcntl(listing_fd(dir), F_DUPFD_CLOEXEC, 0) };
	struct err e;
	const int state = keeper_find_state(&record, &e);

	if (state >= 0)
		return state == SANDBOX_REMOVED ? NULL : describe_record(&record, state);
	(void)snprintf(record.id, sizeof(record.id), "%s", name);
	if (!lifetime_is_kept(&record))
		return NULL;
	return json_pack("{so so}", "id", json_printable(name), "error", json_printable(e.text));
}

static const char *sort_key(const void *item)
{
	json_t *json = *(json_t *const *)item;

	return json_string_value(json_object_get(json, "name") ?: json_object_get(json, "id"));
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(sort_key(a), sort_key(b));
}

/* Describes the bases of one @kind or, if that is NULL, the sandboxes. */
static json_t *list_all(const enum base_kind *kind, struct err *e)
{
	const char *parent_name = kind ? base_store_dir(*kind) : STORE_SANDBOXES;
	scoped_listing *parent = store_list(parent_name);
	scoped_buffer found = { 0 };

	if (!parent && errno != ENOENT) {
		(void)fail_errno(e, "list the store's %s", parent_name);
		return NULL;
	}
	for (const char *name; (name = listing_next(parent));) {
		scoped_listing *dir = listing_open(listing_fd(parent), name);

		if (!dir)
			continue;

		json_t *item = kind ? describe_base(dir, name, *kind) : describe_sandbox(dir, name);
		if (item)
			buffer_append_pointer(&found, item);
	}

	json_t **items = (json_t **)found.bytes, *list = json_array();
	const size_t count = found.len / sizeof(json_t *);
	if (count)
		qsort(items, count, sizeof(json_t *), compare_names);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, items[i]);
	return list;
}

json_t *base_list(enum base_kind kind, struct err *e)
{
	return list_all(&kind, e);
}

json_t *sandbox_list(char *const *labels, struct err *e)
{
	json_auto_t *wanted = labels_make(NULL, labels, e);

	if (!wanted)
		return NULL;
	store_collect_garbage(); /* which finds the runs whose keeper has died */

	json_t *items = list_all(NULL, e);
	for (size_t i = json_array_size(items); i--;) {
		if (!labels_include(json_object_get(json_array_get(items, i), "labels"), wanted))
			json_array_remove(items, i);
	}
	return items;
}

static void measure_all(const char *parent_name, json_t *seen, struct store_part *own,
			struct store_part *snapshots)
{
	scoped_listing *parent = store_list(parent_name);

	for (const char *name; (name = listing_next(parent));) {
		scoped_listing *dir = listing_open(listing_fd(parent), name);

		own->count += dir != NULL;
		own->bytes += measure(dir, seen, snapshots);
	}
}

struct store_usage store_measure(void)
{
	scoped_listing *built_in = store_list(STORE_BUILT_IN);
	json_auto_t *seen = json_object();
	struct store_part of_templates = { 0 };
	struct store_usage total = { .volumes = volumes_measure() };

	measure(built_in, seen, &total.snapshots);
	measure_all(base_store_dir(BASE_IMAGE), seen, &total.images, &total.snapshots);
	measure_all(base_store_dir(BASE_TEMPLATE), seen, &total.templates, &of_templates);
	total.templates.bytes += of_templates.bytes;
	measure_all(STORE_WORKSPACE_CACHES, seen, &total.snapshots, &of_templates);
	measure_all(STORE_SANDBOXES, seen, &total.sandboxes, &of_templates);
	return total;
}

/* Another prune may have been quicker. */
static int remove_dir(DIR *parent, const char *name, struct err *e)
{
	return store_dir_remove(listing_fd(parent), name, e) < 0 && e->errnum != ENOENT ? -1 : 0;
}

static int remove_snapshots(DIR *base, struct err *e)
{
	for (const char *name; (name = listing_next(base));) {
		if (is_dir(base, name) && remove_dir(base, name, e) < 0)
			return -1;
	}
	return 0;
}

/* A build holds the folder; a template or sandbox has a link to the disk. The lock stays taken. */
static bool is_unused(DIR *image)
{
	return flock(listing_fd(image), LOCK_EX | LOCK_NB) == 0 &&
	       !hard_link_is_shared(listing_fd(image), IMAGE_DISK);
}

int store_prune(bool removes_images, struct err *e)
{
	scoped_listing *built_in = store_list(STORE_BUILT_IN);
	scoped_listing *parent = store_list(base_store_dir(BASE_IMAGE));
	scoped_listing *workspace_caches = store_list(STORE_WORKSPACE_CACHES);

	if (remove_snapshots(workspace_caches, e) < 0 || remove_snapshots(built_in, e) < 0)
		return -1;
	for (const char *name; (name = listing_next(parent));) {
		scoped_listing *image = listing_open(listing_fd(parent), name);
		const bool is_removed = image && removes_images && is_unused(image);

		if (is_removed ? remove_dir(parent, name, e) < 0 : remove_snapshots(image, e) < 0)
			return -1;
	}
	return hard_links_prune(e);
}
