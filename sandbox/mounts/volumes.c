#include "sandbox/mounts/volumes.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/mounts/mounts.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/store/staging.h"

#define TRIAL_ATTRIBUTE "user.wick.trial"

int volume_check_name(const char *name, struct err *e)
{
	if (is_valid_id(name))
		return 0;
	return fail_as(
		e, ERR_INVALID,
		"'%.200s' cannot name a volume; use up to %d letters, digits and %s, first a "
		"letter or a digit",
		name, SANDBOX_ID_MAX, ID_PUNCTUATION);
}

char *volume_path(const char *name, const char *file, struct err *e)
{
	scoped_heap char *in_store = xasprintf(STORE_VOLUMES "/%s", name);
	scoped_heap char *path = is_valid_id(name) ? store_path(in_store) : NULL;

	if (path && (access(path, F_OK) == 0 || errno != ENOENT))
		return xasprintf("%s/%s", path, file);
	(void)fail_not_found(e, "there is no volume '%.200s'; see 'wick volume ls'", name);
	return NULL;
}

static int check_attributes(int dir, struct err *e)
{
	if (fsetxattr(dir, TRIAL_ATTRIBUTE, "1", 1, XATTR_REPLACE) == 0 || errno == ENODATA)
		return 0;
	if (errno != ENOTSUP)
		return fail_errno(e, "set an extended attribute in the store");
	return fail_as(e, ERR_UNSUPPORTED,
		       "the store's file system has no user extended attributes, which hold the "
		       "files' owners; set WICK_HOME to a folder on ext4, XFS or Btrfs");
}

static int fill(int dir, uint64_t size_max, struct err *e)
{
	struct volume_usage usage = { .version = VOLUME_VERSION, .size_max = size_max };
	json_auto_t *description = json_pack("{si sI}", "version", VOLUME_DESCRIPTION_VERSION,
					     "created", (json_int_t)(realtime_ns() / NS_PER_S));
	scoped_heap char *text = json_dumps(description, JSON_COMPACT);

	memcpy(usage.magic, VOLUME_MAGIC, sizeof(usage.magic));
	if (check_attributes(dir, e) < 0)
		return -1;
	if (mkdirat(dir, VOLUME_FILES, 0700) < 0 || fchmodat(dir, VOLUME_FILES, 0755, 0) < 0 ||
	    file_create(dir, VOLUME_USAGE, &usage, sizeof(usage)) < 0 ||
	    file_create(dir, VOLUME_DESCRIPTION, text, strlen(text)) < 0 || fsync(dir) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}

static int fail_taken(struct err *e)
{
	return fail_as(e, ERR_CONFLICT, "it exists already; choose another name, or remove it");
}

/* staging_commit() would replace a volume of that name. A plain rename fails, as it is not empty.
 */
static int create(const char *name, uint64_t size_max, struct err *e)
{
	scoped_staging staging = STAGING_INIT;
	scoped_fd parent = store_open(STORE_VOLUMES, e);

	if (parent < 0)
		return -1;
	if (faccessat(parent, name, F_OK, 0) == 0)
		return fail_taken(e);
	if (staging_begin(&staging, e) < 0 || fill(staging.dir, size_max, e) < 0)
		return -1;
	if (renameat(staging.tmp, staging.name, parent, name) == 0 && fsync(parent) == 0)
		return 0;
	if (errno == ENOTEMPTY || errno == EEXIST)
		return fail_taken(e);
	return fail_errno(e, "put it in the store");
}

int volume_create(const char *name, uint64_t size_max, struct err *e)
{
	if (volume_check_name(name, e) < 0)
		return -1;
	return create(name, size_max, e) < 0 ? wrap(e, "create volume '%s'", name) : 0;
}

int volumes_lock_for(const struct record *record, int *lock, struct err *e)
{
	bool has_volumes = false;

	for (size_t i = 0; i < mounts_count(record); i++)
		has_volumes |= mounts_at(record, i).volume != NULL;
	if (!has_volumes)
		return 0;
	*lock = store_open(STORE_VOLUMES, e);
	if (*lock < 0)
		return -1;
	if (TEMP_FAILURE_RETRY(flock(*lock, LOCK_SH)) < 0)
		return fail_errno(e, "lock the store's volumes");
	return 0;
}

int volumes_create_missing(const struct record *record, struct err *e)
{
	for (size_t i = 0; i < mounts_count(record); i++) {
		const char *name = mounts_at(record, i).volume;

		if (name && volume_create(name, VOLUME_SIZE_DEFAULT, e) < 0 &&
		    e->code != ERR_CONFLICT)
			return -1;
	}
	return 0;
}

int volume_read_usage(int fd, struct volume_usage *usage, struct err *e)
{
	if (pread_all(fd, usage, sizeof(*usage), 0) < 0 ||
	    memcmp(usage->magic, VOLUME_MAGIC, sizeof(usage->magic)) != 0 || !usage->version)
		return fail(e, "its " VOLUME_USAGE " file is damaged or missing; copy its files "
			       "out of the store, and remove it with 'wick volume rm'");
	if (usage->version > VOLUME_VERSION)
		return fail(
			e,
			"its format is version %ju, and this release reads up to %d; upgrade Wick",
			(uintmax_t)usage->version, VOLUME_VERSION);
	return 0;
}
