#include "keeper/guest.h"

#include <fcntl.h>
#include <signal.h>

#include "base/fd.h"
#include "keeper/disk.h"
#include "sandbox/keeper_link.h"
#include "sandbox/tenure.h"

#define CHORE_TIMEOUT_NS (60 * NS_PER_S)

struct memories {
	struct vm_memory files[VM_MEMORIES_MAX];
	size_t count;
};

static void memories_close(struct memories *memories)
{
	while (memories->count) {
		memories->count--;
		fd_drop(&memories->files[memories->count].state);
		fd_drop(&memories->files[memories->count].pages);
	}
}
#define scoped_memories scoped(memories_close) struct memories

static int open_memory(struct memories *memories, const struct record *record, uint32_t number,
		       int flags, struct err *e)
{
	struct vm_memory *files = &memories->files[memories->count++];

	files->state = record_open(record, RECORD_STATE, number, flags, e);
	files->pages = files->state < 0 ? -1 : record_open(record, RECORD_MEMORY, number, flags, e);
	return files->pages < 0 ? -1 : 0;
}

/* Makes @next the record, in the store and here. */
static int commit(struct guest *guest, const struct record *next, struct err *e)
{
	struct err ignored;

	if (record_save(next, tenure_durability(next), e) == 0) {
		guest->record = *next;
		return 0;
	}
	/* If only the folder's sync has failed, @next is in place, and its files are to be tidied.
	 */
	(void)!record_save(&guest->record, IN_CACHE, &ignored);
	return -1;
}

static int listen_for_vsock(struct guest *guest, struct err *e)
{
	const int fd = keeper_listen(&guest->record, KEEPER_VSOCK, e);

	guest->vm.vsock_handle = openat(guest->record.folder, KEEPER_VSOCK, O_PATH | O_CLOEXEC);
	return fd;
}

static int check_pairing(const struct record *record, struct err *e)
{
	const char *ending = json_string_value(json_object_get(record->json, "ending"));

	if (record->state == RECORD_RUNNING || !record->memories.count)
		return fail_as(e, ERR_CORRUPT, "%s",
			       ending ?: "it was not paused when its keeper or the host went down");
	if (record_seal(record) != record->seal)
		return fail_as(e, ERR_CORRUPT, "its disk and its memory are not from one pause");
	return 0;
}

static int load(struct guest *guest, const struct record *next, struct err *e)
{
	const struct record *record = &guest->record;
	scoped_memories memories = { 0 };
	scoped_disk disk = DISK_INIT;

	for (size_t i = 0; i < record->memories.count; i++) {
		if (open_memory(&memories, record, record->memories.numbers[i], O_RDONLY, e) < 0)
			return -1;
	}
	if (check_pairing(record, e) < 0 || disk_open_chain(&disk, next, e) < 0)
		return -1;

	scoped_fd vsock = listen_for_vsock(guest, e);
	return vsock < 0 ? -1 :
			   vm_load(&guest->vm, &disk, memories.files, memories.count, vsock, e);
}

/* The disk is opened afresh, since the locks of a failed load stay with its descriptors. */
static int configure(struct guest *guest, const struct record *next, struct err *e)
{
	scoped_disk disk = DISK_INIT;

	vm_destroy(&guest->vm);

	scoped_fd vsock = disk_open_chain(&disk, next, e) < 0 ? -1 : listen_for_vsock(guest, e);
	return vsock < 0 ? -1 : vm_configure(&guest->vm, next->size, &disk, vsock, e);
}

int guest_start(struct guest *guest, bool may_boot, struct err *note, struct err *e)
{
	const struct sandbox_limits limits = guest->record.limits;
	struct record next = guest->record;

	guest->vm.identity = next.identity;
	if (next.state == RECORD_RUNNING)
		record_await_last_write(&next);
	if (disk_unshare_top(&next, e) < 0)
		return -1;

	const bool boots = load(guest, &next, e) < 0;
	if (boots) {
		if (e->kind == ERR_OTHER || !may_boot)
			return -1;
		*note = *e;
		next.memories.count = 0;
		if (configure(guest, &next, e) < 0)
			return -1;
	}
	/* Before the guest's first write, after which the saved memory no longer fits the disk. */
	next.state = RECORD_RUNNING;
	json_object_del(next.json, "ending");
	if (commit(guest, &next, e) < 0 || (boots ? vm_boot : vm_resume)(&guest->vm, e) < 0)
		return -1;
	guest->can_diff = !boots && guest->vm.tracks_dirty_pages;
	return vm_limit_disk(&guest->vm, limits.io_mib_per_s * MiB, limits.iops, e);
}

static bool ask(struct guest *guest, const char *chore, uint64_t releases, int interruption)
{
	const struct exec_request request = {
		.command = &(struct command_spec){ (char *[]){ (char *)chore, NULL },
						   .is_chore = true, .releases = releases },
		.fds = { -1, -1, -1 },
		.signal_fd = interruption,
		.timeout_ns = CHORE_TIMEOUT_NS,
	};
	struct exec_result result;
	struct err ignored;

	return vm_exec(&guest->vm, &request, &result, &ignored) == 0 && result.how == EXEC_EXITED;
}

void guest_sync(struct guest *guest)
{
	ask(guest, CHORE_SYNC, 0, -1);
}

bool guest_release(struct guest *guest, uint64_t command_id, int interruption)
{
	return ask(guest, CHORE_NOTHING, command_id, interruption);
}

static int change_disk(struct guest *guest, const struct record *next, struct err *e)
{
	scoped_disk disk = DISK_INIT;

	return disk_open_chain(&disk, next, e) < 0 ? -1 : vm_change_disk(&guest->vm, &disk, e);
}

/* While the guest runs. Both chains read the same, so a failure at any point loses nothing. */
static void shorten_disk(struct guest *guest)
{
	struct record next = guest->record;
	struct err ignored;

	if (disk_shorten(&next, &ignored) > 0 && change_disk(guest, &next, &ignored) == 0)
		(void)commit(guest, &next, &ignored);
	record_tidy(&guest->record);
}

/* Pauses the guest, and makes @next a paused record of it. A whole memory ends a long chain. */
static int capture(struct guest *guest, struct record *next, struct err *e)
{
	scoped_memories files = { 0 };

	shorten_disk(guest);
	*next = guest->record;

	struct chain *chain = &next->memories;
	const bool is_diff = guest->can_diff && chain->count < VM_MEMORIES_MAX;
	guest->can_diff = false; /* until the record has what the monitor's next diff builds on */
	if (open_memory(&files, next, next->next_number, O_WRONLY | O_CREAT | O_EXCL, e) < 0 ||
	    vm_pause(&guest->vm, e) < 0 || vm_save(&guest->vm, files.files[0], is_diff, e) < 0)
		return -1;
	if (!is_diff)
		chain->count = 0;
	chain->numbers[chain->count++] = next->next_number++;
	next->state = RECORD_PAUSED;
	next->seal = record_seal(next);
	return 0;
}

static int run_on(struct guest *guest, int result, struct err *e)
{
	struct err cause;

	if (vm_resume(&guest->vm, result < 0 ? &cause : e) < 0) {
		kill(guest->vm.monitor.pid, SIGKILL);
		result = -1;
	}
	record_tidy(&guest->record);
	return result;
}

int guest_save(struct guest *guest, struct err *e)
{
	struct record next;

	if (capture(guest, &next, e) < 0 || commit(guest, &next, e) < 0)
		return run_on(guest, -1, e);
	record_tidy(&guest->record);
	return 0;
}

/* The record names the new top layer before the guest can write to it. */
static int move_to_new_top(struct guest *guest, struct record *next, struct err *e)
{
	const struct record before = guest->record;
	struct err ignored;

	next->state = RECORD_RUNNING;
	if (disk_unshare_top(next, e) < 0 || commit(guest, next, e) < 0)
		return -1;
	if (change_disk(guest, next, e) == 0)
		return 0;
	if (commit(guest, &before, &ignored) < 0)
		kill(guest->vm.monitor.pid, SIGKILL);
	return -1;
}

int guest_share(struct guest *guest, int folder, struct err *e)
{
	struct record next;

	if (capture(guest, &next, e) < 0 || record_share(&next, folder, e) < 0 ||
	    move_to_new_top(guest, &next, e) < 0)
		return run_on(guest, -1, e);
	guest->can_diff = guest->vm.tracks_dirty_pages;
	return run_on(guest, 0, e);
}
