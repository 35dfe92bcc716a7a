/* wick-jailer: checks its caller and flags, and then starts a monitor in a jail or removes one. */
#include <stdio.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/kvm/device.h"
#include "base/text.h"
#include "base/version.h"
#include "jailer/clean_up.h"
#include "jailer/descriptors.h"
#include "jailer/start.h"

static int check_caller(const struct options *options, struct err *e)
{
	/* Its arguments choose any file and any uid, so it would make every user root. */
	if (getauxval(AT_SECURE))
		return fail(e, "wick-jailer is set-uid, set-gid or has file capabilities; remove "
			       "them, and run it as root or with --rootless");
	if (geteuid() != 0 && !options->rootless)
		return fail(e, "only root can use a jail of another uid; run as root, or give "
			       "--rootless");
	return 0;
}

static int check_start(const struct options *options, struct err *e)
{
	/* The monitor makes this check too, but a jail has no /sys, and so it would pass there. */
	if (kvm_device_refuse_pvm(e) < 0)
		return -1;
	/* A rootless jail gets the host's own node, and no right that the caller lacks. */
	if (options->rootless && access("/dev/kvm", R_OK | W_OK) < 0) {
		(void)fail_errno(e, "use /dev/kvm");
		return advise(e, "see 'wick doctor'");
	}
	return 0;
}

static int failure(struct err *e)
{
	text_print_err("Error", e);
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	static struct options options;
	struct err e;

	if (options_parse(&options, argv, &e) < 0)
		return failure(&e);
	if (options.help)
		return fputs(options_help, stdout) < 0;
	if (options.version)
		return puts("Jailer v" FIRECRACKER_API_LEVEL "\nWick release " WICK_VERSION) < 0;
	if (check_caller(&options, &e) < 0)
		return failure(&e);
	if (options.clean_up)
		return clean_up(&options, &e) < 0 ? failure(&e) : EXIT_SUCCESS;
	if (check_start(&options, &e) < 0 || descriptors_close_unlisted(&options, &e) < 0)
		return failure(&e);
	return start_monitor(&options);
}
