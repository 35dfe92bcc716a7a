/* Lists the store's volumes and their users, and removes a volume that has none. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/mounts/mounts.h"
#include "sandbox/mounts/volumes.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/store/staging.h"

#define REMOVER "wick volume rm"
#define USERS_NAMED_MAX 8
#define KEEPER_END_NS (2 * NS_PER_S)

static void add_user(json_t *users, const struct record *record)
{
	for (size_t i = 0; i < mounts_count(record); i++) {
		const char *name = mounts_at(record, i).volume;

		if (name && !json_object_get(users, name))
			json_object_set_new(users, name, json_object());
		if (name)
			json_object_set(json_object_get(users, name), record->id, json_true());
	}
}

/* A sandbox without a description cannot start. One that is not kept has a keeper, or has ended. */
static int add_users_in(json_t *users, const char *folder, struct err *e)
{
	const bool are_kept = strcmp(folder, STORE_SANDBOXES) == 0;
	scoped_listing *parent = store_list(folder);
	struct err cause;
	int result = 0;

	if (!parent && errno != ENOENT)
		return fail_errno(e, "list the store's folder '%s'", folder);
	for (const char *name; (name = listing_next(parent));) {
		scoped_record record = { .dir = openat(listing_fd(parent), name,
						       O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
		scoped_heap char *description = xasprintf("%s/" RECORD_DESCRIPTION, name);

		if (record_load(&record, &cause) == 0) {
			if (!lifetime_has_ended(&record) ||
			    record_has_flag(&record, RECORD_UNSAVED_WORK))
				add_user(users, &record);
		} else if (are_kept && (faccessat(listing_fd(parent), description, F_OK, 0) == 0 ||
					(errno != ENOENT && errno != ENOTDIR))) {
			result = fail_as(e, ERR_CONFLICT, "see which volumes sandbox '%s' uses: %s",
					 name, cause.text);
		}
	}
	return result;
}

/*
 * Gives @users the set of ids for each volume that is used, and fails if some may be missing. A
 * sandbox that is kept moves from the first folder to the second, and so cannot be missed.
 */
static int find_users(json_t *users, struct err *e)
{
	const int result = add_users_in(users, "tmp", e);

	return add_users_in(users, STORE_SANDBOXES, e) < 0 ? -1 : result;
}

static json_t *known_users(void)
{
	json_t *users = json_object();
	struct err ignored; /* 'wick ls' reports it */

	(void)find_users(users, &ignored);
	return users;
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_keys(json_t *object)
{
	scoped_heap const char **keys = xzalloc((json_object_size(object) + 1) * sizeof(*keys));
	json_t *list = json_array(), *value;
	size_t count = 0;
	const char *key;

	json_object_foreach(object, key, value)
		keys[count++] = key;
	qsort(keys, count, sizeof(*keys), compare_texts);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_string(keys[i]));
	return list;
}

static int add_details(json_t *item, const char *path, struct err *e)
{
	scoped_fd dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0)
		return fail_errno(e, "open its folder");

	scoped_fd file = openat(dir, VOLUME_USAGE, O_RDONLY | O_CLOEXEC);
	json_auto_t *description = store_read_description(dir, VOLUME_DESCRIPTION,
							  VOLUME_DESCRIPTION_VERSION, REMOVER, e);
	struct volume_usage usage;

	if (!description || volume_read_usage(file, &usage, e) < 0)
		return -1;
	return json_object_update_new(
		item, json_pack("{sI sI sI}", "created", number_at(description, "created"), "bytes",
				(json_int_t)min_u64(usage.used, INT64_MAX), "max_bytes",
				(json_int_t)min_u64(usage.size_max, INT64_MAX)));
}

static json_t *describe(const char *name, json_t *users, struct err *e)
{
	scoped_heap char *dir = volume_path(name, ".", e);

	if (!dir)
		return NULL;

	scoped_heap char *real = path_real(dir, true), *files = xasprintf("%s/" VOLUME_FILES, real);
	json_t *item = json_pack("{ss so so}", "name", name, "path", json_printable(files),
				 "sandboxes", sorted_keys(json_object_get(users, name)));
	if (add_details(item, dir, e) < 0)
		json_object_set_new(item, "error", json_printable(e->text));
	return item;
}

json_t *volume_describe(const char *name, struct err *e)
{
	json_auto_t *users = known_users();

	return describe(name, users, e);
}

static json_t *list_with(json_t *users, struct err *e)
{
	scoped_listing *parent = store_list(STORE_VOLUMES);

	if (!parent && errno != ENOENT) {
		(void)fail_errno(e, "list the store's volumes");
		return NULL;
	}

	json_auto_t *found = json_object();
	for (const char *name; (name = listing_next(parent));)
		json_object_set(found, name, json_true());

	json_auto_t *names = sorted_keys(found);
	json_t *list = json_array();
	for (size_t i = 0; i < json_array_size(names); i++)
		json_array_append_new(list, describe(text_in(names, i), users, e));
	return list;
}

json_t *volume_list(struct err *e)
{
	json_auto_t *users = known_users();

	return list_with(users, e);
}

struct store_part volumes_measure(void)
{
	struct err ignored;
	json_auto_t *list = list_with(NULL, &ignored);
	struct store_part all = { .count = json_array_size(list) };

	for (size_t i = 0; i < all.count; i++)
		all.bytes += number_at(json_array_get(list, i), "bytes");
	return all;
}

static int refuse_for_users(json_t *users, struct err *e)
{
	json_auto_t *ids = sorted_keys(users);
	const size_t count = json_array_size(ids);
	scoped_buffer names = { 0 };

	for (size_t i = 0; i < count && i < USERS_NAMED_MAX; i++)
		buffer_printf(&names, "%s'%s'", i ? ", " : "", text_in(ids, i));
	if (count > USERS_NAMED_MAX)
		buffer_printf(&names, " and %zu more", count - USERS_NAMED_MAX);
	return fail_as(e, ERR_CONFLICT, "it is in use by %s %.*s; remove %s first",
		       count > 1 ? "sandboxes" : "sandbox", (int)names.len, (char *)names.bytes,
		       count > 1 ? "those" : "that");
}

/* The keeper of a sandbox that has just ended needs a moment to let go. */
static int await_keepers(const char *usage_path, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + KEEPER_END_NS;
	scoped_fd usage = open(usage_path, O_RDONLY | O_CLOEXEC);

	for (;;) {
		struct flock lock = { .l_type = F_WRLCK,
				      .l_start = VOLUME_LOCK_IN_USE,
				      .l_len = 1 };

		if (fcntl(usage, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
			return 0;
		if (monotonic_ns() > deadline)
			return fail_as(e, ERR_CONFLICT,
				       "it is in use by a sandbox that is ending, or is damaged; "
				       "see 'wick ls'");
		usleep(10 * 1000);
	}
}

static int check_removal(const char *name, json_t *users, struct err *e)
{
	scoped_heap char *usage_path = volume_path(name, VOLUME_USAGE, e);
	json_t *own_users = json_object_get(users, name);

	if (!usage_path)
		return -1;
	if ((own_users ? refuse_for_users(own_users, e) : await_keepers(usage_path, e)) < 0)
		return wrap(e, "remove volume '%s'", name);
	return 0;
}

/* Moves them all into @removed. */
static int take_out(char *const *names, struct staging *removed, struct err *e)
{
	scoped_heap char *path = store_path(STORE_VOLUMES);
	scoped_fd parent = path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

	/* This excludes volumes_lock_for(), so no sandbox can begin to use one meanwhile. */
	if (parent < 0 ? errno != ENOENT : TEMP_FAILURE_RETRY(flock(parent, LOCK_EX)) < 0)
		return fail_errno(e, "lock the store's volumes");

	json_auto_t *users = json_object();
	if (find_users(users, e) < 0)
		return -1;
	for (char *const *name = names; *name; name++) {
		if (check_removal(*name, users, e) < 0)
			return -1;
	}
	if (staging_begin(removed, e) < 0)
		return -1;
	for (char *const *name = names; *name; name++) {
		scoped_heap char *new_name = xasprintf("volume.%s", *name);

		/* A name may have been given twice. */
		if (renameat(parent, *name, removed->dir, new_name) < 0 && errno != ENOENT)
			return fail_errno(e, "remove volume '%s'", *name);
	}
	return fsync(parent) < 0 ? fail_errno(e, "remove volumes from the store") : 0;
}

/* The files go while the folder is held, or some other process's start would do that work. */
int volumes_remove(char *const *names, struct err *e)
{
	scoped_staging removed = STAGING_INIT;

	if (take_out(names, &removed, e) < 0)
		return -1;
	dir_remove_deep(removed.tmp, removed.name);
	return 0;
}
