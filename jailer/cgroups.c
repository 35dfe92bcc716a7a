#include "jailer/cgroups.h"

#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "base/text.h"
#include "jailer/host_features.h"

#define CPU_LIST_MAX (64 * KiB)

static const struct dir *leaf(const struct cgroup *group)
{
	return &group->levels[group->depth];
}

static const char *members_file(const struct cgroups *cgroups)
{
	return cgroups->version == 1 ? "tasks" : "cgroup.procs";
}

static int make_levels(struct cgroup *group, const struct options *options, struct undo_log *undo,
		       struct err *e)
{
	scoped_heap char *path = xasprintf("%s/%s", options->parent_cgroup, options->id);
	char *rest = path;

	group->depth = 0;
	for (const char *name; (name = strtok_r(rest, "/", &rest)); group->depth++) {
		struct dir *next = &group->levels[group->depth + 1];

		if (dir_make(next, leaf(group), name, 0755, undo, e) < 0)
			return -1;
	}
	return 0;
}

/* Controllers can share a hierarchy, so the cgroup under @top may have been made already. */
static const struct cgroup *group_under(struct cgroups *cgroups, const char *top,
					const struct options *options, struct undo_log *undo,
					struct err *e)
{
	struct cgroup *group = cgroups->groups;

	for (; group < cgroups->groups + cgroups->count; group++) {
		if (strcmp(group->levels[0].path, top) == 0)
			return group;
	}
	if (dir_open_given(&group->levels[0], top, e) < 0)
		return NULL;
	for (int attempt = 1; make_levels(group, options, undo, e) < 0; attempt++) {
		if (!dir_vanished(e) || attempt == DIR_ATTEMPTS_MAX)
			return NULL;
	}
	cgroups->count++;
	return group;
}

static int apply(const struct cgroup *group, const struct cgroup_setting *setting, struct err *e)
{
	if (dir_set(leaf(group), setting->file, setting->value, e) == 0)
		return 0;
	return advise(e, "check the file's name and value against this kernel's cgroup manual");
}

/* A new v1 cpuset has no CPUs and no memory nodes, and takes no process until it has both. */
static int inherit_where_empty(const struct cgroup *group, const char *file, struct err *e)
{
	scoped_heap char *inherited = xstrdup("");

	for (const struct dir *level = group->levels; level <= leaf(group); level++) {
		scoped_buffer text = { 0 };

		if (file_read_at(level->fd, file, CPU_LIST_MAX, &text) < 0)
			return fail_errno(e, "read %s/%s", level->path, file);

		char *own = (char *)text.bytes;
		own[strcspn(own, "\n")] = '\0';
		if (*own) {
			free(inherited);
			inherited = xstrdup(own);
		} else if (dir_set(level, file, inherited, e) < 0) {
			return -1;
		}
	}
	return 0;
}

static int build_v1(struct cgroups *cgroups, const struct options *options, struct undo_log *undo,
		    struct err *e)
{
	for (size_t i = 0; i < options->setting_count; i++) {
		const struct cgroup_setting *setting = &options->settings[i];
		scoped_heap char *top = host_cgroup1_mount(setting->controller);

		if (!top)
			return fail(e,
				    "set %s: cgroup v1 has no controller '%s' mounted here; mount "
				    "it, or give --cgroup-version 2",
				    setting->file, setting->controller);

		const struct cgroup *group = group_under(cgroups, top, options, undo, e);
		if (!group)
			return -1;
		/* cpuset need not be the controller that was named: they may share a hierarchy. */
		if (faccessat(leaf(group)->fd, "cpuset.cpus", F_OK, 0) == 0 &&
		    (inherit_where_empty(group, "cpuset.cpus", e) < 0 ||
		     inherit_where_empty(group, "cpuset.mems", e) < 0))
			return -1;
		if (apply(group, setting, e) < 0)
			return -1;
	}
	return 0;
}

/* A controller is never disabled again: that would lift the limits of later jails. */
static int enable_controller(const struct cgroup *group, const char *controller, struct err *e)
{
	scoped_heap char *request = xasprintf("+%s", controller);

	for (const struct dir *level = group->levels; level < leaf(group); level++) {
		if (dir_set(level, "cgroup.subtree_control", request, e) == 0)
			continue;
		if (e->errnum == EBUSY)
			return advise(e, "move that cgroup's processes into a child of it");
		return -1;
	}
	return 0;
}

static char *top_of_v2(const struct options *options, struct err *e)
{
	if (options->rootless)
		return host_delegated_cgroup2(e);

	char *top = host_cgroup2_mount();
	if (!top)
		(void)fail(e, "cgroup v2 is not mounted; mount it, or give --cgroup-version 1");
	return top;
}

static int build_v2(struct cgroups *cgroups, const struct options *options, struct undo_log *undo,
		    struct err *e)
{
	const struct cgroup_setting *const first = options->settings;
	const struct cgroup_setting *const end = first + options->setting_count;
	scoped_heap char *top = top_of_v2(options, e);

	if (!top)
		return wrap(e, "set %s", first->file);
	for (const struct cgroup_setting *setting = first; setting < end; setting++) {
		if (!host_cgroup2_offers(top, setting->controller))
			return fail(e,
				    "set %s: the cgroup %s has no controller '%s'; use those in "
				    "its cgroup.controllers",
				    setting->file, top, setting->controller);
	}

	const struct cgroup *group = group_under(cgroups, top, options, undo, e);
	if (!group)
		return -1;
	for (const struct cgroup_setting *setting = first; setting < end; setting++) {
		if (enable_controller(group, setting->controller, e) < 0 ||
		    apply(group, setting, e) < 0)
			return -1;
	}
	return 0;
}

/* With nothing to set, the jail goes into the parent itself, if the operator has made that. */
static int adopt_parent(struct cgroups *cgroups, const struct options *options, struct err *e)
{
	scoped_heap char *top = top_of_v2(options, e);

	if (!top)
		return 0;

	scoped_heap char *path = xasprintf("%s/%s", top, options->parent_cgroup);
	if (dir_open_given(&cgroups->groups[0].levels[0], path, e) < 0)
		return e->errnum == ENOENT ? 0 : -1;
	cgroups->groups[0].depth = 0;
	cgroups->count = 1;
	return 0;
}

int cgroups_build(struct cgroups *cgroups, const struct options *options, struct undo_log *undo,
		  struct err *e)
{
	cgroups->version = options->cgroup_version;
	cgroups->count = 0;
	cgroups->started_inside = false;
	if (cgroups->version == 1)
		return build_v1(cgroups, options, undo, e);
	if (options->setting_count)
		return build_v2(cgroups, options, undo, e);
	return adopt_parent(cgroups, options, e);
}

/* To move a process in v2 takes an RCU grace period, during which no other cgroup can change. */
pid_t cgroups_fork_into(struct cgroups *cgroups)
{
	if (cgroups->version == 1 || cgroups->count == 0)
		return fork();

	const pid_t child = child_clone_into(leaf(&cgroups->groups[0])->fd, 0);

	/* Containers filter clone3() out. If the cgroup is at fault, joining it will say so. */
	if (child < 0)
		return fork();
	cgroups->started_inside = child == 0;
	return child;
}

int cgroups_join(const struct cgroups *cgroups, struct err *e)
{
	if (cgroups->started_inside)
		return 0;
	for (size_t i = 0; i < cgroups->count; i++) {
		/* 0 means the writer, in any PID namespace. */
		if (dir_set(leaf(&cgroups->groups[i]), members_file(cgroups), "0", e) == 0)
			continue;
		if (e->errnum == EBUSY)
			(void)advise(e, "give a --cgroup, or a --parent-cgroup without children");
		return wrap(e, "join a cgroup");
	}
	return 0;
}

void cgroups_evict(const struct cgroups *cgroups, pid_t pid)
{
	scoped_heap char *number = xasprintf("%d", pid);
	/* In v2 a cgroup with children takes no process, but the one that it came from does. */
	scoped_heap char *origin = cgroups->version == 2 ? host_own_cgroup2() : NULL;

	for (size_t i = 0; i < cgroups->count; i++) {
		struct dir outside = cgroups->groups[i].levels[0];
		struct err e;

		if ((origin && dir_open_given(&outside, origin, &e) < 0) ||
		    dir_set(&outside, members_file(cgroups), number, &e) < 0)
			text_print_err("Warning", &e);
	}
}

static int remove_under(const char *top, const struct options *options, struct err *e)
{
	scoped_heap char *path = xasprintf("%s/%s/%s", top, options->parent_cgroup, options->id);

	/* A read-only mount refuses before it looks for the name. */
	if (access(path, F_OK) < 0 || rmdir(path) == 0 || errno == ENOENT)
		return 0;
	(void)fail_errno(e, "remove the cgroup %s", path);
	return e->errnum == EBUSY ? advise(e, "end its processes, and remove its children") : -1;
}

int cgroups_remove(const struct options *options, struct err *e)
{
	int result = 0;

	if (options->rootless) {
		scoped_heap char *top = host_delegated_cgroup2(e);

		return top ? remove_under(top, options, e) : 0;
	}

	FILE *mounts = setmntent("/proc/mounts", "re");
	if (!mounts)
		return fail_errno(e, "read /proc/mounts");
	for (const struct mntent *mount; result == 0 && (mount = getmntent(mounts));) {
		if (strcmp(mount->mnt_type, "cgroup") == 0 ||
		    strcmp(mount->mnt_type, "cgroup2") == 0)
			result = remove_under(mount->mnt_dir, options, e);
	}
	endmntent(mounts);
	return result;
}
