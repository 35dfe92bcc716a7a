#include "sandbox/store/lifetime.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/store/staging.h"
#include "sandbox/store/store.h"

#define LEASE "lease"
#define ID_PUNCTUATION "._-"

int tenure_lease(const struct record *record, struct err *e)
{
	const int fd = mkfifoat(record->folder, LEASE, 0600) < 0 ?
			       -1 :
			       openat(record->folder, LEASE, O_RDWR | O_CLOEXEC);

	return fd < 0 ? fail_errno(e, "create a FIFO in the store") : fd;
}

int tenure_watch_lease(const struct record *record)
{
	scoped_fd fd = openat(record->folder, LEASE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	/* With no writer, this would read as ended. */
	return fd >= 0 && read(fd, &(char){ 0 }, 1) < 0 ? fd_take(&fd) : -1;
}

static char *shelf_path(const char *id)
{
	scoped_heap char *name = xasprintf(STORE_SANDBOXES "/%s", id);

	return store_path(name) ?: xstrdup("");
}

bool tenure_is_kept(const struct record *record)
{
	scoped_heap char *path = shelf_path(record->id);

	return folder_has_name(record->folder, AT_FDCWD, path);
}

/* In this order, since a sandbox is kept before its lease ends. */
bool tenure_has_ended(const struct record *record)
{
	scoped_fd lease = tenure_watch_lease(record);

	return lease < 0 && !tenure_is_kept(record);
}

enum durability tenure_durability(const struct record *record)
{
	return tenure_is_kept(record) ? ON_DISK : IN_CACHE;
}

static bool is_possible(const char *id)
{
	bool is_valid = isalnum((unsigned char)*id) && strlen(id) <= SANDBOX_ID_MAX;

	for (; *id; id++)
		is_valid &= isalnum((unsigned char)*id) || strchr(ID_PUNCTUATION, *id);
	return is_valid;
}

static int taken(const char *id, struct err *e)
{
	return fail(e, "there is a sandbox '%s' already; choose another name, or remove it", id);
}

int tenure_check_id(const char *id, struct err *e)
{
	scoped_heap char *path = shelf_path(id);

	if (!is_possible(id))
		return fail(e,
			    "'%.200s' cannot name a sandbox; use up to %d letters, digits and %s, "
			    "first a letter",
			    id, SANDBOX_ID_MAX, ID_PUNCTUATION);
	return access(path, F_OK) == 0 ? taken(id, e) : 0;
}

int tenure_keep(const struct record *record, struct err *e)
{
	scoped_fd description = openat(record->folder, RECORD_DESCRIPTION, O_RDONLY | O_CLOEXEC);
	scoped_fd tmp = store_open("tmp", e);
	scoped_fd shelf = tmp < 0 ? -1 : store_open(STORE_SANDBOXES, e);
	char draft[DRAFT_NAME_SIZE];

	if (shelf < 0)
		return -1;
	if (tenure_is_kept(record))
		return 0;
	draft_name(draft, record->identity);
	if (fsync(description) < 0 || fsync(record->folder) < 0 ||
	    renameat(tmp, draft, shelf, record->id) < 0 || fsync(shelf) < 0)
		return errno == ENOTEMPTY || errno == EEXIST ?
			       taken(record->id, e) :
			       fail_errno(e, "put sandbox '%s' in the store", record->id);
	return 0;
}

int tenure_end(const struct record *record, const char *reason, struct err *e)
{
	unlinkat(record->folder, RECORD_UNRETURNED, 0);
	unlinkat(record->folder, LEASE, 0);
	if (tenure_is_kept(record)) {
		scoped_fd shelf = store_open(STORE_SANDBOXES, e);

		if (shelf < 0 || folder_retire(shelf, record->id, e) < 0)
			return -1;
	}
	jobs_record_killed(record, JOB_REMOVED);
	audit_note(record, "remove", json_pack("{ss}", "reason", reason));
	return 0;
}

bool tenure_rescue(int folder)
{
	scoped_record record = { fcntl(folder, F_DUPFD_CLOEXEC, 0) };
	struct err cause;

	if (!record_has(&record, RECORD_UNRETURNED) || record_load(&record, &cause) < 0)
		return false;
	/* If it cannot be listed now, as on a full disk, a later sweep tries again. */
	(void)!tenure_keep(&record, &cause);
	return true;
}

int tenure_find(const char *id, struct err *e)
{
	scoped_heap char *path = shelf_path(id);
	const int folder = is_possible(id) ? folder_hold(AT_FDCWD, path) : -1;

	if (folder >= 0)
		return folder;
	if (is_possible(id) && errno != ENOENT)
		return fail_errno(e, "open sandbox '%s'", id);
	(void)fail(e, "there is no sandbox '%.200s'; see 'wick ls'", id);
	e->errnum = ENOENT;
	return -1;
}
