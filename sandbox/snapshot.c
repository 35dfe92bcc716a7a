#include "sandbox/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/recipe.h"
#include "sandbox/store.h"

#define SNAPSHOT_VERSION 1
#define SOURCES_FILE "sources"

#define DEFAULT_CPUS 1
#define DEFAULT_MEMORY_MIB 256
#define DEFAULT_DISK_MIB (10 * 1024)

struct snapshot {
	const struct origin *origin;
	struct sandbox_size size;
	char *name;
	struct guest_files guest;
	struct buffer sources; /* the identity of every installed file that it depends on */
	struct snapshot_files files;
};

#define SNAPSHOT_INIT(origin, size) { origin, size, .guest = { -1, -1 }, .files = { -1, -1, -1 } }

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

struct sandbox_size snapshot_size(const struct origin *origin, struct sandbox_size size)
{
	/* An image that would fill most of the default gets that much on top. */
	const uint64_t used = disk_mib(origin);
	const uint32_t disk = DEFAULT_DISK_MIB + (used > DEFAULT_DISK_MIB / 2 ? used : 0);

	return (struct sandbox_size){
		choose(size.cpus, origin, "cpus", DEFAULT_CPUS),
		choose(size.memory_mib, origin, "memory_mib", DEFAULT_MEMORY_MIB),
		choose(size.disk_mib, origin, "disk_mib", disk),
	};
}

static void close_files(struct snapshot_files *files)
{
	fd_drop(&files->state);
	fd_drop(&files->memory);
	fd_drop(&files->layer);
}

static void snapshot_close(struct snapshot *snapshot)
{
	close_files(&snapshot->files);
	fd_drop(&snapshot->guest.kernel);
	fd_drop(&snapshot->guest.initrd);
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

static int open_sources(struct snapshot *snapshot, struct err *e)
{
	const struct origin *origin = snapshot->origin;
	const struct sandbox_size size = snapshot->size;
	struct guest_files *guest = &snapshot->guest;

	if (size.disk_mib < disk_mib(origin))
		return fail(e, "%s needs a disk of %" PRIu64 " MiB or more; raise --disk",
			    origin->title, disk_mib(origin));
	snapshot->name = xasprintf("%ucpu-%umib-%umib", size.cpus, size.memory_mib, size.disk_mib);
	guest->image = origin->disk;
	guest->kernel = installed_open("guest/vmlinux", e);
	guest->initrd = guest->kernel < 0 ? -1 : installed_open("guest/initrd", e);
	if (guest->initrd < 0)
		return -1;
	buffer_printf(&snapshot->sources, "wick snapshot %d\n", SNAPSHOT_VERSION);
	add_source(snapshot, "kernel", guest->kernel);
	add_source(snapshot, "initrd", guest->initrd);
	if (origin->disk_is_built_in)
		add_source(snapshot, "image", guest->image);
	return 0;
}

static int open_files(struct snapshot_files *files, int folder, int flags)
{
	close_files(files);
	files->state = openat(folder, "state", flags | O_CLOEXEC, 0600);
	files->memory = files->state < 0 ? -1 : openat(folder, "memory", flags | O_CLOEXEC, 0600);
	files->layer = files->memory < 0 ? -1 : openat(folder, "layer", flags | O_CLOEXEC, 0600);
	return files->layer < 0 ? -1 : 0;
}

static bool open_if_current(struct snapshot *snapshot)
{
	const struct buffer *sources = &snapshot->sources;
	scoped_heap char *stored = xzalloc(sources->len + 1);
	scoped_fd folder = folder_hold(snapshot->origin->folder, snapshot->name);
	scoped_fd fd = folder < 0 ? -1 : openat(folder, SOURCES_FILE, O_RDONLY | O_CLOEXEC);

	return fd >= 0 && read(fd, stored, sources->len + 1) == (ssize_t)sources->len &&
	       memcmp(stored, sources->bytes, sources->len) == 0 &&
	       open_files(&snapshot->files, folder, O_RDONLY) == 0;
}

static int boot_and_save(struct snapshot *snapshot, const struct progress *progress, struct err *e)
{
	const struct origin *origin = snapshot->origin;
	scoped_sandbox sandbox = SANDBOX_INIT;

	if (sandbox_boot(&sandbox, snapshot->size, &snapshot->guest, snapshot->files.layer, e) <
		    0 ||
	    recipe_warm_up(&sandbox, e) < 0)
		return wrap(e, "boot %s in %u MiB", origin->title, snapshot->size.memory_mib);
	progress->step_done(progress->context, "boot");
	if (recipe_follow(&sandbox, origin->settings, progress->output_fd, e) < 0)
		return wrap(e, "build %s", origin->title);
	if (sandbox_save(&sandbox, &snapshot->files, e) < 0)
		return wrap(e, "save %s in the store", origin->title);
	return 0;
}

static int build(struct snapshot *snapshot, const struct progress *progress, struct err *e)
{
	scoped_draft draft = DRAFT_INIT;

	progress->building(progress->context, snapshot->origin->title);
	if (draft_begin(&draft, e) < 0)
		return -1;
	if (open_files(&snapshot->files, draft.folder, O_RDWR | O_CREAT) < 0)
		return fail_errno(e, "create a file in the store");
	if (boot_and_save(snapshot, progress, e) < 0 ||
	    store_write(draft.folder, SOURCES_FILE, snapshot->sources.bytes, snapshot->sources.len,
			e) < 0)
		return -1;
	if (open_files(&snapshot->files, draft.folder, O_RDONLY) < 0)
		return fail_errno(e, "open a new snapshot");
	if (draft_commit(&draft, snapshot->origin->folder, snapshot->name, e) < 0)
		return -1;
	progress->step_done(progress->context, "snapshot");
	return 0;
}

int snapshot_build(const struct origin *origin, struct sandbox_size size,
		   const struct progress *progress, struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = SNAPSHOT_INIT(origin, size);

	return open_sources(&snapshot, e) < 0 ? -1 : build(&snapshot, progress, e);
}

static bool is_same_file(int a, int b)
{
	struct stat first, second;

	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_ino == second.st_ino;
}

/* Those who find no snapshot, or a bad one, take turns: the first builds, and the others share. */
static int renew(struct snapshot *snapshot, const struct progress *progress, struct err *e)
{
	scoped_heap char *job = xasprintf("%s %s", snapshot->origin->title, snapshot->name);
	scoped_fd bad_state = fd_take(&snapshot->files.state);
	scoped_fd turn = store_await_turn(job, e);

	if (turn < 0)
		return -1;
	if (open_if_current(snapshot) && !is_same_file(snapshot->files.state, bad_state))
		return 0;
	return build(snapshot, progress, e);
}

int snapshot_clone(struct sandbox *sandbox, const struct origin *origin, struct sandbox_size size,
		   const struct progress *progress, struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = SNAPSHOT_INIT(origin, size);

	if (open_sources(&snapshot, e) < 0 ||
	    (!open_if_current(&snapshot) && renew(&snapshot, progress, e) < 0))
		return -1;
	if (sandbox_clone(sandbox, origin->disk, &snapshot.files, e) < 0) {
		sandbox_destroy(sandbox);
		if (e->kind == ERR_OTHER || renew(&snapshot, progress, e) < 0 ||
		    sandbox_clone(sandbox, origin->disk, &snapshot.files, e) < 0)
			return -1;
	}
	progress->step_done(progress->context, "restore");
	return 0;
}
