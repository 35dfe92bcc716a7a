#include "sandbox/mounts/owner_process.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/capabilities.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/file.h"

#define OUTPUT_MAX (16 * MiB)

/* The ids stay as they are. The secure bit and the ambient set carry it to access() and to Git. */
static int gain_capability(void)
{
	const uint32_t wanted = BIT(CAP_DAC_READ_SEARCH);
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
		{ .effective = wanted, .permitted = wanted, .inheritable = wanted }
	};
	scoped_heap char *users = xasprintf("%u %u 1", geteuid(), geteuid());
	scoped_heap char *groups = xasprintf("%u %u 1", getegid(), getegid());

	if (unshare(CLONE_NEWUSER) < 0 || file_set(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
	    file_set(AT_FDCWD, "/proc/self/uid_map", users) < 0 ||
	    file_set(AT_FDCWD, "/proc/self/gid_map", groups) < 0 ||
	    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP | SECBIT_NOROOT, 0UL, 0UL, 0UL) < 0 ||
	    syscall(SYS_capset, &header, sets) < 0)
		return -1;
	return prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0UL, 0UL);
}

static _Noreturn void search_and_exit(owner_search *search, void *context, int file)
{
	struct buffer output = { 0 };
	struct err e;
	const int result = gain_capability() < 0 ? fail_errno(&e, "enter a user namespace") :
						   search(context, &output, &e);

	if (result == 0 && write_all(file, output.bytes, output.len) == 0)
		_exit(EXIT_SUCCESS);
	if (result < 0)
		(void)!write_all(file, e.text, strlen(e.text));
	_exit(EXIT_FAILURE);
}

int owner_process_run(owner_search *search, void *context, struct buffer *output, struct err *e)
{
	if (has_capabilities(BIT(CAP_DAC_OVERRIDE)))
		return search(context, output, e);

	scoped_fd file = file_in_memory("", 0);
	const pid_t pid = file < 0 ? -1 : fork();
	if (pid < 0)
		return fail_errno(e, "start a search for hooks");
	if (pid == 0)
		search_and_exit(search, context, file);

	const int status = child_wait(pid);
	if (file_read_whole(file, OUTPUT_MAX, output) < 0)
		return fail_errno(e, "read the result of a search for hooks");
	if (status == 0)
		return 0;
	return fail(e, "%s",
		    output->len ? (char *)output->bytes : "the search for hooks was killed");
}
