#include "sandbox/cgroup/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "sandbox/cgroup/parent.h"
#include "sandbox/store.h"

#define PREFIX "wick-sandbox."
/* A disabled controller forgets its settings, so each cgroup keeps a copy in this attribute. */
#define LIMITS_ATTRIBUTE "user.wick.limits"
#define CREATE_ATTEMPTS 4

struct cgroup {
	int parent;
	int dir; /* locked, which keeps sweeps away */
	char *name;
};

/* A file is missing where its controller is, and the other limits are still worth having. */
static void set_number(int dir, const char *name, uint64_t number)
{
	char text[sizeof("18446744073709551615")];

	*text_put_number(text, number) = '\0';
	if (number)
		file_set(dir, name, text);
}

static void set_limits(int dir, const struct cgroup_limits *limits)
{
	set_number(dir, "cpu.weight", limits->cpu_weight);
	set_number(dir, "memory.high", limits->memory_high);
	set_number(dir, "memory.max", limits->memory_max);
	set_number(dir, "memory.swap.max", limits->memory_max);
	set_number(dir, "pids.max", limits->threads);
}

static int open_child(int parent, const char *name)
{
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void for_each_cgroup(int parent, void (*visit)(int parent, const char *name, int dir))
{
	scoped_listing *all = listing_open(parent, ".");

	for (const char *name; (name = listing_next(all));) {
		if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
			continue;

		scoped_fd dir = open_child(parent, name);
		if (dir >= 0)
			visit(parent, name, dir);
	}
}

static void restore_limits(int parent, const char *name, int dir)
{
	struct cgroup_limits limits = { 0 };

	if (fgetxattr(dir, LIMITS_ATTRIBUTE, &limits, sizeof(limits)) > 0)
		set_limits(dir, &limits);
}

int cgroup_prepare_parent(void)
{
	struct err ignored; /* 'wick doctor' gives the reason */
	scoped_fd parent = cgroup_parent_open(&ignored);
	const int has_enabled = parent < 0 ? -1 : cgroup_parent_enable(parent, &ignored);

	if (has_enabled > 0)
		for_each_cgroup(parent, restore_limits);
	return has_enabled < 0 ? -1 : fd_take(&parent);
}

void cgroups_prepare(void)
{
	int parent = cgroup_prepare_parent();

	fd_drop(&parent);
}

/* Linux refuses while a process is still ending there. A later sweep then removes it. */
static void remove_if_abandoned(int parent, const char *name, int dir)
{
	if (flock(dir, LOCK_EX | LOCK_NB) == 0)
		unlinkat(parent, name, AT_REMOVEDIR);
}

void cgroups_sweep(void)
{
	scoped_fd parent = cgroup_parent_peek();

	if (parent >= 0)
		for_each_cgroup(parent, remove_if_abandoned);
}

/* Fails if a sweep takes the new cgroup before it is locked. */
static int make_locked(int parent, const char *name)
{
	if (mkdirat(parent, name, 0755) < 0)
		return -1;

	scoped_fd dir = open_child(parent, name);
	if (dir < 0 || flock(dir, LOCK_EX | LOCK_NB) < 0 || faccessat(parent, name, F_OK, 0) < 0)
		return -1;
	return fd_take(&dir);
}

struct cgroup *cgroup_create(int parent, const char *role, const char *sandbox_id,
			     const struct cgroup_limits *limits)
{
	for (int attempt = 0; parent >= 0 && attempt < CREATE_ATTEMPTS; attempt++) {
		/* Other stores use the same ids, and a killed keeper's cgroup may remain. */
		char *name = xasprintf(PREFIX "%s.%s.%08" PRIx32, sandbox_id, role,
				       (uint32_t)store_random());
		const int dir = make_locked(parent, name);

		if (dir < 0) {
			free(name);
			continue;
		}
		fsetxattr(dir, LIMITS_ATTRIBUTE, limits, sizeof(*limits), 0);
		set_limits(dir, limits);

		struct cgroup *cgroup = xzalloc(sizeof(*cgroup));
		*cgroup = (struct cgroup){ .parent = parent, .dir = dir, .name = name };
		return cgroup;
	}
	return NULL;
}

void cgroup_remove(struct cgroup **cgroup)
{
	if (!*cgroup)
		return;
	unlinkat((*cgroup)->parent, (*cgroup)->name, AT_REMOVEDIR);
	close((*cgroup)->dir);
	free((*cgroup)->name);
	free(*cgroup);
	*cgroup = NULL;
}

int cgroup_fd(const struct cgroup *cgroup)
{
	return cgroup ? cgroup->dir : -1;
}

/* Returns the number after @key, or 0. */
static uint64_t read_number(const struct cgroup *cgroup, const char *name, const char *key)
{
	scoped_buffer text = { 0 };

	if (file_read_at(cgroup->dir, name, 4 * KiB, &text) < 0)
		return 0;

	const char *at = strstr((char *)text.bytes, key);
	return at ? strtoull(at + strlen(key), NULL, 10) : 0;
}

int cgroup_check_oom(const struct cgroup *cgroup, const char *name, struct err *e)
{
	if (!cgroup || !read_number(cgroup, "memory.events", "\noom_kill "))
		return 0;
	if (!read_number(cgroup, "memory.events", "\noom "))
		return fail(e,
			    "%s was killed, as the host or the cgroup that started it ran out of "
			    "memory; run fewer sandboxes there, or raise that limit",
			    name);
	return fail(e,
		    "%s was killed at its cgroup's limit of %" PRIu64
		    " MiB of memory; report this, "
		    "or set " CGROUPS_VARIABLE "=0 to lift the limit",
		    name, read_number(cgroup, "memory.max", "") / MiB);
}
