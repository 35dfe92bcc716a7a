/* Copies a sandbox, as a fork or as a snapshot. */
#include "base/fd.h"
#include "base/json.h"
#include "sandbox/exec/builtin.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "sandbox/mounts/volumes.h"
#include "sandbox/network/config.h"
#include "sandbox/store/lifetime.h"

/* A running source's keeper saves it into @dir. Any other source's files are linked there. */
static int copy_files(struct record *source, bool is_snapshot, int dir, struct err *e)
{
	scoped_fd lock = keeper_lock(source, e);

	if (lock < 0)
		return -1;

	const int asked = keeper_ask(source, is_snapshot ? KEEPER_SNAPSHOT : KEEPER_FORK, dir, e);
	if (asked)
		return asked < 0 ? -1 : 0;

	const int state = keeper_find_state(source, e);
	if (state < 0)
		return -1;
	if (state == SANDBOX_REMOVED)
		return keeper_explain_state(source, state, e);
	if (state == SANDBOX_STOPPED) {
		record_await_last_write(source);
		source->memories.count = 0;
	} else if (!is_snapshot && record_check_memory_files(source, e) < 0 &&
		   e->code == ERR_CORRUPT) {
		/* The fork then boots from the disk, and gives the missing file as the reason. */
		json_object_set_new(source->json, "ending", json_printable(e->text));
		source->memories.count = 0;
	}
	/* A snapshot has a working set if it is a built template. The fork can do without. */
	if (state == SANDBOX_SNAPSHOT && !is_snapshot)
		(void)!hard_link(source->dir, RECORD_WORKING_SET, dir, RECORD_WORKING_SET);
	return record_link_files(source, dir, e);
}

static int start(struct sandbox *fork, struct pending_start *pending, struct err *e)
{
	const struct record *record = &fork->record;
	const int has_booted = sandbox_restore(record, KEEPER_FIRST_RESUME, "fork",
					       sandbox_audit_details(record), e);

	if (has_booted < 0 || builtin_handshake(record, has_booted, e) < 0)
		return wrap(e, "fork sandbox '%s'",
			    text_at(json_object_get(record->json, "from"), "sandbox"));
	if (has_booted && pending->is_unsynced)
		err_prefix(e, "it also lacks the files that were only there");
	return has_booted;
}

static void free_pending(struct pending_start *pending)
{
	free(pending);
}

static int copy_into(struct sandbox *copy, struct record *source, const struct copy_spec *spec,
		     json_t *labels, struct err *e)
{
	struct record *record = &copy->record;
	scoped_fd env = -1, volumes = -1;

	/* A missing secret is found before the source's connections are cut. */
	if (!spec->is_snapshot &&
	    network_proxy_env(json_object_get(source->json, "network"), &env, e) < 0)
		return -1;
	if (volumes_lock_for(source, &volumes, e) < 0 || sandbox_make_dir(copy, e) < 0)
		return -1;

	const uint64_t identity = record->identity;
	if (copy_files(source, spec->is_snapshot, record->dir, e) < 0 || record_load(record, e) < 0)
		return -1;
	record->identity = identity;
	record->state = spec->is_snapshot ? RECORD_SNAPSHOT : RECORD_PAUSED;
	json_object_set_new(record->json, "from", json_pack("{ss}", "sandbox", source->id));
	json_array_clear(json_object_get(json_object_get(record->json, "network"), "publish"));
	if (!spec->is_snapshot) {
		copy->pending = xzalloc(sizeof(*copy->pending));
		*copy->pending = (struct pending_start){ .start = start, .free = free_pending };
		/* The source keeps its memory, so a fork may boot even if its disk lacks files. */
		copy->pending->is_unsynced = json_object_del(record->json, RECORD_IS_UNSYNCED) == 0;
	}
	if (sandbox_save_new(copy, spec->name, labels, spec->limits, e) < 0)
		return -1;
	if (!spec->is_snapshot)
		return 0;
	return audit_write(record, "snapshot", sandbox_audit_details(record), e);
}

struct sandbox *sandbox_copy(struct sandbox *source, const struct copy_spec *spec, struct err *e)
{
	scoped_record_copy record = sandbox_record(source);
	json_auto_t *labels = labels_make(json_object_get(record.json, "labels"), spec->labels, e);

	if (!labels || (spec->name && lifetime_check_id(spec->name, e) < 0))
		return NULL;

	struct sandbox *copy = sandbox_new();
	if (copy_into(copy, &record, spec, labels, e) < 0) {
		err_prefix(e, "%s sandbox '%s'", spec->is_snapshot ? "snapshot" : "fork",
			   source->id);
		sandbox_close(&copy);
	}
	return copy;
}
