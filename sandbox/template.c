#include "sandbox/template.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "sandbox/store.h"

#define TEMPLATE_VERSION 1

/* Written last and removed first, so a template that has this file is whole. */
#define SOURCES_FILE "sources"

struct template
{
	struct sandbox_size size;
	struct guest_files guest;
	struct buffer sources; /* the identity of everything that the snapshot depends on */
	char *path;
	int folder;
	struct snapshot_files snapshot;
};

static void close_snapshot(struct template *template)
{
	fd_drop(&template->snapshot.state);
	fd_drop(&template->snapshot.memory);
	fd_drop(&template->snapshot.layer);
}

static void template_close(struct template *template)
{
	close_snapshot(template);
	fd_drop(&template->guest.kernel);
	fd_drop(&template->guest.initrd);
	fd_drop(&template->guest.image);
	fd_drop(&template->folder);
	buffer_free(&template->sources);
	free(template->path);
}

static int open_source(struct template *template, const char *name, int *fd, struct err *e)
{
	scoped_heap char *path = installed_path(name, e);
	struct stat st;

	if (!path)
		return -1;
	*fd = open(path, O_RDONLY | O_CLOEXEC);
	if (*fd < 0 || fstat(*fd, &st) < 0) {
		(void)fail_errno(e, "open %s", path);
		return e->errnum == ENOENT ? advise(e, "build it with 'make guest'") : -1;
	}
	buffer_printf(&template->sources, "%s %jd %jd.%09ld\n", name, (intmax_t)st.st_size,
		      (intmax_t)st.st_mtim.tv_sec, st.st_mtim.tv_nsec);
	return 0;
}

static int template_open(struct template *template, struct err *e)
{
	scoped_heap char *name = xasprintf("templates/builtin-%ucpu-%umib", template->size.cpus,
					   template->size.memory_mib);

	buffer_printf(&template->sources, "wick template %d\n", TEMPLATE_VERSION);
	if (open_source(template, "guest/vmlinux", &template->guest.kernel, e) < 0 ||
	    open_source(template, "guest/initrd", &template->guest.initrd, e) < 0 ||
	    open_source(template, "guest/base.ext4", &template->guest.image, e) < 0)
		return -1;
	template->path = store_folder(name, e);
	if (!template->path)
		return -1;
	template->folder = open(template->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return template->folder < 0 ? fail_errno(e, "open %s", template->path) : 0;
}

/* Creating unlinks the old file, which clones that are still running keep for themselves. */
static int open_part(struct template *template, const char *name, bool create, struct err *e)
{
	if (create)
		unlinkat(template->folder, name, 0);

	int fd = openat(template->folder, name,
			O_CLOEXEC | (create ? O_RDWR | O_CREAT | O_EXCL : O_RDONLY), 0600);
	return fd < 0 ? fail_errno(e, "open %s/%s", template->path, name) : fd;
}

static int open_snapshot(struct template *template, bool create, struct err *e)
{
	struct snapshot_files *files = &template->snapshot;

	close_snapshot(template);
	files->state = open_part(template, "state", create, e);
	files->memory = files->state < 0 ? -1 : open_part(template, "memory", create, e);
	files->layer = files->memory < 0 ? -1 : open_part(template, "layer", create, e);
	return files->layer < 0 ? -1 : 0;
}

static bool open_if_current(struct template *template)
{
	const struct buffer *sources = &template->sources;
	scoped_heap char *stored = xzalloc(sources->len + 1);
	struct err ignored;
	scoped_fd fd = open_part(template, SOURCES_FILE, false, &ignored);

	return fd >= 0 && read(fd, stored, sources->len + 1) == (ssize_t)sources->len &&
	       memcmp(stored, sources->bytes, sources->len) == 0 &&
	       open_snapshot(template, false, &ignored) == 0;
}

static int boot_and_save(struct template *template, const struct progress *progress, struct err *e)
{
	/* This waits for the agent, and leaves what every command needs in the page cache. */
	const struct exec_request warm_up = { (char *[]){ "sh", "-c", "true", NULL },
					      { -1, -1, -1 },
					      .signal_fd = -1 };
	scoped_sandbox sandbox = SANDBOX_INIT;
	struct exec_result result;

	if (sandbox_boot(&sandbox, template->size, &template->guest, template->snapshot.layer, e) <
		    0 ||
	    sandbox_exec(&sandbox, &warm_up, &result, e) < 0)
		return wrap(e, "boot the built-in image in %u MiB", template->size.memory_mib);
	if (result.how != EXEC_EXITED || result.code != 0)
		return fail(e,
			    "the built-in image cannot run a shell; rebuild it with 'make guest'");
	progress->step_done(progress->context, "boot");
	if (sandbox_save(&sandbox, &template->snapshot, e) < 0)
		return wrap(e, "save the template in %s", template->path);
	return 0;
}

static int mark_whole(struct template *template, struct err *e)
{
	scoped_fd fd = open_part(template, SOURCES_FILE, true, e);

	if (fd < 0)
		return -1;
	if (write_all(fd, template->sources.bytes, template->sources.len) < 0)
		return fail_errno(e, "write %s/" SOURCES_FILE, template->path);
	return 0;
}

static void discard(struct template *template)
{
	static const char *const names[] = { SOURCES_FILE, "state", "memory", "layer" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		unlinkat(template->folder, names[i], 0);
	fsync(template->folder);
}

static int build(struct template *template, const struct progress *progress, struct err *e)
{
	progress->building(progress->context);
	discard(template);
	if (open_snapshot(template, true, e) < 0 || boot_and_save(template, progress, e) < 0 ||
	    mark_whole(template, e) < 0) {
		discard(template);
		return -1;
	}
	progress->step_done(progress->context, "snapshot");
	return open_snapshot(template, false, e);
}

static int lock(struct template *template, int operation, struct err *e)
{
	if (TEMP_FAILURE_RETRY(flock(template->folder, operation)) < 0)
		return fail_errno(e, "lock %s", template->path);
	return 0;
}

/* Runs that find no template queue for the lock, so that one builds and the others share. */
static int obtain(struct template *template, bool must_rebuild, const struct progress *progress,
		  struct err *e)
{
	if (lock(template, LOCK_SH, e) < 0)
		return -1;
	if (must_rebuild || !open_if_current(template)) {
		if (lock(template, LOCK_EX, e) < 0)
			return -1;
		if ((must_rebuild || !open_if_current(template)) &&
		    build(template, progress, e) < 0)
			return -1;
	}
	return lock(template, LOCK_UN, e);
}

int template_clone(struct sandbox *sandbox, struct sandbox_size size,
		   const struct progress *progress, struct err *e)
{
	scoped(template_close) struct template template = {
		.size = size,
		.guest = { -1, -1, -1 },
		.folder = -1,
		.snapshot = { -1, -1, -1 },
	};

	if (template_open(&template, e) < 0 || obtain(&template, false, progress, e) < 0)
		return -1;
	if (sandbox_clone(sandbox, template.guest.image, &template.snapshot, e) < 0) {
		sandbox_destroy(sandbox);
		if (e->kind == ERR_OTHER || obtain(&template, true, progress, e) < 0 ||
		    sandbox_clone(sandbox, template.guest.image, &template.snapshot, e) < 0)
			return -1;
	}
	progress->step_done(progress->context, "restore");
	return 0;
}
