#include "sandbox/cgroup/parent.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/store.h"

#define MOUNT "/sys/fs/cgroup"
/* The child for the parent's own processes, since a cgroup cannot have both those and limits. */
#define SUPERVISOR "wick-supervisor"
#define SUPERVISOR_WEIGHT                                                       \
	"1000" /* or a few busy guests would starve the service and the keepers \
		*/
#define INITIAL_NAMESPACE 0xeffffffbU /* the inode of the host's own cgroup namespace */
#define MOVE_ROUNDS_MAX 16
#define FILE_MAX (32 * MiB)

static const char *const controllers[] = { "cpu", "memory", "pids" };

struct location {
	char *path;
	int dir;
	bool is_namespace_root;
	bool is_divided; /* this process is in SUPERVISOR, and not in the parent itself */
};

static void location_free(struct location *at)
{
	free(at->path);
	fd_drop(&at->dir);
	*at = (struct location){ .dir = -1 };
}
#define scoped_location scoped(location_free) struct location

static int locate(struct location *at, struct err *e)
{
	scoped_buffer text = { 0 };
	struct statfs fs;

	location_free(at);
	if (strcmp(getenv(CGROUPS_VARIABLE) ?: "", "0") == 0)
		return fail(e, CGROUPS_VARIABLE " is 0; unset it");
	if (statfs(MOUNT, &fs) < 0 || fs.f_type != CGROUP2_SUPER_MAGIC)
		return fail(e, MOUNT " is not cgroup v2; boot with cgroup_no_v1=all, or mount it");
	buffer_append_u8(&text, '\n');
	if (file_read_at(AT_FDCWD, "/proc/self/cgroup", FILE_MAX, &text) < 0)
		return fail_errno(e, "read /proc/self/cgroup");

	char *own = strstr((char *)text.bytes, "\n0::/");
	if (!own || strstr(own, "/.."))
		return fail(e, "this process is outside its cgroup namespace; start it inside");
	own += strlen("\n0::");
	own[strcspn(own, "\n")] = '\0';

	char *name = strrchr(own, '/');
	at->is_divided = strcmp(name, "/" SUPERVISOR) == 0;
	if (at->is_divided || !name[1])
		*name = '\0';
	at->is_namespace_root = !*own;
	at->path = xasprintf(MOUNT "%s", own);
	at->dir = open(at->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return at->dir < 0 ? fail_errno(e, "open the cgroup %s", at->path) : 0;
}

/* Only the host's root may have both processes and children with limits. */
static bool is_hosts_root(int dir)
{
	return faccessat(dir, "cgroup.type", F_OK, 0) < 0;
}

static bool file_has_word(int dir, const char *name, const char *word)
{
	scoped_buffer text = { 0 };

	if (file_read_at(dir, name, FILE_MAX, &text) < 0)
		return false;
	for (char *rest = (char *)text.bytes, *next; (next = strsep(&rest, " \n"));) {
		if (strcmp(next, word) == 0)
			return true;
	}
	return false;
}

/* In a cgroup namespace that kept the outer mount, our path names some other cgroup. */
static bool holds_this_process(const struct location *at)
{
	struct stat st;

	if (stat("/proc/self/ns/cgroup", &st) == 0 && st.st_ino == INITIAL_NAMESPACE)
		return true;

	scoped_heap char *pid = xasprintf("%d", getpid());
	/* Another keeper may be moving us, but only from the first to the second. */
	return file_has_word(at->dir, "cgroup.procs", pid) ||
	       file_has_word(at->dir, SUPERVISOR "/cgroup.procs", pid);
}

static bool matches(const char *pattern, const char *name)
{
	return fnmatch(pattern, name, 0) == 0;
}

/*
 * Once a cgroup's children have controllers, its manager can start no process in it. So being able
 * to write, as root is, does not suffice: the manager must have given the cgroup up.
 */
static bool is_delegated(const struct location *at)
{
	const char *name = strrchr(at->path, '/') + 1;
	struct stat own, above;
	char mark = 0;

	if (at->is_divided || at->is_namespace_root)
		return true;
	if (fgetxattr(at->dir, "user.delegate", &mark, 1) == 1 && mark == '1')
		return true;
	/* systemd never adds a process to a login session, or to what systemd-run has started. */
	if (matches("session-*.scope", name) || matches("run-*.scope", name))
		return true;
	if (fstat(at->dir, &own) < 0 || fstatat(at->dir, "..", &above, 0) < 0 || own.st_uid == 0)
		return false;
	/* A user's own systemd makes its units' cgroups as that user, and still manages them. */
	return own.st_uid != above.st_uid ||
	       !(matches("*.scope", name) || matches("*.service", name));
}

static bool is_writable(int dir)
{
	return faccessat(dir, ".", W_OK, 0) == 0 && faccessat(dir, "cgroup.procs", W_OK, 0) == 0;
}

static int find(struct location *at, struct err *e)
{
	if (locate(at, e) < 0)
		return -1;

	const bool can_write = is_writable(at->dir);
	if (!can_write && errno == EROFS)
		return fail(e,
			    MOUNT " is read-only; give the container a writable cgroup namespace");
	if (!can_write || !is_delegated(at))
		return fail(e,
			    "%s is not delegated; set Delegate=yes in its unit, or start Wick with "
			    "'systemd-run %s--scope -p Delegate=yes'",
			    at->path, geteuid() ? "--user " : "");
	if (!holds_this_process(at))
		return fail(e, MOUNT " is of another cgroup namespace; mount it anew in this one");
	return 0;
}

int cgroup_parent_open(struct err *e)
{
	scoped_location at = { .dir = -1 };

	return find(&at, e) < 0 ? -1 : fd_take(&at.dir);
}

int cgroup_parent_peek(void)
{
	scoped_location at = { .dir = -1 };
	struct err ignored;

	return locate(&at, &ignored) < 0 ? -1 : fd_take(&at.dir);
}

/* Returns a bit for each of controllers[] that the file names. */
static unsigned int read_controllers(int dir, const char *name)
{
	scoped_buffer text = { 0 };
	unsigned int found = 0;

	if (file_read_at(dir, name, FILE_MAX, &text) < 0)
		return 0;
	for (char *rest = (char *)text.bytes, *word; (word = strsep(&rest, " \n"));) {
		for (size_t i = 0; i < ARRAY_SIZE(controllers); i++)
			found |= (unsigned int)(strcmp(word, controllers[i]) == 0) << i;
	}
	return found;
}

/* The first move waits for an RCU grace period. A process may fork meanwhile, hence the rounds. */
static int move_processes_to_child(int parent, struct err *e)
{
	if (mkdirat(parent, SUPERVISOR, 0755) < 0 && errno != EEXIST)
		return fail_errno(e, "create the cgroup " SUPERVISOR);
	for (int round = 0; round < MOVE_ROUNDS_MAX; round++) {
		scoped_buffer pids = { 0 };

		if (file_read_at(parent, "cgroup.procs", FILE_MAX, &pids) < 0)
			return fail_errno(e, "list the processes of this cgroup");
		if (!pids.len)
			return 0;
		for (char *rest = (char *)pids.bytes, *pid; *(pid = strsep(&rest, "\n"));) {
			if (file_set(parent, SUPERVISOR "/cgroup.procs", pid) < 0 && errno != ESRCH)
				return fail_errno(e, "move process %s to " SUPERVISOR, pid);
		}
	}
	return fail(e, "this cgroup has processes of another PID namespace; move them out");
}

int cgroup_parent_enable(int parent, struct err *e)
{
	const unsigned int enabled = read_controllers(parent, "cgroup.subtree_control");

	if (enabled == BIT(ARRAY_SIZE(controllers)) - 1)
		return 0;

	const unsigned int missing = read_controllers(parent, "cgroup.controllers") & ~enabled;
	if (!missing)
		return enabled ? 0 : fail(e, "this cgroup has no controllers");
	if (!is_hosts_root(parent) && move_processes_to_child(parent, e) < 0)
		return -1;

	bool has_changed = false;
	/* Linux may refuse one, such as cpu while there are real-time threads. */
	for (size_t i = 0; i < ARRAY_SIZE(controllers); i++) {
		scoped_heap char *request = xasprintf("+%s", controllers[i]);

		if (missing & BIT(i))
			has_changed |= file_set(parent, "cgroup.subtree_control", request) == 0;
	}
	if (!has_changed)
		return enabled ? 0 : fail_errno(e, "enable this cgroup's controllers");
	file_set(parent, SUPERVISOR "/cpu.weight", SUPERVISOR_WEIGHT);
	return 1;
}

int cgroups_check(struct err *e)
{
	scoped_location at = { .dir = -1 };

	if (find(&at, e) < 0)
		return -1;

	const unsigned int offered = read_controllers(at.dir, "cgroup.controllers");
	for (size_t i = 0; i < ARRAY_SIZE(controllers); i++) {
		if (!(offered & BIT(i)))
			return fail(e,
				    "%s lacks the %s controller; add it to Delegate=, or to "
				    "cgroup.subtree_control in the cgroups above",
				    at.path, controllers[i]);
	}
	return 0;
}
