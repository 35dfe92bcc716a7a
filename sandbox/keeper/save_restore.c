#include "sandbox/keeper/save_restore.h"

#include <signal.h>

#include "base/json.h"
#include "sandbox/exec/builtin.h"
#include "sandbox/keeper/disk_layers.h"
#include "sandbox/store/disk_reserve.h"
#include "sandbox/store/lifetime.h"

#define BUILTIN_TIMEOUT_NS (60 * NS_PER_S)
#define SMALL_SYNC (4 * MiB)
#define NOT_PAUSED "it was not paused when its keeper or the host went down"

/* Makes @next the record, in the store and here. */
static int commit(struct guest *guest, const struct record *next, struct err *e)
{
	struct err ignored;

	if (record_save(next, lifetime_durability(next), e) == 0) {
		guest->record = *next;
		return 0;
	}
	/* If only the folder's sync has failed, @next is in place, though its files will go. */
	(void)!record_save(&guest->record, IN_CACHE, &ignored);
	return -1;
}

static int load(struct guest *guest, const struct record *next, struct err *e)
{
	const struct record *saved = &guest->record;

	if (saved->state == RECORD_RUNNING || !saved->memories.count)
		return fail_as(e, ERR_CORRUPT, "%s",
			       text_or_null_at(saved->json, "ending") ?: NOT_PAUSED);
	if (record_checksum(saved) == saved->checksum)
		return vm_load(&guest->vm, next, e);
	if (record_check_memory_files(saved, e) < 0)
		return -1;
	return fail_as(e, ERR_CORRUPT, "its disk and its memory are not from one pause");
}

/* @e says why the memory did not load. Memory that another host can load may be worth keeping. */
static int check_boot(const struct record *record, struct err *e)
{
	if (e->code != ERR_INCOMPATIBLE)
		return e->code == ERR_CORRUPT ? 0 : -1;
	if (flag_at(record->json, RECORD_IS_UNSYNCED, false))
		return advise(
			e, "some of its files are only in that memory, so resume it on a host like "
			   "the one that paused it, or give them up with 'wick resume --boot'");
	return flag_at(record->json, RECORD_NEEDS_MEMORY, false) ? -1 : 0;
}

int guest_start(struct guest *guest, struct err *why_booted, struct err *e)
{
	const struct sandbox_limits *limits = &guest->record.limits;
	const struct keeper_mode *mode = guest->vm.mode;
	struct record next = guest->record;

	if (next.state == RECORD_RUNNING)
		record_await_last_write(&next);
	if (disk_unshare_top(&next, e) < 0)
		return -1;

	const bool boots = load(guest, &next, e) < 0;
	if (boots) {
		if (!mode->may_boot || check_boot(&next, e) < 0)
			return -1;
		*why_booted = *e;
		next.memories.count = 0;
		/* Or its files would be out of reach on this host. */
		next.size.cpu_baseline = min_u64(next.size.cpu_baseline, cpu_baseline_highest());
		monitor_stop(&guest->vm.monitor);
		if (vm_configure(&guest->vm, &next, e) < 0)
			return -1;
	}
	/* Before the guest's first write, after which the saved memory no longer fits the disk. */
	next.state = RECORD_RUNNING;
	json_object_del(next.json, "ending");
	json_object_del(next.json, RECORD_IS_UNSYNCED);
	if (file_server_await_ready(&guest->files, e) < 0 || commit(guest, &next, e) < 0 ||
	    (boots ? vm_boot : vm_resume)(&guest->vm, e) < 0 ||
	    file_server_connect(&guest->files, e) < 0)
		return -1;
	guest->can_diff = !boots && !mode->is_brief;
	/* A fork's memory holds its source's rates, and a template's holds none. */
	const bool may_have_rates = mode->may_boot && !mode->is_build;
	if ((may_have_rates || limits->io_mib_per_s || limits->iops) &&
	    vm_limit_disk(&guest->vm, limits, e) < 0)
		return -1;
	return boots;
}

static bool run_builtin(struct guest *guest, char *name, uint64_t releases, int interruption)
{
	const struct keeper_exec keeper = { .monitor = guest->vm.monitor.api_fd,
					    .releases = releases,
					    .meanwhile = file_server_loop(&guest->files) };
	const struct builtin builtin = {
		.argv = (char *[]){ name, NULL },
		.input = -1,
		.output = -1,
		.signal_fd = interruption,
		.timeout_ns = BUILTIN_TIMEOUT_NS,
		.fails_if_writes_wait = true,
		.keeper = &keeper,
	};
	struct err ignored;

	return builtin_run(&guest->record, &builtin, &ignored) == 0;
}

/*
 * Linux lets a fifth of its memory be dirty, and programs go on writing during the sync. All syncs
 * together get half of the memory, so that a guest cannot use them to exhaust the reserve.
 */
int guest_allow_sync(struct guest *guest, struct err *e)
{
	const struct stat top = record_stat_top(&guest->record);
	const struct space space = reserve_space();
	struct stat *first = &guest->top_when_low;

	if (space.free >= space.reserve) {
		*first = (struct stat){ 0 };
		return 0;
	}
	if (first->st_ino != top.st_ino || first->st_blocks > top.st_blocks)
		*first = top;

	const uint64_t used = (top.st_blocks - first->st_blocks) * S_BLKSIZE;
	const uint64_t budget = guest->record.size.memory_mib * MiB / 2;
	const uint64_t spare = space.free - min_u64(space.free, space.floor);
	const uint64_t limit = max_u64(spare / 2, min_u64(space.free / 2, SMALL_SYNC));
	const uint32_t mib = min_u64(budget - min_u64(used, budget), limit) / MiB;
	return mib ? vm_allow_writes(&guest->vm, mib, e) : 0;
}

void guest_sync(struct guest *guest)
{
	struct record *record = &guest->record;

	if (record_waits_for_space(record) || !run_builtin(guest, BUILTIN_SYNC, 0, -1))
		json_object_set_new(record->json, RECORD_IS_UNSYNCED, json_true());
	else
		json_object_del(record->json, RECORD_IS_UNSYNCED);
}

bool guest_release(struct guest *guest, uint64_t command_id, int interruption)
{
	return run_builtin(guest, BUILTIN_NOTHING, command_id, interruption);
}

/* The guest runs meanwhile. Both chains read the same, so a failure loses nothing. */
static void shorten_disk(struct guest *guest)
{
	struct record next = guest->record;
	struct err ignored;

	if (disk_shorten(&next, &ignored) > 0 && vm_change_disk(&guest->vm, &next, &ignored) == 0)
		(void)commit(guest, &next, &ignored);
	record_remove_strays(&guest->record);
}

/* Makes the files of a save, and adds them to @next. A full save ends a long chain of diffs. */
static int begin_save(struct guest *guest, struct record *next, struct vm_request *save,
		      struct err *e)
{
	shorten_disk(guest);
	*next = guest->record;
	if (!guest->can_diff || next->memories.count == VM_MEMORIES_MAX)
		next->memories.count = 0;
	next->memories.numbers[next->memories.count++] = next->next_number++;
	if (vm_prepare_save(save, next, e) < 0 || file_server_save(&guest->files, next, e) < 0)
		return -1;
	guest->can_diff = false; /* until the record has what the monitor's next diff builds on */
	return 0;
}

static int save_paused(struct guest *guest, struct err *e)
{
	scoped_vm_request save = { 0 };
	struct record next;

	if (begin_save(guest, &next, &save, e) < 0 || vm_pause(&guest->vm, e) < 0 ||
	    vm_save(&guest->vm, &save, e) < 0)
		return -1;
	next.state = RECORD_PAUSED;
	next.checksum = record_checksum(&next);
	return commit(guest, &next, e);
}

int guest_save(struct guest *guest, struct err *e)
{
	const struct space space = reserve_space();

	/* Only another program takes the disk below the floor, and the spare space is for that. */
	if (space.free < space.floor)
		reserve_release_spare(guest->record.size.memory_mib * MiB);

	const int result = save_paused(guest, e);
	struct err ignored;

	if (result < 0 && vm_resume(&guest->vm, &ignored) < 0)
		kill(guest->vm.monitor.pid, SIGKILL);
	if (result < 0)
		file_server_go_on(&guest->files);
	record_remove_strays(&guest->record);
	return result;
}

/* The monitor may have moved to the new top layer before it failed. If not, the layer is blank. */
static void undo_fork(struct guest *guest, struct record before)
{
	struct err ignored;

	if (!disk_top_is_blank(&guest->record))
		before.layers = guest->record.layers;
	before.next_number = guest->record.next_number;
	if (commit(guest, &before, &ignored) < 0)
		guest->record = before;
}

/* The record names the new top layer before the guest can write to it. */
static int save_running(struct guest *guest, struct record *saved, uint64_t *paused_us,
			struct err *e)
{
	scoped_vm_request save = { 0 };

	if (begin_save(guest, saved, &save, e) < 0)
		return -1;

	const struct record before = guest->record;
	struct record next = *saved;
	if (disk_add_top(&next, e) < 0 || vm_prepare_fork(&save, &next, e) < 0 ||
	    commit(guest, &next, e) < 0)
		return -1;
	if (vm_fork(&guest->vm, &save, paused_us, e) < 0) {
		undo_fork(guest, before);
		return -1;
	}
	guest->can_diff = !guest->vm.mode->is_brief;
	saved->state = RECORD_PAUSED;
	saved->checksum = record_checksum(saved);
	return 0;
}

int guest_fork(struct guest *guest, int dir, uint64_t *paused_us, struct err *e)
{
	struct record saved;
	int result = save_running(guest, &saved, paused_us, e);

	file_server_go_on(&guest->files);
	if (result == 0)
		result = record_link_files(&saved, dir, e);
	record_remove_strays(&guest->record);
	return result;
}
