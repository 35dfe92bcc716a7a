#include "jailer/privileges.h"

#include <grp.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SECURE_BITS                                                      \
	(SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP | \
	 SECBIT_NO_SETUID_FIXUP_LOCKED)

static int set_limit(int resource, const char *name, uint64_t value, struct err *e)
{
	if (setrlimit(resource, &(struct rlimit){ value, value }) == 0)
		return 0;
	(void)fail_errno(e, "set the limit %s to %" PRIu64, name, value);
	return advise(e, "give a lower one with --resource-limit");
}

static int set_limits(const struct options *options, struct err *e)
{
	if (options->limits_file_size &&
	    set_limit(RLIMIT_FSIZE, "fsize", options->file_size_max, e) < 0)
		return -1;
	return set_limit(RLIMIT_NOFILE, "no-file", options->open_files_max, e);
}

static int change_ids(uid_t uid, gid_t gid, struct err *e)
{
	if (setgroups(0, NULL) < 0)
		return fail_errno(e, "leave the supplementary groups");
	if (setresgid(gid, gid, gid) < 0)
		return fail_errno(e, "change to gid %u", gid);
	if (setresuid(uid, uid, uid) < 0)
		return fail_errno(e, "change to uid %u", uid);
	return 0;
}

static bool is_kept(uint32_t kept, unsigned long capability)
{
	return capability < 32 && (kept & BIT(capability));
}

/* The kernel says where its capabilities end. Only those in the ambient set outlast the exec. */
static int drop_capabilities(uint32_t kept)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
		{ .effective = kept, .permitted = kept, .inheritable = kept }
	};
	unsigned long capability = 0;

	while (is_kept(kept, capability) || prctl(PR_CAPBSET_DROP, capability, 0UL, 0UL, 0UL) == 0)
		capability++;
	if (errno != EINVAL || capability == 0 || syscall(SYS_capset, &header, sets) < 0)
		return -1;
	while (capability--) {
		if (is_kept(kept, capability) &&
		    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0UL, 0UL) < 0)
			return -1;
	}
	return 0;
}

int privileges_drop(const struct options *options, struct err *e)
{
	if (set_limits(options, e) < 0)
		return -1;
	/*
	 * From here on capabilities don't follow the uid: exec gives none back to root, and the
	 * change of ids leaves the one that is needed to empty the bounding set.
	 */
	if (prctl(PR_SET_SECUREBITS, SECURE_BITS, 0UL, 0UL, 0UL) < 0)
		return fail_errno(e, "lock the secure bits");
	if (!options->rootless && change_ids(options->uid, options->gid, e) < 0)
		return -1;
	if (drop_capabilities(options->kept_capabilities) < 0)
		return fail_errno(e, "drop the capabilities");
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return fail_errno(e, "set no_new_privs");
	return 0;
}
