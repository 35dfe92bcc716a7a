/* Makes a sandbox from the snapshot of an image or template, or from a workspace cache. */
#include <sys/stat.h>

#include "base/fd.h"
#include "base/json.h"
#include "proto/archive/archive.h"
#include "sandbox/exec/builtin.h"
#include "sandbox/exec/command.h"
#include "sandbox/handle.h"
#include "sandbox/image/snapshot.h"
#include "sandbox/keeper/client.h"
#include "sandbox/mounts/spec.h"
#include "sandbox/mounts/volumes.h"
#include "sandbox/network/config.h"
#include "sandbox/store/admission.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/workspace/handle.h"

/* If what a sandbox was made from turns out to be damaged, its start makes it again from this. */
struct creation {
	struct pending_start pending;
	struct base base;
	int snapshot;
	struct workspace_cache *cache; /* or NULL */
	struct progress progress;
	bool is_brief, is_from_cache;
};

static void creation_free(struct pending_start *pending)
{
	struct creation *creation = container_of(pending, struct creation, pending);

	base_close(&creation->base);
	fd_drop(&creation->snapshot);
	free(creation);
}

static json_t *make_settings(const struct base *base, const struct sandbox_spec *spec,
			     json_t *network, struct err *e)
{
	static const char *const inherited[] = { "env",	    "user",  "workdir", "entrypoint",
						 "command", "start", "ready" };
	json_auto_t *settings = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
		json_object_set_new(settings, inherited[i],
				    json_deep_copy(json_object_get(base->settings, inherited[i])));
	if (settings_add(settings, &spec->defaults, e) < 0)
		return NULL;
	network_add_placeholders(network, settings);
	return json_incref(settings);
}

/* Checks @spec, opens its @base, and gives the record all that does not depend on files. */
static int describe(struct record *record, struct base *base, const struct sandbox_spec *spec,
		    struct err *e)
{
	if (spec->image && spec->template)
		return fail_as(e, ERR_INVALID,
			       "a template has its own image; give --image or --template");

	json_auto_t *network = network_make(&spec->network, e);
	if (!network || network_guard_secrets(network, spec->defaults.env, e) < 0)
		return -1;
	if (spec->name && lifetime_check_id(spec->name, e) < 0)
		return -1;

	json_auto_t *mounts = NULL;
	if (mounts_make(spec, &mounts, e) < 0)
		return -1;
	if (spec->template && base_open(base, BASE_TEMPLATE, spec->template, e) < 0)
		return -1;
	if (!spec->template && base_open_or_pull(base, spec->image, e) < 0)
		return -1;

	json_auto_t *settings = make_settings(base, spec, network, e);
	if (!settings)
		return -1;
	if (mounts && !spec->mounts.user)
		json_object_set_new(mounts, "user", json_string(text_at(settings, "user")));
	record->json =
		json_pack("{s{ss?} sO sO sO* sO*}", "from", spec->template ? "template" : "image",
			  spec->template ?: spec->image, "settings", settings, "network", network,
			  "workspace", spec->workspace ? spec->workspace->description : NULL,
			  "mounts", mounts);
	record->size = snapshot_size(base, spec->size);
	record->state = RECORD_PAUSED;
	return 0;
}

/* What a start command has left running may have used the network before the save. */
static uint64_t find_cache_basis(const struct record *record, const struct creation *creation)
{
	json_t *network = json_object_get(record->json, "network");
	const bool has_services = json_object_get(creation->base.settings, "start");
	scoped_heap char *rules = has_services ? json_dumps(network, JSON_SORT_KEYS) : NULL;
	struct stat st = { 0 };

	fstatat(creation->snapshot, SNAPSHOT_STATE, &st, 0);
	st.st_ctim = st.st_mtim; /* which each clone's link changes */
	return archive_stamp(rules ?: "", &st);
}

static int link_snapshot(struct sandbox *sandbox, const struct creation *creation, struct err *e)
{
	if (sandbox_make_dir(sandbox, e) < 0)
		return -1;
	return snapshot_link(&creation->base, creation->snapshot, &sandbox->record, e);
}

static int rebuild_and_link_snapshot(struct sandbox *sandbox, struct creation *creation,
				     struct err *e)
{
	scoped_fd unusable = creation->snapshot;

	creation->snapshot = snapshot_hold(&creation->base, sandbox->record.size, unusable,
					   &creation->progress, e);
	if (creation->snapshot < 0)
		return -1;
	if (creation->cache)
		creation->cache->basis = find_cache_basis(&sandbox->record, creation);
	return link_snapshot(sandbox, creation, e);
}

/* A fault that is not the cache's own will show again with the snapshot, and so is ignored. */
static bool link_cache(struct sandbox *sandbox, const struct creation *creation,
		       struct workspace *workspace)
{
	struct workspace_cache *cache = creation->cache;
	struct record *record = &sandbox->record;
	scoped_record saved = RECORD_INIT;
	struct err ignored;

	cache->has_memory = base_has_commands(&creation->base);
	upload_open_cache(workspace, record->size); /* only now, as another run may have saved it */
	cache->basis = find_cache_basis(record, creation);
	if (workspace_cache_load(cache, &saved) < 0 || sandbox_make_dir(sandbox, &ignored) < 0 ||
	    record_link_files(&saved, record->dir, &ignored) < 0) {
		workspace_cache_discard(cache);
		return false;
	}
	record->layers = saved.layers;
	record->memories = saved.memories;
	record->next_number = saved.next_number;
	record->checksum = saved.checksum;
	return true;
}

static int link_or_rebuild_snapshot(struct sandbox *sandbox, struct creation *creation,
				    struct err *e)
{
	if (link_snapshot(sandbox, creation, e) == 0)
		return 0;
	if (!err_is_about_stored_file(e))
		return -1;
	return rebuild_and_link_snapshot(sandbox, creation, e);
}

/* A resume also sets the disk's rates, of which the cached memory has another run's. */
static bool start_from_cache(const struct record *record, const struct workspace_cache *cache)
{
	struct err ignored;
	const int has_booted = keeper_start(record, KEEPER_RESUME, &ignored);

	if (has_booted <= 0)
		return has_booted == 0;
	return !cache->has_memory && builtin_handshake(record, true, &ignored) == 0;
}

static int start_keeper(struct sandbox *sandbox, struct creation *creation, struct err *e)
{
	const char *mode = creation->is_brief ? KEEPER_BRIEF_CLONE : KEEPER_CLONE;
	const struct record *record = &sandbox->record;

	if (creation->is_from_cache) {
		if (start_from_cache(record, creation->cache))
			return 0;
		workspace_cache_discard(creation->cache);
		if (link_or_rebuild_snapshot(sandbox, creation, e) < 0 ||
		    record_save(record, IN_CACHE, e) < 0)
			return -1;
	}
	if (keeper_start(record, mode, e) == 0)
		return 0;

	/* The snapshot is damaged, or from another kind of CPU. */
	if (!err_is_about_stored_file(e) || rebuild_and_link_snapshot(sandbox, creation, e) < 0 ||
	    record_save(record, IN_CACHE, e) < 0)
		return -1;
	return keeper_start(record, mode, e);
}

static int start(struct sandbox *sandbox, struct pending_start *pending, struct err *e)
{
	struct creation *creation = container_of(pending, struct creation, pending);
	struct record *record = &sandbox->record;

	if (start_keeper(sandbox, creation, e) < 0)
		return -1;
	progress_step_done(&creation->progress, "restore");

	/* The keeper has chosen the ports that were left to it. */
	json_t *network = json_object_get(record->json, "network");
	if (json_array_size(json_object_get(network, "publish")) && record_load(record, e) < 0)
		return -1;
	return audit_write(record, "create", sandbox_audit_details(record), e);
}

static int create(struct sandbox *sandbox, struct creation *creation,
		  const struct sandbox_spec *spec, struct err *e)
{
	json_auto_t *labels = labels_make(NULL, spec->labels, e);
	struct record *record = &sandbox->record;

	if (!labels || describe(record, &creation->base, spec, e) < 0)
		return -1;
	if (spec->waits_for_admission) {
		sandbox->slot = admission_await(record->size, &creation->progress, e);
		if (sandbox->slot < 0)
			return -1;
	}
	creation->snapshot = snapshot_hold(&creation->base, record->size, -1, &creation->progress,
					   e);
	if (creation->snapshot < 0)
		return -1;
	creation->is_from_cache = creation->cache && link_cache(sandbox, creation, spec->workspace);
	if (!creation->is_from_cache && link_or_rebuild_snapshot(sandbox, creation, e) < 0)
		return -1;

	scoped_fd volumes = -1;
	if (volumes_lock_for(record, &volumes, e) < 0 || volumes_create_missing(record, e) < 0)
		return -1;
	return sandbox_save_new(sandbox, spec->name, labels, &spec->limits, e);
}

struct sandbox *sandbox_create(const struct sandbox_spec *spec, const struct progress *progress,
			       struct err *e)
{
	struct sandbox *sandbox = sandbox_new();
	struct creation *creation = xzalloc(sizeof(*creation));

	*creation = (struct creation){
		.pending = { .start = start, .free = creation_free },
		.base = BASE_INIT,
		.snapshot = -1,
		.cache = spec->workspace ? upload_prepare(spec) : NULL,
		.progress = progress ? *progress : (struct progress){ .output_fd = -1 },
		.is_brief = spec->is_brief,
	};
	sandbox->pending = &creation->pending;
	if (create(sandbox, creation, spec, e) < 0)
		sandbox_close(&sandbox);
	return sandbox;
}
