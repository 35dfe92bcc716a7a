#include "sandbox/store/inventory.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "proto/importer.h"
#include "sandbox/exec/result.h"
#include "sandbox/store.h"
#include "sandbox/store/hard_link.h"
#include "sandbox/store/lifetime.h"

#define STAT_BLOCK_SIZE 512

static DIR *list_store(const char *name)
{
	scoped_heap char *path = store_path(name);

	return path ? listing_open(AT_FDCWD, path) : NULL;
}

static bool is_dir(DIR *listing, const char *name)
{
	struct stat st;

	return fstatat(listing_fd(listing), name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(st.st_mode);
}

/* @seen is a set of inode numbers. */
static uint64_t file_bytes(DIR *listing, const char *name, json_t *seen)
{
	struct stat st;

	if (fstatat(listing_fd(listing), name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;

	scoped_heap char *key = xasprintf("%ju", (uintmax_t)st.st_ino);
	if (json_object_get(seen, key))
		return 0;
	json_object_set(seen, key, json_true());
	return st.st_blocks * STAT_BLOCK_SIZE;
}

/* Returns the size of an origin's own files, and adds its snapshots to @snapshots. */
static uint64_t measure(DIR *base, json_t *seen, struct usage *snapshots)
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

static json_t *describe_base(DIR *dir, enum base_kind kind, const char *dir_name)
{
	scoped_heap char *name = base_name_of_dir(dir_name);
	json_auto_t *seen = json_object();
	struct usage snapshots = { 0 };
	struct err e;

	json_t *settings = base_read_description(listing_fd(dir), kind, &e);
	const uint64_t own = measure(dir, seen, &snapshots);
	const uint64_t bytes = own + (kind == BASE_TEMPLATE ? snapshots.bytes : 0);
	json_t *item = json_pack("{ss sI}", "name", name, "bytes", (json_int_t)bytes);

	json_object_del(settings, "version");
	json_object_update_new(item, settings ?: json_pack("{ss}", "error", e.text));
	return item;
}

static json_t *describe_image(DIR *dir, const char *name)
{
	return describe_base(dir, BASE_IMAGE, name);
}

static json_t *describe_template(DIR *dir, const char *name)
{
	return describe_base(dir, BASE_TEMPLATE, name);
}

json_t *inventory_describe(const struct record *record, enum sandbox_state state)
{
	static const char *const private[] = { "version",  "identity",	  "seal",    "layers",
					       "memories", "next_number", "settings" };
	json_t *item = record_print(record);

	for (size_t i = 0; i < ARRAY_SIZE(private); i++)
		json_object_del(item, private[i]);
	json_object_set_new(item, "state", json_string(sandbox_state_name(state)));
	if (state == SANDBOX_RUNNING && record_waits_for_space(record))
		json_object_set_new(item, "waits_for_space", json_true());
	return item;
}

static json_t *describe_sandbox(DIR *dir, const char *name)
{
	scoped_record record = { .dir = dup(listing_fd(dir)) };
	struct err e;
	const int state = keeper_find_state(&record, &e);

	if (state >= 0)
		return state == SANDBOX_REMOVED ? NULL : inventory_describe(&record, state);
	(void)snprintf(record.id, sizeof(record.id), "%s", name);
	if (!lifetime_is_kept(&record))
		return NULL;
	return json_pack("{so so}", "id", json_printable(name), "error", json_printable(e.text));
}

static const char *name_of(const void *item)
{
	json_t *json = *(json_t *const *)item;

	return json_string_value(json_object_get(json, "name") ?: json_object_get(json, "id"));
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(name_of(a), name_of(b));
}

static json_t *list_shelf(const char *shelf_name, json_t *(*describe)(DIR *, const char *),
			  struct err *e)
{
	scoped_listing *shelf = list_store(shelf_name);
	scoped_buffer found = { 0 };

	if (!shelf && errno != ENOENT) {
		(void)fail_errno(e, "list the store's %s", shelf_name);
		return NULL;
	}
	for (const char *name; (name = listing_next(shelf));) {
		scoped_listing *dir = listing_open(listing_fd(shelf), name);
		json_t *item = dir ? describe(dir, name) : NULL;

		if (item)
			buffer_append(&found, &item, sizeof(json_t *));
	}

	json_t **items = (json_t **)found.bytes, *list = json_array();
	const size_t count = found.len / sizeof(json_t *);
	if (count)
		qsort(items, count, sizeof(json_t *), compare_names);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, items[i]);
	return list;
}

json_t *inventory_list(enum base_kind kind, struct err *e)
{
	return list_shelf(base_store_dir(kind),
			  kind == BASE_IMAGE ? describe_image : describe_template, e);
}

json_t *inventory_list_sandboxes(struct err *e)
{
	store_collect_garbage(); /* which finds the runs whose keeper has died */
	return list_shelf(STORE_SANDBOXES, describe_sandbox, e);
}

static void measure_shelf(const char *shelf_name, json_t *seen, struct usage *own,
			  struct usage *snapshots)
{
	scoped_listing *shelf = list_store(shelf_name);

	for (const char *name; (name = listing_next(shelf));) {
		scoped_listing *dir = listing_open(listing_fd(shelf), name);

		own->count += dir != NULL;
		own->bytes += measure(dir, seen, snapshots);
	}
}

void inventory_take(struct inventory *inventory)
{
	scoped_listing *built_in = list_store(STORE_BUILT_IN);
	json_auto_t *seen = json_object();
	struct usage of_templates = { 0 };

	*inventory = (struct inventory){ 0 };
	measure(built_in, seen, &inventory->snapshots);
	measure_shelf(base_store_dir(BASE_IMAGE), seen, &inventory->images, &inventory->snapshots);
	measure_shelf(base_store_dir(BASE_TEMPLATE), seen, &inventory->templates, &of_templates);
	inventory->templates.bytes += of_templates.bytes;
	measure_shelf(STORE_WORKSPACE_CACHES, seen, &inventory->snapshots, &of_templates);
	measure_shelf(STORE_SANDBOXES, seen, &inventory->sandboxes, &of_templates);
}

/* Another prune may have been quicker. */
static int retire(DIR *parent, const char *name, struct err *e)
{
	return store_dir_retire(listing_fd(parent), name, e) < 0 && e->errnum != ENOENT ? -1 : 0;
}

static int remove_snapshots(DIR *base, struct err *e)
{
	for (const char *name; (name = listing_next(base));) {
		if (is_dir(base, name) && retire(base, name, e) < 0)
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

static int prune_image(DIR *shelf, const char *name, bool may_remove, struct err *e)
{
	scoped_listing *image = listing_open(listing_fd(shelf), name);

	return image && may_remove && is_unused(image) ? retire(shelf, name, e) :
							 remove_snapshots(image, e);
}

int inventory_prune(bool removes_images, struct err *e)
{
	scoped_listing *built_in = list_store(STORE_BUILT_IN);
	scoped_listing *shelf = list_store(base_store_dir(BASE_IMAGE));
	scoped_listing *workspace_caches = list_store(STORE_WORKSPACE_CACHES);
	int status = remove_snapshots(workspace_caches, e) ?: remove_snapshots(built_in, e);

	for (const char *name; status == 0 && (name = listing_next(shelf));)
		status = prune_image(shelf, name, removes_images, e);
	return status ?: hard_links_prune(e);
}
