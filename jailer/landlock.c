#include "jailer/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "jailer/host_features.h"

/* From Linux 6.12's header, which is newer than those that Wick builds with. */
#define FS_TRUNCATE BIT(14)
#define FS_IOCTL_DEV BIT(15)
#define NET_BIND_TCP BIT(0)
#define NET_CONNECT_TCP BIT(1)
#define SCOPE_ABSTRACT_UNIX_SOCKET BIT(0)
#define SCOPE_SIGNAL BIT(1)

/* struct landlock_ruleset_attr. An older kernel accepts fields that it lacks if they are 0. */
struct restrictions {
	uint64_t files, network, scopes;
};

/* What each version of the interface added. All of it is denied, unless a rule allows it. */
static const struct restrictions added_in[] = {
	[1] = { .files = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1 },
	[2] = { .files = LANDLOCK_ACCESS_FS_REFER },
	[3] = { .files = FS_TRUNCATE },
	[4] = { .network = NET_BIND_TCP | NET_CONNECT_TCP },
	[5] = { .files = FS_IOCTL_DEV },
	[6] = { .scopes = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL },
};

/* A monitor makes no folders, links, FIFOs or device nodes. */
#define ALLOWED_IN_JAIL                                                                \
	(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | FS_TRUNCATE |  \
	 LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | FS_IOCTL_DEV | \
	 LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK)

#define READS_FILE LANDLOCK_ACCESS_FS_READ_FILE
#define WRITES_FILE (READS_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | FS_TRUNCATE)
#define READS_FOLDER (READS_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
/* All but executing a file, and making or using a device. */
#define WRITES_FOLDER                                                   \
	(READS_FOLDER | WRITES_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |   \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR | \
	 LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |   \
	 LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)

static int allow(int ruleset, int fd, uint64_t access)
{
	const struct landlock_path_beneath_attr rule = { access, fd };

	return (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static int allow_root(int ruleset, uint64_t known)
{
	scoped_fd root = open("/", O_PATH | O_CLOEXEC);

	return allow(ruleset, root, ALLOWED_IN_JAIL & known);
}

static int allow_folders(int ruleset, const struct jail_folders *folders, uint64_t known)
{
	static const uint64_t access[2][2] = { { WRITES_FILE, READS_FILE },
					       { WRITES_FOLDER, READS_FOLDER } };

	for (size_t i = 0; i < folders->count; i++) {
		const struct jail_folder *folder = &folders->list[i];
		scoped_heap char *path = xasprintf("/%zu", i);
		scoped_fd fd = open(path, O_PATH | O_CLOEXEC);
		struct stat st;

		if (!folder->path)
			continue;
		if (fd < 0 || fstat(fd, &st) < 0)
			return -1;

		const uint64_t allowed = access[S_ISDIR(st.st_mode)][folder->is_read_only];
		if (allow(ruleset, fd, allowed & known) < 0)
			return -1;
	}
	return 0;
}

static int confine(const struct jail_folders *folders, int program, struct err *e)
{
	const size_t abi = min_u64(host_landlock_abi(), ARRAY_SIZE(added_in) - 1);
	struct restrictions all = { 0 };

	/* The first version lets no file move to another folder. */
	if (abi < (folders ? 2 : 1))
		return 0;
	for (size_t version = 1; version <= abi; version++) {
		all.files |= added_in[version].files;
		all.network |= added_in[version].network;
		all.scopes |= added_in[version].scopes;
	}

	scoped_fd ruleset = (int)syscall(SYS_landlock_create_ruleset, &all, sizeof(all), 0);
	if (ruleset < 0)
		return fail_errno(e, "create a Landlock ruleset");
	if ((folders ? allow_folders(ruleset, folders, all.files) :
		       allow_root(ruleset, all.files)) < 0 ||
	    allow(ruleset, program, LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE) < 0)
		return fail_errno(e, "add the jail's Landlock rules");
	if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		return fail_errno(e, "apply the Landlock ruleset");
	return 0;
}

int landlock_confine(int program, struct err *e)
{
	return confine(NULL, program, e);
}

int landlock_confine_to(const struct jail_folders *folders, int program, struct err *e)
{
	return confine(folders, program, e);
}
