/* wick doctor */
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/kvm_device.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/isolation_checks.h"
#include "sandbox/store.h"

static const char help[] =
	"Usage: wick doctor\n"
	"Say whether this host can run microVMs, and what to do if not.\n"
	"The exit status is 0 if it can, and 1 if it cannot.\n"
	"Also say which of wick-jailer's protections are missing, and how to get them.\n";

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
	static const char *const names[] = { "wick-vmm",       "wick-keeper", "wick-import",
					     "wick-egress",    GUEST_KERNEL,  "guest/initrd",
					     "guest/base.ext4" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		scoped_heap char *path = installed_path(names[i], e);

		if (!path)
			return -1;
		if (access(path, R_OK) < 0) {
			(void)fail_errno(e, "read %s", path);
			return e->errnum == ENOENT ? advise(e, "run 'make all guest'") : -1;
		}
	}
	return 0;
}

static const struct {
	const char *name;
	int (*check)(struct err *e);
	const char *when_well;
} checks[] = {
	{ "KVM", check_kvm, "/dev/kvm creates virtual machines" },
	{ "seccomp", check_seccomp, "system calls can be filtered" },
	{ "files", check_files, "the monitor, guest kernel, agent and image are in place" },
	{ "store", store_check, "the data folder can be written" },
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

static int examine(const struct options *options, struct err *e)
{
	bool all_well = true, has_kvm = true;

	for (size_t i = 0; i < ARRAY_SIZE(checks); i++) {
		bool well = checks[i].check(e) == 0;

		if (!well)
			text_sanitize(e->text, strlen(e->text));
		printf("%-4s  %-7s  %s\n", well ? "ok" : "FAIL", checks[i].name,
		       well ? checks[i].when_well : e->text);
		all_well &= well;
		has_kvm &= well || checks[i].check != check_kvm;
	}
	isolation_checks_print();
	if (!has_kvm)
		(void)fputs(ways_to_kvm, stdout);
	printf("\nThis host %s run microVMs.\n", all_well ? "can" : "cannot yet");
	return !all_well;
}

const struct subcommand doctor_command = {
	.name = "doctor",
	.summary = "say whether this host can run microVMs, and what to do if not",
	.help = help,
	.run = examine,
};
