/*
 * Saves a microVM. A fork copies RAM while the guest runs, pauses it for what has changed since,
 * and syncs the files afterwards.
 */
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "snapshot/memory_file.h"
#include "vmm/arch.h"
#include "vmm/device_update.h"
#include "vmm/snapshot.h"

/* The second round copies what changed during the first. More would chase a busy guest. */
#define EARLY_ROUNDS 2

struct save {
	struct vmm *vmm;
	const struct snapshot_create *request;
	const struct passed_fds *passed;
	struct memory_info info;
	struct state_file file;
	struct output state, memory;
	/* The next two are NULL without dirty tracking. */
	uint64_t *changed; /* since the last snapshot; ours until this one is whole */
	uint64_t *round;   /* since the last copy */
	uint8_t *guessed;  /* the pages in use, for a diff that has no dirty log */
	bool has_copied;
};

#define SAVE_INIT(v, r, p) \
	{ .vmm = (v), .request = (r), .passed = (p), .state = OUTPUT_INIT, .memory = OUTPUT_INIT }

static void save_close(struct save *save)
{
	if (save->changed) /* so that the next diff makes up for this one */
		machine_return_dirty_pages(save->vmm->machine, save->changed);
	free(save->changed);
	free(save->round);
	free(save->guessed);
	output_close(&save->state);
	output_close(&save->memory);
	state_file_free(&save->file);
}

static int open_outputs(struct save *save, struct err *e)
{
	const struct snapshot_create *request = save->request;
	const char *ref = request->mem_file_path;
	int result;

	if (output_open(&save->state, request->snapshot_path, save->passed, e) < 0)
		return wrap(e, "state file");
	if (save->info.is_diff)
		result = output_open_to_merge(&save->memory, ref, save->passed, save->info.size, e);
	else
		result = output_open(&save->memory, ref, save->passed, e);
	if (result < 0)
		return wrap(e, "memory file");
	if (output_same(&save->state, &save->memory))
		return fail(e, "snapshot_path and mem_file_path are both %s; give two files",
			    request->snapshot_path);
	return 0;
}

static int begin(struct save *save, struct err *e)
{
	const struct guest_memory *memory = &save->vmm->machine->memory;

	save->file = (struct state_file){ .version = STATE_VERSION, .machine = OWN_MACHINE };
	save->info = (struct memory_info){
		.parent = save->vmm->last_snapshot,
		.size = memory->size,
		.page_size = getpagesize(),
		.is_diff = save->request->snapshot_type == SNAPSHOT_DIFF,
	};
	if (memory->dirty) {
		save->changed = xzalloc(page_bitmap_words(memory->size) * sizeof(uint64_t));
		save->round = xzalloc(page_bitmap_words(memory->size) * sizeof(uint64_t));
	}
	if (getrandom(&save->info.id, sizeof(save->info.id), 0) < 0)
		return fail_errno(e, "choose the snapshot's id");
	return open_outputs(save, e);
}

static int find_changes(struct save *save, struct err *e)
{
	const struct guest_memory *memory = &save->vmm->machine->memory;

	if (!save->changed) {
		if (save->info.is_diff)
			save->info.pages = save->guessed = memory_pages_in_use(
				memory->host, memory->size, memory->page_size != HUGE_PAGE_SIZE);
		return 0;
	}
	if (machine_take_dirty_pages(save->vmm->machine, save->round, e) < 0)
		return -1;
	for (size_t i = 0, words = page_bitmap_words(memory->size); i < words; i++)
		save->changed[i] |= save->round[i];
	save->info.pages = (uint8_t *)save->changed;
	return 0;
}

static int copy_changes(struct save *save, struct err *e)
{
	const struct guest_memory *memory = &save->vmm->machine->memory;
	const uint8_t *pages = save->guessed ?: (uint8_t *)save->round;
	const enum absent_page if_booted = memory->page_size == HUGE_PAGE_SIZE ?
						   ABSENT_ZERO :
						   ABSENT_ZERO_OR_SWAPPED;
	const enum absent_page absent = save->vmm->is_restored ? ABSENT_UNKNOWN : if_booted;
	struct output *out = &save->memory;
	int result;

	/* No state file, old or new, may be there to load half-written RAM. */
	if (!save->has_copied && output_is_in_place(out) && output_discard_old(&save->state, e) < 0)
		return wrap(e, "state file %s", save->request->snapshot_path);
	if (save->info.is_diff || save->has_copied)
		result = memory_file_write_pages(out, memory->host, memory->size, pages, absent, e);
	else
		result = memory_file_write(out, memory->host, memory->size, absent, e);
	if (result < 0)
		return wrap(e, "memory file %s", save->request->mem_file_path);
	out->old_size = memory->size;
	save->has_copied = true;
	return 0;
}

/* Needs a paused machine. */
static int capture(struct save *save, struct err *e)
{
	scoped_state_file rest = { .version = save->file.version };
	struct visitor v = state_file_visitor(&rest, false, e);

	if (machine_sync(save->vmm->machine, e) < 0)
		return -1;
	snapshot_visit_config(&v, &save->vmm->config);
	machine_visit(&v, save->vmm->machine);
	/* The page list goes first in the file, but saving a device dirties its rings. */
	if (visit_finish(&v) < 0 || find_changes(save, e) < 0)
		return -1;
	v = state_file_visitor(&save->file, false, e);
	memory_info_visit(&v, &save->info);
	buffer_append(&save->file.body, rest.body.bytes, rest.body.len);
	if (visit_finish(&v) < 0)
		return -1;
	return copy_changes(save, e);
}

static int publish(struct save *save, struct err *e)
{
	const struct snapshot_create *request = save->request;

	if (output_sync(&save->memory, e) < 0)
		return wrap(e, "memory file %s", request->mem_file_path);
	if (output_reset(&save->state, 0, e) < 0 ||
	    state_file_write(&save->file, save->state.fd, e) < 0 ||
	    output_sync(&save->state, e) < 0)
		return wrap(e, "state file %s", request->snapshot_path);
	if (output_publish(&save->memory, e) < 0)
		return wrap(e, "memory file %s", request->mem_file_path);
	if (output_publish(&save->state, e) < 0)
		return wrap(e, "state file %s", request->snapshot_path);
	free(save->changed);
	save->changed = NULL;
	save->vmm->last_snapshot = save->info.id;
	return 0;
}

int snapshot_create(struct vmm *vmm, const struct snapshot_create *request,
		    const struct passed_fds *passed, struct err *e)
{
	scoped(save_close) struct save save = SAVE_INIT(vmm, request, passed);

	if (begin(&save, e) < 0 || capture(&save, e) < 0 || publish(&save, e) < 0)
		return -1;
	machine_forked(vmm->machine);
	return 0;
}

static int copy_early(struct save *save, struct err *e)
{
	for (int round = 0; save->changed && round < EARLY_ROUNDS; round++) {
		if (find_changes(save, e) < 0 || copy_changes(save, e) < 0)
			return -1;
	}
	return machine_sync(save->vmm->machine, e);
}

/* What can be refused without opening a file is refused before any is overwritten. */
static int check_drives(const struct save *save, struct err *e)
{
	const struct field_list *list = &save->request->drive_overrides;
	const struct vm_config *config = &save->vmm->config;

	for (size_t i = 0; i < list->count; i++) {
		const struct drive_override *drive = (struct drive_override *)list->items + i;
		const size_t index = config_find(config, DEVICE_DRIVE, drive->drive_id);

		if (index == config->drives.count)
			return fail(e,
				    "drive_overrides: there is no drive '%s'; see GET /vm/config",
				    drive->drive_id);
		if (!drive->path_on_host ||
		    (config_drive(config, index)->layers.count && !drive->layers.items))
			return fail(e,
				    "drive_overrides: '%s' lacks path_on_host or layers; give both",
				    drive->drive_id);
	}
	return 0;
}

static int change_drives(struct save *save, struct err *e)
{
	const struct field_list *list = &save->request->drive_overrides;

	for (size_t i = 0; i < list->count; i++) {
		const struct drive_override *drive = (struct drive_override *)list->items + i;
		const struct drive_patch patch = { .drive_id = drive->drive_id,
						   .path_on_host = drive->path_on_host,
						   .layers = drive->layers };

		if (vmm_update_drive(save->vmm, &patch, save->passed, e) < 0)
			return wrap(e, "drive_overrides");
	}
	return 0;
}

int snapshot_fork(struct vmm *vmm, const struct snapshot_create *request,
		  const struct passed_fds *passed, uint64_t *paused_ns, struct err *e)
{
	scoped(save_close) struct save save = SAVE_INIT(vmm, request, passed);
	const bool was_running = vmm->state == VMM_RUNNING;

	if (check_drives(&save, e) < 0 || begin(&save, e) < 0 || copy_early(&save, e) < 0)
		return -1;

	const uint64_t paused_at = monotonic_ns();
	vmm_pause(vmm);

	int result = capture(&save, e);
	if (result == 0) {
		machine_forked(vmm->machine);
		result = change_drives(&save, e);
	}
	if (was_running)
		vmm_resume(vmm);
	*paused_ns = monotonic_ns() - paused_at;
	if (result < 0)
		return -1;
	return publish(&save, e);
}
