#include "sandbox/image/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/file.h"
#include "proto/importer.h"
#include "sandbox/image/builder.h"
#include "sandbox/image/steward.h"
#include "sandbox/store.h"

#define SNAPSHOT_VERSION 1
#define SOURCES_FILE "sources"

#define DEFAULT_CPUS 1
#define DEFAULT_MEMORY_MIB 256
#define DEFAULT_DISK_MIB (10 * 1024)

enum { IDENTITY_AT_BOOT = 1, IDENTITY_OF_RECIPE, IDENTITY_OF_TRIAL };

struct snapshot {
	const struct base *base;
	struct vm_size size;
	char *name;
	struct buffer sources; /* the identity of every installed file that it depends on */
};

void progress_note(const struct progress *progress, const char *step)
{
	if (progress->step_done)
		progress->step_done(progress->context, step);
}

static uint32_t choose(uint32_t given, const struct base *base, const char *key, uint32_t otherwise)
{
	return given ?: json_integer_value(json_object_get(base->settings, key)) ?: otherwise;
}

static uint64_t disk_mib(const struct base *base)
{
	struct stat st;

	return fstat(base->disk, &st) < 0 ? 0 : DIV_ROUND_UP(st.st_size, MiB);
}

struct vm_size snapshot_size(const struct base *base, struct vm_size size)
{
	/* An image that would fill most of the default gets that much on top. */
	const uint64_t used = disk_mib(base);
	const uint32_t disk = DEFAULT_DISK_MIB + (used > DEFAULT_DISK_MIB / 2 ? used : 0);

	return (struct vm_size){
		.cpus = choose(size.cpus, base, "cpus", DEFAULT_CPUS),
		.memory_mib = choose(size.memory_mib, base, "memory_mib", DEFAULT_MEMORY_MIB),
		.disk_mib = choose(size.disk_mib, base, "disk_mib", disk),
	};
}

static void snapshot_close(struct snapshot *snapshot)
{
	buffer_free(&snapshot->sources);
	free(snapshot->name);
}

static void add_source(struct snapshot *snapshot, const char *name, int fd)
{
	struct stat st = { 0 };

	fstat(fd, &st);
	buffer_printf(&snapshot->sources, "%s %jd %jd.%09ld\n", name, (intmax_t)st.st_size,
		      (intmax_t)st.st_mtim.tv_sec, st.st_mtim.tv_nsec);
}

static int list_sources(struct snapshot *snapshot, struct err *e)
{
	const struct base *base = snapshot->base;
	const struct vm_size size = snapshot->size;

	if (size.disk_mib < disk_mib(base))
		return fail(e, "%s needs a disk of %" PRIu64 " MiB or more; raise --disk",
			    base->title, disk_mib(base));
	snapshot->name = xasprintf("%ucpu-%umib-%umib", size.cpus, size.memory_mib, size.disk_mib);

	scoped_fd kernel = installed_open(GUEST_KERNEL, e);
	scoped_fd initrd = kernel < 0 ? -1 : installed_open("guest/initrd", e);
	if (initrd < 0)
		return -1;
	buffer_printf(&snapshot->sources, "wick snapshot %d\n", SNAPSHOT_VERSION);
	add_source(snapshot, "kernel", kernel);
	add_source(snapshot, "initrd", initrd);
	if (base->disk_is_built_in)
		add_source(snapshot, "image", base->disk);
	return 0;
}

static int hold_if_current(const struct snapshot *snapshot, int unusable)
{
	const struct buffer *sources = &snapshot->sources;
	scoped_fd dir = store_dir_hold(snapshot->base->dir, snapshot->name);
	scoped_buffer stored = { 0 };

	if (dir < 0 || dir_has_name(unusable, snapshot->base->dir, snapshot->name) ||
	    file_read_at(dir, SOURCES_FILE, sources->len, &stored) < 0 ||
	    stored.len != sources->len || memcmp(stored.bytes, sources->bytes, stored.len) != 0)
		return -1;
	return fd_take(&dir);
}

static int create(int dir, const char *name)
{
	return openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int copy_disk(int from, int dir)
{
	scoped_fd to = create(dir, IMAGE_DISK);

	return to < 0 || file_copy_sparse(from, to) < 0 ? -1 : fsync(to);
}

/*
 * What is left undone here, each clone would do. Linux moves a page to its active list only at its
 * second use, and finishes booting in the background.
 */
static int warm_up_and_settle(struct vm *vm, struct err *e)
{
	enum { WARM_UPS = 2, SETTLE_US = 100000 };

	for (int i = 0; i < WARM_UPS; i++) {
		if (recipe_warm_up(vm, e) < 0)
			return -1;
	}
	usleep(SETTLE_US);
	return 0;
}

static int boot_and_save(const struct snapshot *snapshot, int dir, const struct progress *progress,
			 struct err *e)
{
	const struct base *base = snapshot->base;
	scoped_fd layer = create(dir, SNAPSHOT_LAYER);
	scoped_fd state = create(dir, SNAPSHOT_STATE);
	scoped_fd pages = create(dir, SNAPSHOT_MEMORY);
	scoped_steward steward = STEWARD_INIT;
	scoped_vm vm = VM_INIT;

	if (layer < 0 || state < 0 || pages < 0 ||
	    (base->disk_is_built_in && copy_disk(base->disk, dir) < 0))
		return fail_errno(e, "create a file in the store");

	scoped_fd certificates = proxy_make_ca(dir, e);
	if (certificates < 0 || steward_appoint(&steward, base, dir, progress->output_fd, e) < 0)
		return wrap(e, "build %s", base->title);
	vm.calls = steward.proxy.callers_end;
	/*
	 * A recipe may read the boot id, and the agent renews that only when it leaves an identity.
	 * The first renewal is the slow one, so it is done here too.
	 */
	const bool has_recipe = recipe_has_commands(base->settings);
	vm.identity = has_recipe ? IDENTITY_AT_BOOT : 0;

	const struct vm_disk disk = { .base = base->disk, .layers = { layer }, .layer_count = 1 };
	scoped_fd vsock = store_temporary_socket(&vm.vsock_handle, e);
	if (vsock < 0 || vm_configure(&vm, snapshot->size, &disk, vsock, e) < 0)
		return wrap(e, "boot %s", base->title);
	fd_drop(&vsock); /* or connections would wait on it after the monitor's end */
	if (vm_boot(&vm, e) < 0 || recipe_trust(&vm, certificates, e) < 0 ||
	    warm_up_and_settle(&vm, e) < 0)
		return wrap(e, "boot %s in %u MiB", base->title, snapshot->size.memory_mib);
	progress_note(progress, "boot");
	vm.identity = has_recipe ? IDENTITY_OF_RECIPE : 0;
	if (recipe_follow(&vm, base->settings, certificates, progress->output_fd, e) < 0)
		return wrap(e, "build %s", base->title);
	if (vm_pause(&vm, e) < 0 ||
	    vm_save(&vm, (struct vm_memory){ .state = state, .pages = pages }, false, e) < 0)
		return wrap(e, "save %s in the store", base->title);
	return 0;
}

/* A trial clone shows which pages the start of a command touches. */
static int record_working_set(const struct snapshot *snapshot, int dir, struct err *e)
{
	scoped_fd layer = openat(dir, SNAPSHOT_LAYER, O_RDONLY | O_CLOEXEC);
	scoped_fd state = openat(dir, SNAPSHOT_STATE, O_RDONLY | O_CLOEXEC);
	scoped_fd pages = openat(dir, SNAPSHOT_MEMORY, O_RDONLY | O_CLOEXEC);
	scoped_fd to = create(dir, SNAPSHOT_WORKING_SET);
	scoped_vm vm = VM_INIT;

	if (layer < 0 || state < 0 || pages < 0 || to < 0)
		return fail_errno(e, "open a file in the store");

	scoped_fd top = store_temporary_file(e);
	scoped_fd vsock = top < 0 ? -1 : store_temporary_socket(&vm.vsock_handle, e);
	const struct vm_saved saved = { .memories = { { state, pages } },
					.count = 1,
					.working_set = -1,
					.records_working_set = true };
	const struct vm_disk disk = { .base = snapshot->base->disk,
				      .layers = { layer, top },
				      .layer_count = 2 };
	if (vsock < 0 || vm_load(&vm, &saved, &disk, vsock, e) < 0)
		return -1;
	fd_drop(&vsock);
	vm.identity = IDENTITY_OF_TRIAL; /* as any clone has a new one */
	if (vm_resume(&vm, e) < 0 || recipe_warm_up(&vm, e) < 0 || vm_pause(&vm, e) < 0)
		return -1;
	return vm_save_working_set(&vm, to, e);
}

/* Returns the new folder, held. */
static int build(const struct snapshot *snapshot, const struct progress *progress, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	if (progress->building)
		progress->building(progress->context, snapshot->base->title);
	if (staging_begin(&staging, e) < 0 || boot_and_save(snapshot, staging.dir, progress, e) < 0)
		return -1;
	if (record_working_set(snapshot, staging.dir, e) < 0)
		return wrap(e, "try a clone of %s", snapshot->base->title);
	if (file_create(staging.dir, SOURCES_FILE, snapshot->sources.bytes, snapshot->sources.len) <
	    0)
		return fail_errno(e, "write to the store");
	if (staging_commit(&staging, snapshot->base->dir, snapshot->name, e) < 0)
		return -1;
	progress_note(progress, "snapshot");
	return fd_take(&staging.dir);
}

int snapshot_build(const struct base *base, struct vm_size size, const struct progress *progress,
		   struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = { .base = base, .size = size };
	scoped_fd dir = list_sources(&snapshot, e) < 0 ? -1 : build(&snapshot, progress, e);

	return dir < 0 ? -1 : 0;
}

int snapshot_hold(const struct base *base, struct vm_size size, int unusable,
		  const struct progress *progress, struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = { .base = base, .size = size };

	if (list_sources(&snapshot, e) < 0)
		return -1;

	int dir = hold_if_current(&snapshot, unusable);
	if (dir >= 0)
		return dir;

	/* Those who find none take turns: the first builds, and the others share. */
	scoped_heap char *job = xasprintf("%s %s", base->title, snapshot.name);
	scoped_fd lock = store_lock(job, e);
	if (lock < 0)
		return -1;
	dir = hold_if_current(&snapshot, unusable);
	return dir >= 0 ? dir : build(&snapshot, progress, e);
}
