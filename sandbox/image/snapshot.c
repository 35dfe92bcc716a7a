#include "sandbox/image/snapshot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "proto/importer.h"
#include "sandbox/exec/builtin.h"
#include "sandbox/exec/command.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"

#define SNAPSHOT_VERSION 1
#define SOURCES_FILE "sources"

#define DEFAULT_CPUS 1
#define DEFAULT_MEMORY_MIB 256
#define DEFAULT_DISK_MIB (10 * 1024)

enum { IDENTITY_AT_BOOT = 1, IDENTITY_OF_RECIPE };

/* Besides these, a snapshot has a working set, and a copy of the built-in image if it uses that. */
static const struct {
	const char *in_snapshot, *in_sandbox;
} saved_files[] = {
	{ "layer", RECORD_LAYER ".0" },
	{ SNAPSHOT_STATE, RECORD_STATE ".0" },
	{ "memory", RECORD_MEMORY ".0" },
	{ RECORD_CA, RECORD_CA },
};

struct snapshot {
	const struct base *base;
	struct vm_size size;
	char *name;
	struct buffer sources; /* the identity of every installed file that it depends on */
};

void progress_step_done(const struct progress *progress, const char *step)
{
	if (progress->step_done)
		progress->step_done(progress->context, step);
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
	struct sandbox_spec stored;

	settings_load(&stored, SETTINGS_SIZE, base->settings);
	return (struct vm_size){
		.cpus = size.cpus		 ?:
				stored.size.cpus ?:
						   DEFAULT_CPUS,
		.memory_mib = size.memory_mib		     ?:
				      stored.size.memory_mib ?:
							       DEFAULT_MEMORY_MIB,
		.disk_mib = size.disk_mib		 ?:
				    stored.size.disk_mib ?:
							   disk,
		.cpu_baseline = size.cpu_baseline ?: stored.size.cpu_baseline,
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
	const char *baseline = size.cpu_baseline ? cpu_baseline_names[size.cpu_baseline] : "";

	if (size.disk_mib < disk_mib(base))
		return fail(e, "%s needs a disk of %" PRIu64 " MiB or more; raise --disk",
			    base->title, disk_mib(base));
	if (size.cpu_baseline > cpu_baseline_highest())
		return fail_as(e, ERR_INVALID,
			       "this host's CPU lacks instructions of the baseline %s; choose a "
			       "lower one, or none",
			       baseline);
	snapshot->name = xasprintf("%ucpu-%umib-%umib%s%s", size.cpus, size.memory_mib,
				   size.disk_mib, *baseline ? "-" : "", baseline);

	scoped_fd kernel = installed_open(GUEST_KERNEL, e);
	if (kernel < 0)
		return -1;

	scoped_fd initrd = installed_open("guest/initrd", e);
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

static int create_file(int dir, const char *name)
{
	return openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

/* An upgrade would replace the built-in image, so its snapshots have a copy. */
static int link_disk(const struct base *base, int snapshot, int dir, struct err *e)
{
	return record_link_file(base->disk_is_built_in ? snapshot : base->dir, IMAGE_DISK, dir,
				RECORD_DISK, e);
}

int snapshot_link(const struct base *base, int snapshot, struct record *record, struct err *e)
{
	const int dir = record->dir;

	if (link_disk(base, snapshot, dir, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(saved_files); i++) {
		if (record_link_file(snapshot, saved_files[i].in_snapshot, dir,
				     saved_files[i].in_sandbox, e) < 0)
			return -1;
	}
	record->layers = record->memories = (struct chain){ .count = 1 };
	record->next_number = 1;
	record->checksum = record_checksum(record);
	return record_link_file(snapshot, RECORD_WORKING_SET, dir, RECORD_WORKING_SET, e);
}

static int copy_disk(int from, int dir)
{
	scoped_fd to = create_file(dir, IMAGE_DISK);

	if (to < 0 || file_copy_sparse(from, to) < 0)
		return -1;
	return fsync(to);
}

/* Boots a temporary sandbox from the base's disk. @dir is the future snapshot's. */
static int start_sandbox(struct sandbox *sandbox, const struct snapshot *snapshot, int dir,
			 struct err *e)
{
	const struct base *base = snapshot->base;
	struct record *record = &sandbox->record;

	strcpy(record->id, AUDIT_BUILD_ID);
	if (sandbox_make_dir(sandbox, e) < 0)
		return -1;

	scoped_fd layer = create_file(record->dir, RECORD_LAYER ".0");
	if (layer < 0 || (base->disk_is_built_in && copy_disk(base->disk, dir) < 0))
		return fail_errno(e, "create a file in the store");
	record->json = json_pack("{sO* sO* s{so}}", "settings", base->settings, "network",
				 json_object_get(base->settings, "network"), "labels", "build",
				 json_printable(base->title));
	record->identity = base_has_commands(base) ? IDENTITY_OF_RECIPE : 0;
	record->size = snapshot->size;
	record->state = RECORD_PAUSED;
	record->layers.count = 1; /* and the save gets the next number, which is 0 */
	if (link_disk(base, dir, record->dir, e) < 0 || record_save(record, IN_CACHE, e) < 0)
		return -1;
	return keeper_start(record, KEEPER_BUILD, e) < 0 ? -1 : 0;
}

/* An image with no place for certificates is still of use, so the guest may refuse. */
static int install_ca(const struct record *record, struct err *e)
{
	scoped_fd certificates = openat(record->dir, KEEPER_CERTIFICATES, O_RDONLY | O_CLOEXEC);
	const struct builtin trust = { .argv = (char *[]){ BUILTIN_TRUST, NULL },
				       .input = certificates,
				       .output = -1,
				       .signal_fd = -1,
				       .timeout_ns = TEMPLATE_TIMEOUT_S * NS_PER_S };

	if (certificates < 0)
		return fail_errno(e, "open a file in the store");
	return builtin_run(record, &trust, e) < 0 && e->code != ERR_GUEST ? -1 : 0;
}

/*
 * Each clone would do what is left undone here. Linux moves a page to its active list only at its
 * second use, and finishes booting in the background. A recipe may read the boot id, which the
 * agent renews only when it leaves an identity, and the first renewal is the slow one.
 */
static int finish_boot(const struct record *record, struct err *e)
{
	enum { WARM_UPS = 2, BACKGROUND_BOOT_US = 100000 };
	scoped_record_copy copy = record_copy(record);

	copy.identity = record->identity ? IDENTITY_AT_BOOT : 0;
	if (install_ca(&copy, e) < 0)
		return -1;
	for (int i = 0; i < WARM_UPS; i++) {
		if (command_warm_up(&copy, false, e) < 0)
			return -1;
	}
	usleep(BACKGROUND_BOOT_US);
	return 0;
}

static int run_recipe(struct sandbox *sandbox, json_t *settings, int output_fd, struct err *e)
{
	const struct build_options options = { .timeout_s = number_at(settings, "timeout_s"),
					       .output_fd = output_fd };
	scoped(builder_close) struct builder *builder = builder_open(sandbox, &options);
	json_t *setup = json_object_get(settings, "setup");

	for (size_t i = 0; i < json_array_size(setup); i++) {
		const struct build_step step = { .kind = STEP_RUN, .subject = text_in(setup, i) };

		if (builder_run(builder, &step, e) < 0)
			return wrap(e, "set-up command %zu, '%.200s'", i + 1, step.subject);
	}
	/* The commands may have installed new root certificates. */
	if (json_array_size(setup) && install_ca(&sandbox->record, e) < 0)
		return -1;
	return builder_start_services(builder, e);
}

static int save(struct record *record, int dir, struct err *e)
{
	if (keeper_require(record, KEEPER_PAUSE, -1, e) < 0 || record_load(record, e) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(saved_files); i++) {
		if (record_link_file(record->dir, saved_files[i].in_sandbox, dir,
				     saved_files[i].in_snapshot, e) < 0)
			return -1;
	}
	return 0;
}

/* The trial has no network, so what a start command has left running cannot act twice. */
int snapshot_record_working_set(const struct record *saved, bool is_login, int dir, struct err *e)
{
	scoped(sandbox_discard) struct sandbox *trial = sandbox_new();
	struct record *record = &trial->record;

	*record = *saved;
	record->json = json_pack("{sO*}", "settings", json_object_get(saved->json, "settings"));
	record->state = RECORD_PAUSED;
	strcpy(record->id, AUDIT_BUILD_ID);
	if (sandbox_make_dir(trial, e) < 0 || record_link_files(saved, trial->dir, e) < 0)
		return -1;

	scoped_fd file = create_file(dir, RECORD_WORKING_SET);
	if (file < 0)
		return fail_errno(e, "create a file in the store");
	if (record_save(record, IN_CACHE, e) < 0 || keeper_start(record, KEEPER_TRIAL, e) < 0 ||
	    command_warm_up(record, is_login, e) < 0)
		return -1;
	return keeper_require(record, KEEPER_SAVE_WORKING_SET, file, e);
}

static int boot_and_save(const struct snapshot *snapshot, int dir, const struct progress *progress,
			 struct err *e)
{
	scoped(sandbox_discard) struct sandbox *sandbox = sandbox_new();
	const struct base *base = snapshot->base;

	if (start_sandbox(sandbox, snapshot, dir, e) < 0)
		return wrap(e, "boot %s", base->title);
	if (finish_boot(&sandbox->record, e) < 0)
		return wrap(e, "boot %s in %u MiB", base->title, snapshot->size.memory_mib);
	progress_step_done(progress, "boot");

	const int result = run_recipe(sandbox, base->settings, progress->output_fd, e);
	sandbox_print_denials(sandbox, 0, progress->output_fd);
	if (result < 0 && e->code == ERR_TIMED_OUT)
		err_advise(e, "raise --timeout");
	if (result < 0)
		return wrap(e, "build %s", base->title);
	if (save(&sandbox->record, dir, e) < 0)
		return wrap(e, "save %s in the store", base->title);
	if (snapshot_record_working_set(&sandbox->record, false, dir, e) < 0)
		return wrap(e, "try a clone of %s", base->title);
	return 0;
}

/* Returns the new folder, held. */
static int build(const struct snapshot *snapshot, const struct progress *progress, struct err *e)
{
	scoped_staging staging = STAGING_INIT;

	if (progress->building)
		progress->building(progress->context, snapshot->base->title);
	if (staging_begin(&staging, e) < 0 || boot_and_save(snapshot, staging.dir, progress, e) < 0)
		return -1;
	if (file_create(staging.dir, SOURCES_FILE, snapshot->sources.bytes, snapshot->sources.len) <
	    0)
		return fail_errno(e, "write to the store");
	if (staging_commit(&staging, snapshot->base->dir, snapshot->name, e) < 0)
		return -1;
	progress_step_done(progress, "snapshot");
	return fd_take(&staging.dir);
}

int snapshot_build(const struct base *base, struct vm_size size, const struct progress *progress,
		   struct err *e)
{
	scoped(snapshot_close) struct snapshot snapshot = { .base = base, .size = size };

	if (list_sources(&snapshot, e) < 0)
		return -1;

	scoped_fd dir = build(&snapshot, progress, e);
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

	/* Of the callers that find it missing, the first builds it and the others wait. */
	scoped_heap char *lock_name = xasprintf("%s %s", base->title, snapshot.name);
	scoped_fd lock = store_lock(lock_name, e);
	if (lock < 0)
		return -1;
	dir = hold_if_current(&snapshot, unusable);
	if (dir >= 0)
		return dir;
	return build(&snapshot, progress, e);
}
