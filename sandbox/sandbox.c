#include "sandbox/sandbox.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/fd.h"
#include "proto/archive/archive.h"
#include "proto/importer.h"
#include "sandbox/audit/writer.h"
#include "sandbox/exec/result.h"
#include "sandbox/exec/session.h"
#include "sandbox/image/builder.h"
#include "sandbox/image/import.h"
#include "sandbox/store/admission.h"
#include "sandbox/store/labels.h"
#include "sandbox/store/lifetime.h"

#define ID_DIGITS 12
#define DEFAULT_PROCESSES_PER_MIB 2

/* The folder first, so that the keeper finds nobody holding it, and sweeps it. */
static void let_go(struct sandbox *sandbox)
{
	record_close(&sandbox->record);
	fd_drop(&sandbox->lease);
}

void sandbox_close(struct sandbox *sandbox)
{
	let_go(sandbox);
	fd_drop(&sandbox->place);
}

/* Gives it an empty folder, and a lease. */
static int begin(struct sandbox *sandbox, uint64_t *identity, struct err *e)
{
	struct staging staging = STAGING_INIT;
	const int result = staging_begin(&staging, e);

	fd_drop(&staging.tmp);
	sandbox->record.dir = staging.dir;
	*identity = staging.number;
	sandbox->lease = result < 0 ? -1 : lifetime_lease(&sandbox->record, e);
	return sandbox->lease < 0 ? -1 : 0;
}

static void christen(struct record *record, const char *name, uint64_t identity, json_t *labels)
{
	char digits[STAGING_NAME_SIZE];

	staging_name(digits, identity);
	digits[ID_DIGITS] = '\0';
	(void)snprintf(record->id, sizeof(record->id), "%s", name ?: digits);
	record->identity = identity;
	json_object_update_new(record->json,
			       json_pack("{sI sO}", "created",
					 (json_int_t)(realtime_ns() / NS_PER_S), "labels", labels));
}

static json_t *describe(const struct record *record)
{
	const struct vm_size size = record->size;

	return json_pack("{sO si si si sO*}", "from", json_object_get(record->json, "from"), "cpus",
			 size.cpus, "memory_mib", size.memory_mib, "disk_mib", size.disk_mib,
			 "network", json_object_get(record->json, "network"));
}

/* What a new sandbox is made of. */
struct makings {
	const struct sandbox_spec *spec;
	struct base base;
	struct vm_size size;
	json_t *labels, *settings, *network;
};

static void makings_free(struct makings *makings)
{
	base_close(&makings->base);
	json_decref(makings->labels);
	json_decref(makings->settings);
	json_decref(makings->network);
}

static int gather(struct makings *makings, struct err *e)
{
	static const char *const inherited[] = { "env",	    "user",  "workdir", "entrypoint",
						 "command", "start", "ready" };
	const struct sandbox_spec *spec = makings->spec;
	struct base *base = &makings->base;

	if (spec->image && spec->template)
		return fail(e, "a template has its own image; give --image or --template");
	makings->labels = labels_make(NULL, spec->labels, e);
	makings->network = makings->labels ? network_make(&spec->network, e) : NULL;
	if (!makings->network ||
	    network_guard_secrets(makings->network, spec->defaults.env, e) < 0 ||
	    (spec->name && lifetime_check_id(spec->name, e) < 0) ||
	    (spec->template ? base_open(base, BASE_TEMPLATE, spec->template, e) :
			      image_obtain(base, spec->image, e)) < 0)
		return -1;
	makings->size = snapshot_size(base, spec->size);
	makings->settings = json_object();
	for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
		json_object_set_new(makings->settings, inherited[i],
				    json_deep_copy(json_object_get(base->settings, inherited[i])));
	if (settings_add(makings->settings, &spec->defaults, e) < 0)
		return -1;
	network_add_placeholders(makings->network, makings->settings);
	return 0;
}

/* The record has its size. */
static void set_limits(struct record *record, struct sandbox_limits limits)
{
	const uint64_t usual = (uint64_t)DEFAULT_PROCESSES_PER_MIB * record->size.memory_mib;

	record->limits = limits;
	if (!limits.processes)
		record->limits.processes = min_u64(usual, SANDBOX_PROCESSES_MAX);
}

/* The record has its folder and files, and names them. */
static int start_clone(struct sandbox *sandbox, const struct makings *makings, uint64_t identity,
		       const char *mode, struct err *e)
{
	const struct sandbox_spec *spec = makings->spec;
	struct record *record = &sandbox->record;

	record->json = json_pack("{s{ss?} sO sO sO*}", "from",
				 spec->template ? "template" : "image",
				 spec->template ?: spec->image, "settings", makings->settings,
				 "network", makings->network, "workspace", spec->workspace);
	record->size = makings->size;
	set_limits(record, spec->limits);
	record->state = RECORD_PAUSED;
	christen(record, spec->name, identity, makings->labels);
	if (record_save(record, IN_CACHE, e) < 0)
		return -1;
	return keeper_start(record, mode, &sandbox->note, e);
}

static int clone_snapshot(struct sandbox *sandbox, const struct makings *makings, int snapshot,
			  struct err *e)
{
	const struct base *base = &makings->base;
	struct record *record = &sandbox->record;
	uint64_t identity;

	if (begin(sandbox, &identity, e) < 0 ||
	    record_link(record, RECORD_DISK, base->disk_is_built_in ? snapshot : base->dir,
			IMAGE_DISK, e) < 0 ||
	    record_link(record, RECORD_LAYER ".0", snapshot, SNAPSHOT_LAYER, e) < 0 ||
	    record_link(record, RECORD_STATE ".0", snapshot, SNAPSHOT_STATE, e) < 0 ||
	    record_link(record, RECORD_MEMORY ".0", snapshot, SNAPSHOT_MEMORY, e) < 0 ||
	    record_link(record, RECORD_CA, snapshot, RECORD_CA, e) < 0 ||
	    record_link(record, RECORD_WORKING_SET, snapshot, SNAPSHOT_WORKING_SET, e) < 0)
		return -1;
	*record = (struct record){
		.dir = record->dir, .layers.count = 1, .memories.count = 1, .next_number = 1
	};
	record->seal = record_checksum(record);
	return start_clone(sandbox, makings, identity,
			   makings->spec->is_brief ? KEEPER_BRIEF_CLONE : KEEPER_CLONE, e);
}

/* What a start command has left running may have used the network before the save. */
static uint64_t find_basis(const struct makings *makings, int snapshot)
{
	scoped_heap char *network = json_object_get(makings->settings, "start") ?
					    json_dumps(makings->network, JSON_SORT_KEYS) :
					    NULL;
	struct stat st = { 0 };

	fstatat(snapshot, SNAPSHOT_STATE, &st, 0);
	st.st_ctim = st.st_mtim; /* which each clone's link changes */
	return archive_stamp(network ?: "", &st);
}

/* A resume also sets the disk's rates, of which the saved memory has another run's. */
static int resume_workspace_cache(struct sandbox *sandbox, const struct makings *makings,
				  uint64_t identity, struct err *e)
{
	if (start_clone(sandbox, makings, identity, KEEPER_RESUME, e) < 0)
		return -1;
	if (!sandbox->note.text[0])
		return 0;
	sandbox->note.text[0] = '\0';
	if (makings->spec->workspace_cache->has_memory)
		return fail(e, "its memory is damaged");
	return visit_greet_booted_fork(&sandbox->record, e);
}

static bool clone_workspace_cache(struct sandbox *sandbox, const struct makings *makings,
				  int snapshot)
{
	struct workspace_cache *start = makings->spec->workspace_cache;
	scoped_record saved = RECORD_INIT;
	struct record *record = &sandbox->record;
	struct err ignored; /* the snapshot's clone will fail too, if the fault is not this one's */
	uint64_t identity;

	start->has_memory = recipe_has_commands(makings->base.settings);
	start->find(start, makings->size);
	start->basis = find_basis(makings, snapshot);
	if (workspace_cache_load(start, &saved) == 0 && begin(sandbox, &identity, &ignored) == 0 &&
	    record_link_files(&saved, record->dir, &ignored) == 0) {
		*record = (struct record){ .dir = record->dir,
					   .layers = saved.layers,
					   .memories = saved.memories,
					   .next_number = saved.next_number,
					   .seal = saved.seal };
		if (resume_workspace_cache(sandbox, makings, identity, &ignored) == 0)
			return true;
	}
	let_go(sandbox);
	workspace_cache_discard(start);
	return false;
}

int sandbox_create(struct sandbox *sandbox, const struct sandbox_spec *spec,
		   const struct progress *progress, struct err *e)
{
	scoped(makings_free) struct makings makings = { .spec = spec, .base = BASE_INIT };
	const struct base *base = &makings.base;

	if (gather(&makings, e) < 0)
		return -1;
	if (spec->waits_for_admission) {
		sandbox->place = admission_await(makings.size, progress, e);
		if (sandbox->place < 0)
			return -1;
	}

	scoped_fd snapshot = snapshot_hold(base, makings.size, -1, progress, e);
	if (snapshot < 0)
		return -1;
	if (!(spec->workspace_cache && clone_workspace_cache(sandbox, &makings, snapshot)) &&
	    clone_snapshot(sandbox, &makings, snapshot, e) < 0) {
		let_go(sandbox);

		/* The snapshot is damaged, or from another kind of CPU. */
		scoped_fd rebuilt = !err_is_about_stored_file(e) ?
					    -1 :
					    snapshot_hold(base, makings.size, snapshot, progress,
							  e);
		if (rebuilt < 0 || clone_snapshot(sandbox, &makings, rebuilt, e) < 0)
			return -1;
		if (spec->workspace_cache)
			spec->workspace_cache->basis = find_basis(&makings, rebuilt);
	}
	progress_note(progress, "restore");
	/* The keeper has chosen the ports that were left to it. */
	if (json_array_size(sandbox_published(sandbox)) && record_load(&sandbox->record, e) < 0)
		return -1;
	return audit_write(&sandbox->record, "create", describe(&sandbox->record), e);
}

int sandbox_open(struct sandbox *sandbox, const char *id, struct err *e)
{
	sandbox->record.dir = lifetime_find(id, e);
	if (sandbox->record.dir < 0)
		return -1;
	return record_load(&sandbox->record, e) < 0 ? wrap(e, "open sandbox '%s'", id) : 0;
}

int sandbox_pause(struct sandbox *sandbox, struct err *e)
{
	struct record *record = &sandbox->record;
	scoped_fd lock = keeper_lock(record, e);

	if (lock < 0 || keeper_ask(record, KEEPER_PAUSE, -1, e) < 0)
		return wrap(e, "pause sandbox '%s'", record->id);

	const int state = keeper_find_state(record, e);
	if (state == SANDBOX_PAUSED)
		return 0;
	return state < 0 ? -1 : keeper_explain_state(record, state, e);
}

static int drop_memory(struct record *record, struct vm_size size, bool is_forced, struct err *e)
{
	scoped_fd lock = keeper_lock(record, e);
	const int state = lock < 0 ? -1 : keeper_find_state(record, e);

	if (state == SANDBOX_RUNNING)
		return fail(e, "sandbox '%s' runs; pause it first", record->id);
	if (state == SANDBOX_SNAPSHOT && is_forced)
		return keeper_explain_state(record, state, e);
	if (json_object_get(record->json, RECORD_IS_UNSYNCED) && state != SANDBOX_STOPPED &&
	    !is_forced)
		return fail(e,
			    "some files of sandbox '%s' are only in its memory, since its disk was "
			    "full or too slow or it did not answer; keep its memory, or try again",
			    record->id);
	json_object_del(record->json, RECORD_IS_UNSYNCED);
	if (record->memories.count && state != SANDBOX_STOPPED)
		json_object_set_new(record->json, "ending", json_string("its memory was given up"));
	record->memories.count = 0;
	record->size.cpus = size.cpus ?: record->size.cpus;
	record->size.memory_mib = size.memory_mib ?: record->size.memory_mib;
	if (state < 0 || record_save(record, lifetime_durability(record), e) < 0)
		return -1;
	record_remove_strays(record);
	return 0;
}

int sandbox_drop_memory(struct sandbox *sandbox, struct vm_size size, struct err *e)
{
	return drop_memory(&sandbox->record, size, false, e);
}

int sandbox_force_boot(struct sandbox *sandbox, struct err *e)
{
	return drop_memory(&sandbox->record, (struct vm_size){ 0 }, true, e);
}

static int start(struct sandbox *sandbox, const char *event, json_t *details, struct err *e)
{
	json_auto_t *owned = details;

	if (keeper_start(&sandbox->record, KEEPER_RESUME, &sandbox->note, e) < 0)
		return -1;
	if (sandbox->note.text[0])
		json_object_set_new(owned, "booted_because", json_printable(sandbox->note.text));
	audit_note(&sandbox->record, event, json_incref(owned));
	return 0;
}

int sandbox_resume(struct sandbox *sandbox, struct err *e)
{
	struct record *record = &sandbox->record;
	scoped_fd lock = keeper_lock(record, e);

	/* A keeper may still be doing what a client that was killed asked of it. */
	if (lock < 0 || keeper_ask(record, KEEPER_SETTLE, -1, e) < 0)
		return -1;

	const int state = keeper_find_state(record, e);
	if (state == SANDBOX_SNAPSHOT || state == SANDBOX_REMOVED)
		return keeper_explain_state(record, state, e);
	if (state == SANDBOX_STOPPED)
		unlinkat(record->dir, RECORD_FETCHED, 0);
	if (state < 0 ||
	    (state != SANDBOX_RUNNING && start(sandbox, "resume", json_object(), e) < 0))
		return wrap(e, "resume sandbox '%s'", record->id);
	fd_drop(&lock);
	return visit_greet(record, e);
}

/* A fork then boots from the disk, and gives the missing file as the reason. */
static void forget_memory_if_missing(struct record *source)
{
	static const char *const kinds[] = { RECORD_STATE, RECORD_MEMORY };
	struct err cause;

	for (size_t i = 0; i < source->memories.count; i++) {
		for (size_t k = 0; k < ARRAY_SIZE(kinds); k++) {
			scoped_fd fd = record_open(source, kinds[k], source->memories.numbers[i],
						   O_PATH, &cause);

			if (fd >= 0 || cause.code != ERR_CORRUPT)
				continue;
			json_object_set_new(source->json, "ending", json_printable(cause.text));
			source->memories.count = 0;
			return;
		}
	}
}

static int share(struct record *source, bool is_snapshot, int dir, struct err *e)
{
	scoped_fd lock = keeper_lock(source, e);
	const int asked = lock < 0 ? -1 :
				     keeper_ask(source, is_snapshot ? KEEPER_SNAPSHOT : KEEPER_FORK,
						dir, e);

	if (asked)
		return asked < 0 ? -1 : 0;

	const int state = keeper_find_state(source, e);
	if (state == SANDBOX_REMOVED)
		return keeper_explain_state(source, state, e);
	if (state < 0)
		return -1;
	if (state == SANDBOX_STOPPED) {
		record_await_last_write(source);
		source->memories.count = 0;
	} else if (!is_snapshot) {
		forget_memory_if_missing(source);
	}
	return record_link_files(source, dir, e);
}

static int finish_snapshot(struct record *record, struct err *e)
{
	return record_save(record, IN_CACHE, e) ?:
		       audit_write(record, "snapshot", describe(record), e);
}

/* The original keeps its memory, so a fork may boot even if its disk lacks some files. */
static int start_fork(struct sandbox *fork, struct err *e)
{
	struct record *record = &fork->record;
	const bool is_unsynced = json_object_del(record->json, RECORD_IS_UNSYNCED) == 0;

	if (record_save(record, IN_CACHE, e) < 0 || start(fork, "fork", describe(record), e) < 0)
		return -1;
	if (!fork->note.text[0])
		return visit_greet(record, e);
	if (is_unsynced)
		err_prefix(&fork->note, "it also lacks the files that were only there");
	return visit_greet_booted_fork(record, e);
}

int sandbox_copy(struct sandbox *copy, struct sandbox *source, const struct copy_spec *spec,
		 struct err *e)
{
	const char *action = spec->is_snapshot ? "snapshot" : "fork";
	json_auto_t *labels = labels_make(json_object_get(source->record.json, "labels"),
					  spec->labels, e);
	struct record *record = &copy->record;
	scoped_fd env = -1;
	uint64_t identity;

	if (!labels || (spec->name && lifetime_check_id(spec->name, e) < 0))
		return -1;
	/* A missing secret is found before the source's connections are cut. */
	if ((!spec->is_snapshot &&
	     network_proxy_env(json_object_get(source->record.json, "network"), &env, e) < 0) ||
	    begin(copy, &identity, e) < 0 ||
	    share(&source->record, spec->is_snapshot, record->dir, e) < 0 ||
	    record_load(record, e) < 0)
		return wrap(e, "%s sandbox '%s'", action, source->record.id);
	christen(record, spec->name, identity, labels);
	json_object_set_new(record->json, "from", json_pack("{ss}", "sandbox", source->record.id));
	json_array_clear(sandbox_published(copy));
	if (spec->limits)
		set_limits(record, *spec->limits);
	record->state = spec->is_snapshot ? RECORD_SNAPSHOT : RECORD_PAUSED;
	if ((spec->is_snapshot ? finish_snapshot(record, e) : start_fork(copy, e)) < 0)
		return wrap(e, "%s sandbox '%s'", action, source->record.id);
	return 0;
}

int sandbox_keep(struct sandbox *sandbox, struct err *e)
{
	scoped_fd lock = keeper_lock(&sandbox->record, e);

	if (lock < 0)
		return -1;
	if (lifetime_has_ended(&sandbox->record))
		return keeper_explain_state(&sandbox->record, SANDBOX_REMOVED, e);
	return lifetime_keep(&sandbox->record, e);
}

int sandbox_remove(struct sandbox *sandbox, struct err *e)
{
	const struct record *record = &sandbox->record;
	scoped_fd lock = keeper_lock(record, e);

	if (lock < 0 || keeper_ask(record, KEEPER_REMOVE, -1, e) < 0 ||
	    (!lifetime_has_ended(record) && lifetime_end(record, "asked", e) < 0))
		return wrap(e, "remove sandbox '%s'", record->id);
	return 0;
}

int sandbox_remove_by_id(const char *id, struct err *e)
{
	scoped_sandbox sandbox = SANDBOX_INIT;

	if (sandbox_open(&sandbox, id, e) < 0 && sandbox.record.dir < 0)
		return -1;
	(void)snprintf(sandbox.record.id, sizeof(sandbox.record.id), "%s", id);
	return sandbox_remove(&sandbox, e);
}
