/* The changes of a sandbox's state. Each takes the sandbox's lock in the store. */
#include <stdio.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/builtin.h"
#include "sandbox/exec/command.h"
#include "sandbox/exec/job_file.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "sandbox/store/lifetime.h"

int sandbox_await_ready(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return builtin_handshake(&record, false, e);
}

int sandbox_start_warm(struct sandbox *sandbox, bool warms_shell, struct err *e)
{
	const int has_booted = sandbox_start(sandbox, e);
	const struct err why_booted = *e;
	scoped_record_copy record = sandbox_record(sandbox);

	if (has_booted < 0 || builtin_handshake(&record, false, e) < 0 ||
	    (warms_shell && command_warm_up(&record, true, e) < 0))
		return -1;
	*e = why_booted;
	return has_booted;
}

int sandbox_state(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy before = sandbox_record(sandbox);
	scoped_record_copy record = record_copy(&before);
	const int state = keeper_find_state(&record, e);

	sandbox_remember(sandbox, &record, before.json);
	return state;
}

int sandbox_watch(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return keeper_connect(&record, e);
}

int sandbox_await_idle(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_fd lock = keeper_lock_when_idle(&record, e);

	return lock < 0 ? -1 : 0;
}

int sandbox_stop(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_fd lock = keeper_lock(&record, e);

	if (lock < 0 || keeper_ask(&record, KEEPER_STOP, -1, e) < 0)
		return wrap(e, "stop sandbox '%s'", record.id);
	return 0;
}

int sandbox_pause(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_fd lock = keeper_lock(&record, e);

	if (lock < 0 || keeper_ask(&record, KEEPER_PAUSE, -1, e) < 0)
		return wrap(e, "pause sandbox '%s'", record.id);

	const int state = keeper_find_state(&record, e);
	if (state < 0)
		return -1;
	sandbox_remember(sandbox, &record, NULL);
	return state == SANDBOX_PAUSED ? 0 : keeper_explain_state(&record, state, e);
}

static int drop_memory(struct sandbox *sandbox, struct vm_size size, bool is_forced, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_fd lock = keeper_lock(&record, e);

	if (lock < 0)
		return -1;

	const int state = keeper_find_state(&record, e);
	if (state < 0)
		return -1;
	if (state == SANDBOX_RUNNING)
		return fail_as(e, ERR_CONFLICT, "sandbox '%s' runs; pause it first", record.id);
	if (state == SANDBOX_SNAPSHOT && is_forced)
		return keeper_explain_state(&record, state, e);
	if (json_object_get(record.json, RECORD_IS_UNSYNCED) && state != SANDBOX_STOPPED &&
	    !is_forced)
		return fail(e,
			    "some files of sandbox '%s' are only in its memory, since its disk was "
			    "full or too slow or it did not answer; keep its memory, or try again",
			    record.id);

	json_object_del(record.json, RECORD_IS_UNSYNCED);
	if (record.memories.count && state != SANDBOX_STOPPED)
		json_object_set_new(record.json, "ending", json_string("its memory was given up"));
	record.memories.count = 0;
	record.size.cpus = size.cpus ?: record.size.cpus;
	record.size.memory_mib = size.memory_mib ?: record.size.memory_mib;
	record.size.cpu_baseline = size.cpu_baseline ?: record.size.cpu_baseline;
	if (record_save(&record, lifetime_durability(&record), e) < 0)
		return -1;
	record_remove_strays(&record);
	sandbox_remember(sandbox, &record, NULL);
	return 0;
}

int sandbox_drop_memory(struct sandbox *sandbox, struct vm_size size, struct err *e)
{
	return drop_memory(sandbox, size, false, e);
}

int sandbox_force_boot(struct sandbox *sandbox, struct err *e)
{
	return drop_memory(sandbox, (struct vm_size){ 0 }, true, e);
}

int sandbox_restore(const struct record *record, const char *mode, const char *event,
		    json_t *details, struct err *e)
{
	json_auto_t *owned = details;
	const int has_booted = keeper_start(record, mode, e);

	if (has_booted > 0)
		json_object_set_new(owned, "booted_because", json_printable(e->text));
	if (has_booted >= 0)
		audit_try_write(record, event, json_incref(owned));
	return has_booted;
}

static int resume(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_fd lock = keeper_lock_when_idle(&record, e);
	int has_booted = 0;

	if (lock < 0)
		return -1;

	const int state = keeper_find_state(&record, e);
	if (state == SANDBOX_SNAPSHOT || state == SANDBOX_REMOVED)
		return keeper_explain_state(&record, state, e);
	if (state == SANDBOX_STOPPED)
		unlinkat(record.dir, RECORD_FETCHED, 0);
	if (state == SANDBOX_STOPPED || state == SANDBOX_PAUSED)
		has_booted = sandbox_restore(&record, KEEPER_RESUME, "resume", json_object(), e);
	if (state < 0 || has_booted < 0)
		return wrap(e, "resume sandbox '%s'", record.id);
	sandbox_remember(sandbox, &record, NULL);
	fd_drop(&lock);
	return builtin_handshake(&record, false, e) < 0 ? -1 : has_booted;
}

int sandbox_start(struct sandbox *sandbox, struct err *e)
{
	struct pending_start *pending = sandbox->pending;

	if (!pending)
		return resume(sandbox, e);
	sandbox->pending = NULL;

	const int result = pending->start(sandbox, pending, e);
	pending->free(pending);
	return result;
}

/* Only the first start is audited as the creation, and gives a booted fork its machine id. */
int sandbox_resume(struct sandbox *sandbox, struct err *e)
{
	return sandbox_start(sandbox, e);
}

/* A fork that boots must get its own machine id, which only its start gives it. */
int sandbox_keep(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);

	if (sandbox->pending)
		return fail_as(e, ERR_CONFLICT, "keep sandbox '%s': it has not run; start it first",
			       record.id);

	scoped_fd lock = keeper_lock(&record, e);
	if (lock < 0)
		return -1;
	if (lifetime_has_ended(&record))
		return keeper_explain_state(&record, SANDBOX_REMOVED, e);
	return lifetime_keep(&record, e);
}

static int remove_record(const struct record *record, struct err *e)
{
	scoped_fd lock = keeper_lock(record, e);

	if (lock < 0 || keeper_ask(record, KEEPER_REMOVE, -1, e) < 0 ||
	    (!lifetime_has_ended(record) && lifetime_end(record, "asked", e) < 0))
		return wrap(e, "remove sandbox '%s'", record->id);
	return 0;
}

int sandbox_remove(struct sandbox *sandbox, struct err *e)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return remove_record(&record, e);
}

int sandbox_purge(struct sandbox *sandbox, bool has_moved, struct err *e)
{
	const struct record without_files = { .dir = sandbox->dir };

	if (has_moved)
		job_files_remove_all(&without_files);
	if (sandbox_remove(sandbox, e) < 0)
		return -1;
	record_remove_strays(&without_files);
	return 0;
}

int sandbox_remove_by_id(const char *id, struct err *e)
{
	scoped_record record = { .dir = lifetime_find(id, e) };
	struct err ignored;

	if (record.dir < 0)
		return -1;
	(void)!record_load(&record, &ignored);
	(void)snprintf(record.id, sizeof(record.id), "%s", id);
	return remove_record(&record, e);
}

void sandbox_discard(struct sandbox **sandbox)
{
	const bool is_temporary = *sandbox && !lifetime_is_kept(&(*sandbox)->record);
	struct err ignored; /* the lease's end removes it too, but later */

	if (is_temporary && !(*sandbox)->pending)
		(void)!sandbox_remove(*sandbox, &ignored);
	sandbox_close(sandbox);
	if (is_temporary)
		store_collect_garbage();
}
