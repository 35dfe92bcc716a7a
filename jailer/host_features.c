#include "jailer/host_features.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"

// NOLINTBEGIN(clang-analyzer-unix.Stream): it does not see cleanup attributes
static void stream_drop(FILE **stream)
{
	if (*stream)
		(void)fclose(*stream);
}
#define scoped_stream scoped(stream_drop) FILE

int host_misc_minor(const char *name)
{
	scoped_buffer devices = { 0 };

	if (file_read_at(AT_FDCWD, "/proc/misc", MiB, &devices) < 0)
		return -1;

	/* Each line is a number and a name. */
	for (char *rest = (char *)devices.bytes, *line; (line = strsep(&rest, "\n"));) {
		const long minor = strtol(line, &line, 10);

		if (*line == ' ' && strcmp(line + 1, name) == 0)
			return (int)minor;
	}
	return -1;
}

int host_landlock_abi(void)
{
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	return abi < 0 ? 0 : (int)abi;
}

/* Cgroups are mounted early. Reading no further spares the kernel listing a busy host's mounts. */
static char *find_mount(const char *type, const char *option)
{
	scoped_stream *mounts = fopen("/proc/mounts", "re");

	for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
		if (strcmp(mount->mnt_type, type) == 0 && (!option || hasmntopt(mount, option)))
			return xstrdup(mount->mnt_dir);
	}
	return NULL;
}

char *host_cgroup1_mount(const char *controller)
{
	return find_mount("cgroup", controller);
}

char *host_cgroup2_mount(void)
{
	return find_mount("cgroup2", NULL);
}

static char *own_cgroup_under(const char *mount)
{
	scoped_stream *memberships = fopen("/proc/self/cgroup", "re");
	scoped_heap char *line = NULL;
	size_t capacity = 0;

	while (mount && memberships && getline(&line, &capacity, memberships) > 0) {
		if (strncmp(line, "0::/", strlen("0::/")) != 0)
			continue;

		char *path = line + strlen("0::");
		path[strcspn(path, "\n")] = '\0';
		return xasprintf("%s%s", mount, path[1] ? path : "");
	}
	return NULL;
}

char *host_own_cgroup2(void)
{
	scoped_heap char *mount = host_cgroup2_mount();

	return own_cgroup_under(mount);
}

/* To delegate a cgroup is to grant writes to its folder and to these files. */
static bool is_delegated(const char *cgroup)
{
	scoped_heap char *members = xasprintf("%s/cgroup.procs", cgroup);
	scoped_heap char *controls = xasprintf("%s/cgroup.subtree_control", cgroup);

	return access(cgroup, W_OK) == 0 && access(members, W_OK) == 0 &&
	       access(controls, W_OK) == 0;
}

char *host_delegated_cgroup2(struct err *e)
{
	scoped_heap char *mount = host_cgroup2_mount();
	scoped_heap char *own = own_cgroup_under(mount);

	if (!own) {
		(void)fail(e, "cgroup v2 is not mounted; mount it on /sys/fs/cgroup");
		return NULL;
	}
	for (size_t len = strlen(mount);; len += 1 + strcspn(own + len + 1, "/")) {
		char *ancestor = xasprintf("%.*s", (int)len, own);

		if (is_delegated(ancestor))
			return ancestor;
		free(ancestor);
		if (!own[len])
			break;
	}
	(void)fail(e,
		   "neither the cgroup %s nor one above it is delegated to this user; start the "
		   "command with 'systemd-run --user --scope'",
		   own);
	return NULL;
}

bool host_cgroup2_offers(const char *cgroup, const char *controller)
{
	scoped_heap char *path = xasprintf("%s/cgroup.controllers", cgroup);
	scoped_stream *controllers = fopen(path, "re");
	char listed[64];

	while (controllers && fscanf(controllers, "%63s", listed) == 1) {
		if (strcmp(listed, controller) == 0)
			return true;
	}
	return false;
}
// NOLINTEND(clang-analyzer-unix.Stream)
