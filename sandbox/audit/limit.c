#include "sandbox/audit/limit.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "sandbox/store.h"
#include "sandbox/store/installed_programs.h"

/* Hidden, so that a script can still read all of the folder as lines. */
#define LIMIT_FILE ".limit"
#define LIMIT_VERSION 1
#define DEFAULT_MIB 1024

int audit_lock(int flags, struct err *e)
{
	scoped_fd dir = store_open(STORE_AUDIT, e);

	if (dir >= 0 && TEMP_FAILURE_RETRY(flock(dir, LOCK_EX | flags)) < 0)
		return fail_errno(e, "lock the audit trail");
	return fd_take(&dir);
}

static uint64_t size_of(int dir, const struct audit_file *file)
{
	struct stat st;

	return fstatat(dir, file->name, &st, 0) < 0 ? 0 : st.st_size;
}

static int save(int dir, const char *key, json_t *value, struct err *e)
{
	json_auto_t *json = json_pack("{si so}", "version", LIMIT_VERSION, key, value);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	if (file_replace(dir, LIMIT_FILE, text, strlen(text), ON_DISK) < 0)
		return fail_errno(e, "save the audit trail's limit");
	return 0;
}

/* Stores, for each day, how many of its first bytes are exempt. */
static int exempt_present_files(int dir, const struct audit_files *files, struct err *e)
{
	json_t *exempt = json_object();

	for (size_t i = 0; i < files->count; i++) {
		const struct audit_file *file = &files->all[i];
		const uint64_t size = size_of(dir, file);

		if (size && !json_object_get(exempt, file->day))
			json_object_set_new(exempt, file->day, json_integer((json_int_t)size));
	}
	return save(dir, "exempt", exempt, e);
}

int audit_limit_measure(int dir, struct audit_files *files, struct audit_usage *usage,
			struct err *e)
{
	const bool is_new = faccessat(dir, LIMIT_FILE, F_OK, 0) < 0 && errno == ENOENT;

	if (audit_files_list(dir, files, e) < 0 ||
	    (is_new && exempt_present_files(dir, files, e) < 0))
		return -1;

	json_auto_t *json = store_read_description(dir, LIMIT_FILE, LIMIT_VERSION,
						   "wick audit-limit MIB", e);
	if (!json)
		return wrap(e, "read the audit trail's limit");

	const json_int_t mib = number_at(json, "max_mib");
	const uint64_t max_mib = mib > 0 ? min_u64(mib, AUDIT_LIMIT_MAX_MIB) : DEFAULT_MIB;
	*usage = (struct audit_usage){ .max_bytes = max_mib * MiB };
	for (size_t i = 0; i < files->count; i++) {
		struct audit_file *file = &files->all[i];
		const uint64_t size = size_of(dir, file);

		if (!i || strcmp(file[-1].day, file->day) != 0)
			file->exempt = number_at(json_object_get(json, "exempt"), file->day);
		usage->exempt += min_u64(size, file->exempt);
		usage->counted += size - min_u64(size, file->exempt);
	}
	return 0;
}

int audit_limit_set(int dir, uint32_t mib, struct err *e)
{
	return save(dir, "max_mib", json_integer(mib), e);
}

/* The last sixteenth is for what is written until the next check, and during the trim. */
bool audit_limit_is_near(struct audit_usage usage)
{
	return usage.counted > usage.max_bytes - usage.max_bytes / 16;
}

bool audit_needs_trim(size_t more)
{
	scoped_audit_files files = { 0 };
	struct audit_usage usage;
	struct err ignored;
	scoped_fd dir = audit_lock(LOCK_NB, &ignored);

	if (dir < 0)
		return false;
	if (audit_limit_measure(dir, &files, &usage, &ignored) < 0)
		return true; /* the trim will meet the same error, and record it */
	usage.counted += more;
	return audit_limit_is_near(usage);
}

void audit_trim_spawn(void)
{
	struct err ignored;
	const pid_t pid = installed_spawn((char *[]){ "wick-keeper", AUDIT_TRIM_MODE, NULL },
					  (int[]){ -1, -1, -1 }, 3, SPAWN_DETACHED, &ignored);

	if (pid > 0)
		child_wait(pid); /* it forks, and exits at once */
}
