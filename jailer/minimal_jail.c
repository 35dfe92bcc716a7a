#include "jailer/minimal_jail.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/capabilities.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/kvm/device.h"
#include "base/text.h"
#include "jailer/bind_mounts.h"
#include "jailer/host_features.h"
#include "jailer/landlock.h"
#include "jailer/namespaces.h"
#include "jailer/privileges.h"

#define NAMESPACES (CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)
#define ROOT_MOUNT_FLAGS (MS_RDONLY | MS_NOSUID | MS_NOEXEC)
#define KVM_PATH "/dev/kvm"
#define OPEN_FILES_MAX 2048
#define SERVER_FILES_MAX 8192
/* Above the ids of users and containers. Adding the owner's PID keeps owners apart. */
#define FIRST_ID 0x70000000

/*
 * A container's root usually lacks CAP_SYS_ADMIN. In a user namespace it has that, but has too few
 * ids, and cannot make a device node.
 */
static bool is_hosts_root(void)
{
	scoped_buffer map = { 0 };

	return geteuid() == 0 && has_capabilities(BIT(CAP_SYS_ADMIN)) &&
	       (file_read_at(AT_FDCWD, "/proc/self/uid_map", 16 * KiB, &map) < 0 ||
		strstr((char *)map.bytes, " 4294967295\n"));
}

/* To give the jail ids of its own, and to kill it later. A weaker jail is no silent way out. */
static int require_roots_capabilities(struct err *e)
{
	static const struct {
		unsigned number;
		const char *name;
	} needed[] = { { CAP_MKNOD, "MKNOD" },	   { CAP_CHOWN, "CHOWN" },
		       { CAP_SETUID, "SETUID" },   { CAP_SETGID, "SETGID" },
		       { CAP_SETPCAP, "SETPCAP" }, { CAP_KILL, "KILL" } };

	for (size_t i = 0; i < ARRAY_SIZE(needed); i++) {
		if (!has_capabilities(BIT(needed[i].number)))
			return fail(e,
				    "make a jail: root lacks the capability CAP_%s; grant it, or "
				    "run as another user",
				    needed[i].name);
	}
	return 0;
}

/* A container's profile may refuse any one of these calls, so each error names its call. */
static int make_tmpfs(struct err *e)
{
	scoped_fd context = fsopen("tmpfs", FSOPEN_CLOEXEC);

	if (context < 0)
		return fail_errno(e, "fsopen");
	if (fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
	    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return fail_errno(e, "fsconfig");

	const int root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC);
	return root < 0 ? fail_errno(e, "fsmount") : root;
}

static int mount_root(struct err *e)
{
	scoped_fd root = make_tmpfs(e);

	if (root < 0)
		return -1;
	if (move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return fail_errno(e, "move_mount");
	if (fchdir(root) < 0)
		return fail_errno(e, "fchdir");
	return fd_take(&root);
}

static int add_kvm(int root, const struct options *options, struct err *e)
{
	const char *name = "dev/kvm";
	struct stat st;

	if (stat(KVM_PATH, &st) < 0)
		return fail_errno(e, "stat");
	if (mkdirat(root, "dev", 0755) < 0)
		return fail_errno(e, "mkdirat");
	if (mknodat(root, name, (options->rootless ? S_IFREG : S_IFCHR) | 0600, st.st_rdev) < 0)
		return fail_errno(e, "mknodat");
	if (!options->rootless) {
		if (fchownat(root, name, options->uid, options->gid, 0) < 0)
			return fail_errno(e, "fchownat");
		return 0;
	}

	scoped_fd node = open_tree(AT_FDCWD, KVM_PATH, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (node < 0)
		return fail_errno(e, "open_tree");
	if (move_mount(node, "", root, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return fail_errno(e, "move_mount");
	return 0;
}

static int enter_root(const struct jail_folders *folders, const struct options *options,
		      struct err *e)
{
	scoped_heap int *trees = folders ? xzalloc((folders->count + 1) * sizeof(*trees)) : NULL;

	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return fail_errno(e, "mount the jail's root: mount");
	if (folders && bind_mounts_open(folders, trees, e) < 0)
		return -1;

	scoped_fd root = mount_root(e);
	umask(0);
	if (root < 0)
		return wrap(e, "mount the jail's root");
	if (folders && bind_mounts_attach(folders, trees, root, e) < 0)
		return -1;
	if (!folders && add_kvm(root, options, e) < 0)
		return wrap(e, "put " KVM_PATH " in the jail");
	if (namespaces_pivot("the jail's tmpfs", e) < 0)
		return -1;
	if (mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | ROOT_MOUNT_FLAGS, NULL) < 0)
		return fail_errno(e, "make the jail's root read-only: mount");
	return 0;
}

struct launch {
	const struct jail_folders *folders; /* or NULL */
	int program;
	char *const *arguments;
	const int *fds;
	size_t fd_count;
	int cgroup, namespaces;
};

/* Returns only if it fails. */
static int enter_and_exec(const struct launch *launch, int program, const struct options *options,
			  struct err *e)
{
	const struct jail_folders *folders = launch->folders;
	char *const *arguments = launch->arguments;

	if ((launch->namespaces & CLONE_NEWUSER) && namespaces_map_ids(options, e) < 0)
		return -1;
	if (enter_root(folders, options, e) < 0 ||
	    (folders ? landlock_confine_to(folders, program, e) : landlock_confine(program, e)) <
		    0 ||
	    privileges_drop(options, e) < 0)
		return host_has_refused(e) ? advise(e, "see 'wick doctor'") : -1;
	prctl(PR_SET_PDEATHSIG, SIGKILL); /* a change of ids would clear it */
	execveat(program, "", arguments, (char *[]){ NULL }, AT_EMPTY_PATH);
	(void)fail_errno(e, "execute %s: execveat", arguments[0]);
	return e->errnum == EACCES ? advise(e, "let every user execute it") : -1;
}

static pid_t start(const struct launch *launch, const struct options *options, struct err *e)
{
	const pid_t pid = child_start_in(launch->cgroup, launch->namespaces);

	if (pid < 0) {
		(void)fail_errno(e, "create the jail's namespaces: clone");
		return advise(e, "see 'wick doctor'");
	}
	if (pid == 0) {
		const int program = child_detach_for_exec(launch->program, launch->fds,
							  launch->fd_count);

		if (program < 0)
			(void)fail_errno(e, "close the descriptors that the jail must not have");
		else
			enter_and_exec(launch, program, options, e);
		text_print_err("Error", e);
		_exit(EXIT_FAILURE);
	}
	return pid;
}

static uint64_t open_files_up_to(uint64_t wanted)
{
	struct rlimit files = { .rlim_max = wanted };

	getrlimit(RLIMIT_NOFILE, &files);
	return min_u64(files.rlim_max, wanted);
}

pid_t minimal_jail_start(int program, char *const *arguments, const int *fds, size_t fd_count,
			 int cgroup, struct err *e)
{
	const bool rootless = !is_hosts_root();

	/* The monitor makes this check too, but the jail has no /sys. */
	if (kvm_device_refuse_pvm(e) < 0 || (!rootless && require_roots_capabilities(e) < 0))
		return -1;

	const struct options options = {
		.rootless = rootless,
		.uid = rootless ? geteuid() : FIRST_ID + (uid_t)getpid(),
		.gid = rootless ? getegid() : FIRST_ID + (gid_t)getpid(),
		.open_files_max = open_files_up_to(OPEN_FILES_MAX),
	};
	const struct launch launch = {
		.program = program,
		.arguments = arguments,
		.fds = fds,
		.fd_count = fd_count,
		.cgroup = cgroup,
		.namespaces = NAMESPACES | (rootless ? CLONE_NEWUSER : 0),
	};
	return start(&launch, &options, e);
}

/* The other namespaces take time to make, and the server's seccomp filter closes them off. */
pid_t minimal_jail_start_with(const struct jail_folders *folders, int program,
			      char *const *arguments, const int *fds, size_t fd_count, int cgroup,
			      struct err *e)
{
	const uint64_t over_modes = BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER);
	const bool is_root = is_hosts_root();
	const struct options options = {
		.rootless = true, /* so its ids stay */
		.uid = geteuid(),
		.gid = getegid(),
		.open_files_max = open_files_up_to(SERVER_FILES_MAX),
		.kept_capabilities = !is_root || has_capabilities(over_modes) ? over_modes : 0,
	};
	const struct launch launch = {
		.folders = folders,
		.program = program,
		.arguments = arguments,
		.fds = fds,
		.fd_count = fd_count,
		.cgroup = cgroup,
		.namespaces = CLONE_NEWNS | CLONE_NEWPID | (is_root ? 0 : CLONE_NEWUSER),
	};

	return start(&launch, &options, e);
}
