/* wick doctor: checks that this host can run microVMs, and how well it can isolate them. */
#include <linux/seccomp.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/kvm/cgroup_lock.h"
#include "base/kvm/device.h"
#include "base/text.h"
#include "cli/bug_report.h"
#include "cli/commands.h"
#include "cli/self_test.h"
#include "cli/trial_jail.h"
#include "jailer/host_features.h"
#include "sandbox/store.h"

#define LANDLOCK_ABI_WITH_SCOPES 6

static const char help[] =
	"Usage: wick doctor [--self-test]\n"
	"Say whether this host can run microVMs, and what to do if not.\n"
	"The exit status is 0 if it can, and 1 if it cannot.\n"
	"Also say which of wick-jailer's protections are missing, and how to get them.\n"
	"\n"
	"  --self-test            also test and time real guests, in a temporary store, and\n"
	"                         print a report to paste into a bug\n";

static int check_kvm(struct err *e)
{
	scoped_fd kvm_fd = kvm_device_open(e);

	if (kvm_fd < 0 || kvm_device_check(kvm_fd, e) < 0)
		return -1;

	scoped_fd vm_fd = kvm_create_vm(kvm_fd, KVM_ADDRESS_BITS_USUAL, e);
	return vm_fd < 0 ? -1 : 0;
}

static int check_seccomp(struct err *e)
{
	const uint32_t action = SECCOMP_RET_TRAP;

	if (syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0)
		return 0;
	(void)fail_errno(e, "ask for seccomp filters");
	return advise(e, "use a kernel with CONFIG_SECCOMP_FILTER");
}

static int check_files(struct err *e)
{
	static const char *const names[] = { "wick-vmm",	"wick-keeper",	   "wick-import",
					     "wick-egress",	"wick-fs",	   GUEST_KERNEL,
					     "guest/initrd",	"guest/base.ext4", "wick-ssh",
					     "guest/ssh-helper" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		scoped_heap char *path = installed_path(names[i], e);
		const bool is_program = !strchr(names[i], '/');

		if (!path)
			return -1;
		if (access(path, is_program ? X_OK : R_OK) < 0) {
			(void)fail_errno(e, "%s %s", is_program ? "execute" : "read", path);
			return e->errnum == ENOENT ? advise(e, "run 'make all guest'") : -1;
		}
	}
	return 0;
}

/* A child tries the jailer's two steps, since some hosts allow the first and not the second. */
static int try_namespaces(bool rootless)
{
	const pid_t child = fork();
	int status;

	if (child == 0) {
		bool made = (!rootless || unshare(CLONE_NEWUSER) == 0) &&
			    unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWPID) == 0;

		_exit(made ? 0 : errno);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return -1;
	errno = WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
	return errno ? -1 : 0;
}

static int check_namespaces(struct err *e)
{
	const bool rootless = geteuid() != 0;

	if (try_namespaces(rootless) == 0)
		return 0;
	(void)fail_errno(e, "create %s", rootless ? "a user namespace" : "namespaces");
	if (e->errnum == ENOSPC)
		return advise(e, "raise the limits in /proc/sys/user");
	if (!rootless)
		return advise(e, "give this container CAP_SYS_ADMIN, or wick-jailer --rootless");
	return advise(e, "run wick-jailer as root, or set the sysctl "
			 "kernel.unprivileged_userns_clone to 1, or on Ubuntu load Wick's "
			 "AppArmor profile");
}

static int check_own_ids(struct err *e)
{
	if (geteuid() == 0)
		return 0;
	return fail(e, "a --rootless monitor keeps your uid and groups; run wick-jailer as root");
}

static bool has_controller(const char *top, const char *name)
{
	if (top && host_cgroup2_offers(top, name))
		return true;

	scoped_heap char *v1 = host_cgroup1_mount(strcmp(name, "io") == 0 ? "blkio" : name);
	return v1 && geteuid() == 0;
}

static int check_cgroups(struct err *e)
{
	static const char *const controllers[] = { "cpu", "memory", "pids", "io" };
	scoped_heap char *top = host_delegated_cgroup2(e);
	scoped_buffer missing = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(controllers); i++) {
		if (!has_controller(top, controllers[i]))
			buffer_printf(&missing, " %s", controllers[i]);
	}
	if (!missing.len)
		return 0;
	if (geteuid() == 0)
		return fail(
			e,
			"no controller for%.*s; enable each in the kernel, or for this container",
			(int)missing.len, missing.bytes);
	if (!top)
		return -1;
	return fail(e, "%s has no controller for%.*s; add each to Delegate= in user@.service", top,
		    (int)missing.len, missing.bytes);
}

static int check_landlock(struct err *e)
{
	const int abi = host_landlock_abi();

	if (abi == 0)
		return fail(e,
			    "the kernel has none; use Linux 5.13 or later, with 'landlock' in its "
			    "lsm= parameter");
	if (abi < LANDLOCK_ABI_WITH_SCOPES)
		return fail(e,
			    "version %d confines files, but not signals or abstract sockets; use "
			    "Linux 6.12 or later",
			    abi);
	return 0;
}

struct check {
	const char *name;
	int (*run)(struct err *e);
	const char *on_success;
};

static const struct check requirements[] = {
	{ "KVM", check_kvm, "/dev/kvm creates virtual machines" },
	{ "seccomp", check_seccomp, "system calls can be filtered" },
	{ "files", check_files, "the monitor, guest kernel, agent and image are in place" },
	{ "jail", trial_jail_run, "a monitor starts in a sandbox's jail" },
	{ "store", store_check, "the data folder can be written" },
};

static const struct check sandbox_cgroups = {
	.name = "sandbox cgroups",
	.run = cgroups_check,
	.on_success = "each sandbox gets a CPU weight, and limits on memory and threads",
};

static const struct check protections[] = {
	{ "namespaces", check_namespaces, "a monitor sees only its own folder" },
	{ "own ids", check_own_ids, "each monitor can have a uid and gid of its own" },
	{ "cgroups", check_cgroups, "CPU, memory, processes and I/O can be limited" },
	{ "Landlock", check_landlock, "files, TCP, signals and abstract sockets are confined" },
};

static const char ways_to_kvm[] =
	"\nTo get KVM:\n"
	"  Your own machine  turn on VT-x or AMD-V (SVM) in the firmware\n"
	"  A cloud           use a bare-metal instance, or a type with nested virtualization\n"
	"  A VM on Linux     load kvm_intel or kvm_amd with nested=1, and give it the host's CPU\n"
	"  Windows           use WSL 2, with nestedVirtualization=true in .wslconfig\n"
	"  A Mac             from the M3 and macOS 15, use a Linux VM with nested virtualization\n"
	"  A container       start it with --device /dev/kvm\n"
	"Until then, 'wick run --emulate' and 'wick serve --emulate' work, slowly.\n";

static bool print_check(const struct check *check, const char *yes, const char *no, int name_width,
			bool is_report)
{
	struct err e;
	const bool passes = check->run(&e) == 0;
	const char *text = passes ? check->on_success : e.text;
	scoped_heap char *shown = is_report ? bug_report_hide_paths(text) : xstrdup(text);

	text_sanitize(shown, strlen(shown));
	printf("%-4s  %-*s  %s\n", passes ? yes : no, name_width, check->name, shown);
	return passes;
}

static int self_test(struct err *e)
{
	const int passed = self_test_run(e);

	if (passed < 0)
		return -1;
	printf("\nThis host %s the self-test.\n", passed ? "passes" : "fails");
	return !passed;
}

static int examine(const struct options *options, struct err *e)
{
	const bool is_report = options->text[OPTION_SELF_TEST];
	bool can_run = true, has_kvm = true;

	if (is_report)
		bug_report_print_host();
	for (size_t i = 0; i < ARRAY_SIZE(requirements); i++) {
		const bool passes = print_check(&requirements[i], "ok", "FAIL", 7, is_report);

		can_run &= passes;
		has_kvm &= passes || requirements[i].run != check_kvm;
	}
	print_check(&sandbox_cgroups, "yes", "no", 7, is_report);
	printf("\nThe protections of a jail that this user starts with wick-jailer:\n");
	for (size_t i = 0; i < ARRAY_SIZE(protections); i++)
		print_check(&protections[i], "yes", "no", 10, is_report);
	if (kvm_cgroup_lock_check(e) < 0)
		printf("\nOn this host, %s.\n", e->text);
	if (!has_kvm)
		(void)fputs(ways_to_kvm, stdout);
	if (is_report && can_run)
		return self_test(e);
	printf("\nThis host %s run microVMs.\n", can_run ? "can" : "cannot yet");
	return !can_run;
}

const struct subcommand doctor_command = {
	.name = "doctor",
	.summary = "say whether this host can run microVMs, and what to do if not",
	.help = help,
	.options = OPTIONS(OPTION_SELF_TEST),
	.run = examine,
};
