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
#include "sandbox/store/store.h"

#define SNAPSHOT_VERSION 1
#define SOURCES_FILE "sources"

#define DEFAULT_CPUS 1
#define DEFAULT_MEMORY_MIB 256
#define DEFAULT_DISK_MIB (10 * 1024)

enum { IDENTITY_AT_BOOT = 1, IDENTITY_OF_RECIPE, IDENTITY_OF_TRIAL };

struct snapshot {
	const struct origin *origin;
	struct vm_size size;
	char *name;
	struct buffer sources; /* the identity of every installed file that it depends on */
};

void progress_note(const struct progress *progress, const char *step)
{
	if (progress->step_done)
		progress->step_done(progress->context, step);
}

static uint32_t choose(uint32_t given, const struct origin *origin, const char *key,
		       uint32_t otherwise)
{
	return given ?: json_integer_value(json_object_get(origin->settings, key)) ?: otherwise;
}

static uint64_t disk_mib(const struct origin *origin)
{
	struct stat st;

	return fstat(origin->disk, &st) < 0 ? 0 : DIV_ROUND_UP(st.st_size, MiB);
}

struct vm_size snapshot_size(const struct origin *origin, struct vm_size size)
{
	/* An image that would fill most of the default gets that much on top. */
	const uint64_t used = disk_mib(origin);
	const uint32_t disk = DEFAULT_DISK_MIB + (used > DEFAULT_DISK_MIB / 2 ? used : 0);

	return (struct vm_size){
		choose(size.cpus, origin, "cpus", DEFAULT_CPUS),
		choose(size.memory_mib, origin, "memory_mib", DEFAULT_MEMORY_MIB),
		choose(size.disk_mib, origin, "disk_mib", disk),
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
	const struct origin *origin = snapshot->origin;
	const struct vm_size size = snapshot->size;

	if (size.disk_mib < disk_mib(origin))
		return fail(e, "%s needs a disk of %" PRIu64 " MiB or more; raise --disk",
			    origin->title, disk_mib(origin));
	snapshot->name = xasprintf("%ucpu-%umib-%umib", size.cpus, size.memory_mib, size.disk_mib);

	scoped_fd kernel = installed_open(GUEST_KERNEL, e);
	scoped_fd initrd = kernel < 0 ? -1 : installed_open("guest/initrd", e);
	if (initrd < 0)
		return -1;
	buffer_printf(&snapshot->sources, "wick snapshot %d\n", SNAPSHOT_VERSION);
	add_source(snapshot, "kernel", kernel);
	add_source(snapshot, "initrd", initrd);
	if (origin->disk_is_built_in)
		add_source(snapshot, "image", origin->disk);
	return 0;
}

static int hold_if_current(const struct snapshot *snapshot, int unusable)
{
	const struct buffer *sources = &snapshot->sources;
	scoped_fd folder = folder_hold(snapshot->origin->folder, snapshot->name);
	scoped_buffer stored = { 0 };

	if (folder < 0 || folder_has_name(unusable, snapshot->origin->folder, snapshot->name) ||
	    file_read_at(folder, SOURCES_FILE, sources->len, &stored) < 0 ||
	    stored.len != sources->len || memcmp(stored.bytes, sources->bytes, stored.len) != 0)
		return -1;
	return fd_take(&folder);
}

static int create(int folder, const char *name)
{
	return openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int copy_disk(int from, int folder)
{
	scoped_fd to = create(folder, IMAGE_DISK);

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

static int boot_and_save(const struct snapshot *snapshot, int folder,
			 const struct progress *progress, struct err *e)
{
	const struct origin *origin = snapshot->origin;
	scoped_fd layer = create(folder, SNAPSHOT_LAYER);
	scoped_fd state = create(folder, SNAPSHOT_STATE);
	scoped_fd pages = create(folder, SNAPSHOT_MEMORY);
	scoped_steward steward = STEWARD_INIT;
	scoped_vm vm = VM_INIT;

	if (layer < 0 || state < 0 || pages < 0 ||
	    (origin->disk_is_built_in && copy_disk(origin->disk, folder) < 0))
		return fail_errno(e, "create a file in the store");

	scoped_fd certificates = proxy_make_authority(folder, e);
	if (certificates < 0 ||
	    steward_appoint(&steward, origin, folder, progress->output_fd, e) < 0)
		return wrap(e, "build %s", origin->title);
	vm.calls = steward.proxy.callers_end;
	/*
	 * A recipe may read the boot id, and the agent renews that only when it leaves an identity.
	 * The first renewal is the slow one, so it is done here too.
	 */
	const bool has_recipe = recipe_has_commands(origin->settings);
	vm.identity = has_recipe ? IDENTITY_AT_BOOT : 0;

	const struct vm_disk disk = { origin->disk, { layer }, 1 };
	scoped_fd vsock = store_nameless_socket(&vm.vsock_handle, e);
	if (vsock < 0 || vm_configure(&vm, snapshot->size, &disk, vsock, e) < 0)
		return wrap(e, "boot %s", origin->title);
	fd_drop(&vsock); /* or connections would wait on it after the monitor's end */
	if (vm_boot(&vm, e) < 0 || recipe_trust(&vm, certificates, e) < 0 ||
	    warm_up_and_settle(&vm, e) < 0)
		return wrap(e, "boot %s in %u MiB", origin->title, snapshot->size.memory_mib);
	progress_note(progress, "boot");
	vm.identity = has_recipe ? IDENTITY_OF_RECIPE : 0;
	if (recipe_follow(&vm, origin->settings, certificates, progress->output_fd, e) < 0)
		return wrap(e, "build %s", origin->title);
	if (vm_pause(&vm, e) < 0 || vm_save(&vm, (struct vm_memory){ state, pages }, false, e) < 0)
		return wrap(e, "save %s in the store", origin->title);
	return 0;
}

/* A trial clone shows which pages the start of a command touches. */
static int record_working_set(const struct snapshot *snapshot, int folder, struct err *e)
{
	scoped_fd layer = openat(folder, SNAPSHOT_LAYER, O_RDONLY | O_CLOEXEC);
	scoped_fd state = openat(folder, SNAPSHOT_STATE, O_RDONLY | O_CLOEXEC);
	scoped_fd pages = openat(folder, SNAPSHOT_MEMORY, O_RDONLY | O_CLOEXEC);
	scoped_fd to = create(folder, SNAPSHOT_WORKING_SET);
	scoped_vm vm = VM_INIT;

	if (layer < 0 || state < 0 || pages < 0 || to < 0)
		return fail_errno(e, "open a file in the store");

	scoped_fd top = store_nameless_file(e);
	scoped_fd vsock = top < 0 ? -1 : store_nameless_socket(&vm.vsock_handle, e);
	const struct vm_saved saved = { { { state, pages } }, 1, -1, .records_working_set = true };
	const struct vm_disk disk = { snapshot->origin->disk, { layer, top }, 2 };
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
	scoped_draft draft = DRAFT_INIT;

	if (progress->building)
		progress->building(progress->context, snapshot->origin->title);
	if (draft_begin(&draft, e) < 0 || boot_and_save(snapshot, draft.folder, progress, e) < 0)
		return -1;
	if (record_working_set(snapshot, draft.folder, e) < 0)
		return wrap(e, "try a clone of %s", snapshot->origin->title);
	if (file_create(draft.folder, SOURCES_FILE, snapshot->sources.bytes,
			snapshot->sources.len) < 0)
		return fail_errno(e, "write to the store");
	if (draft_commit(&draft, snapshot->origin->folder, snapshot->name, e) < 0)
		return -1;
	progress_note(progress, "snapshot");
	return fd_take(&draft.folder);
}

int snapshot_build(const struct origin *origin, struct vm_size size,
		   const struct progress *progress, struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = { origin, size };
	scoped_fd folder = list_sources(&snapshot, e) < 0 ? -1 : build(&snapshot, progress, e);

	return folder < 0 ? -1 : 0;
}

int snapshot_hold(const struct origin *origin, struct vm_size size, int unusable,
		  const struct progress *progress, struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = { origin, size };

	if (list_sources(&snapshot, e) < 0)
		return -1;

	int folder = hold_if_current(&snapshot, unusable);
	if (folder >= 0)
		return folder;

	/* Those who find none take turns: the first builds, and the others share. */
	scoped_heap char *job = xasprintf("%s %s", origin->title, snapshot.name);
	scoped_fd turn = store_await_turn(job, e);
	if (turn < 0)
		return -1;
	folder = hold_if_current(&snapshot, unusable);
	return folder >= 0 ? folder : build(&snapshot, progress, e);
}
