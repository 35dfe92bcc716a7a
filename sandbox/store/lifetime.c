#include "sandbox/store/lifetime.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/store.h"
#include "sandbox/store/staging.h"

#define LEASE "lease"

int lifetime_lease(const struct record *record, struct err *e)
{
	if (mkfifoat(record->dir, LEASE, 0600) < 0)
		return fail_errno(e, "create a FIFO in the store");

	const int fd = openat(record->dir, LEASE, O_RDWR | O_CLOEXEC);
	return fd < 0 ? fail_errno(e, "open a FIFO in the store") : fd;
}

int lifetime_watch_lease(const struct record *record)
{
	scoped_fd fd = openat(record->dir, LEASE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	/* A FIFO without a writer reads as ended. */
	return fd >= 0 && read(fd, &(char){ 0 }, 1) < 0 ? fd_take(&fd) : -1;
}

static char *kept_path(const char *id)
{
	scoped_heap char *name = xasprintf(STORE_SANDBOXES "/%s", id);

	return store_path(name) ?: xstrdup("");
}

bool lifetime_is_kept(const struct record *record)
{
	scoped_heap char *path = kept_path(record->id);

	return dir_has_name(record->dir, AT_FDCWD, path);
}

/* The lease is checked first, since a sandbox is kept before its lease ends. */
bool lifetime_has_ended(const struct record *record)
{
	scoped_fd lease = lifetime_watch_lease(record);

	return lease < 0 && !lifetime_is_kept(record);
}

enum durability lifetime_durability(const struct record *record)
{
	return lifetime_is_kept(record) ? ON_DISK : IN_CACHE;
}

bool is_valid_id(const char *id)
{
	bool is_valid = isalnum((unsigned char)*id) && strlen(id) <= SANDBOX_ID_MAX;

	for (; *id; id++)
		is_valid &= isalnum((unsigned char)*id) || strchr(ID_PUNCTUATION, *id);
	return is_valid;
}

static int fail_taken(const char *id, struct err *e)
{
	return fail_as(e, ERR_CONFLICT,
		       "there is a sandbox '%s' already; choose another name, or remove it", id);
}

int lifetime_check_id(const char *id, struct err *e)
{
	scoped_heap char *path = kept_path(id);

	if (!is_valid_id(id))
		return fail_as(
			e, ERR_INVALID,
			"'%.200s' cannot name a sandbox; use up to %d letters, digits and %s, "
			"first a letter",
			id, SANDBOX_ID_MAX, ID_PUNCTUATION);
	return access(path, F_OK) == 0 ? fail_taken(id, e) : 0;
}

int lifetime_keep(const struct record *record, struct err *e)
{
	char staging[STAGING_NAME_SIZE];

	if (lifetime_is_kept(record))
		return 0;

	scoped_fd description = openat(record->dir, RECORD_DESCRIPTION, O_RDONLY | O_CLOEXEC);
	scoped_fd tmp = store_open("tmp", e);
	scoped_fd parent = store_open(STORE_SANDBOXES, e);
	if (tmp < 0 || parent < 0)
		return -1;
	staging_name(staging, record->identity);
	if (fsync(description) == 0 && fsync(record->dir) == 0 &&
	    renameat(tmp, staging, parent, record->id) == 0 && fsync(parent) == 0)
		return 0;
	if (errno == ENOTEMPTY || errno == EEXIST)
		return fail_taken(record->id, e);
	return fail_errno(e, "put sandbox '%s' in the store", record->id);
}

int lifetime_end(const struct record *record, const char *reason, struct err *e)
{
	unlinkat(record->dir, RECORD_UNSAVED_WORK, 0);
	unlinkat(record->dir, LEASE, 0);
	if (lifetime_is_kept(record)) {
		scoped_fd parent = store_open(STORE_SANDBOXES, e);

		if (parent < 0 || store_dir_remove(parent, record->id, e) < 0)
			return -1;
	}
	jobs_record_killed(record, JOB_REMOVED);
	audit_try_write(record, "remove", json_pack("{ss}", "reason", reason));
	return 0;
}

bool lifetime_rescue(int dir)
{
	scoped_record record = { .dir = fcntl(dir, F_DUPFD_CLOEXEC, 0) };
	struct err cause;

	if (!record_has_flag(&record, RECORD_UNSAVED_WORK) || record_load(&record, &cause) < 0)
		return false;
	/* If it cannot be listed now, as on a full disk, a later collection tries again. */
	(void)!lifetime_keep(&record, &cause);
	return true;
}

int lifetime_find(const char *id, struct err *e)
{
	scoped_heap char *path = kept_path(id);

	if (is_valid_id(id)) {
		const int dir = store_dir_hold(AT_FDCWD, path);

		if (dir >= 0)
			return dir;
		if (errno != ENOENT)
			return fail_errno(e, "open sandbox '%s'", id);
	}
	return fail_not_found(e, "there is no sandbox '%.200s'; see 'wick ls'", id);
}
