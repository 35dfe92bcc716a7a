#include "sandbox/handle.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "base/json.h"
#include "sandbox/audit/writer.h"
#include "sandbox/mounts/mounts.h"
#include "sandbox/store/lifetime.h"

#define ID_DIGITS 12
#define DEFAULT_PROCESSES_PER_MIB 2

struct sandbox *sandbox_new(void)
{
	struct sandbox *sandbox = xzalloc(sizeof(*sandbox));

	*sandbox = (struct sandbox){ .dir = -1,
				     .lease = -1,
				     .slot = -1,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .record = RECORD_INIT };
	return sandbox;
}

/* The folder is closed first, so that the keeper finds it unlocked and removes it. */
static void release_dir(struct sandbox *sandbox)
{
	fd_drop(&sandbox->dir);
	fd_drop(&sandbox->lease);
}

void sandbox_close(struct sandbox **handle)
{
	struct sandbox *sandbox = *handle;

	if (!sandbox)
		return;
	if (sandbox->pending)
		sandbox->pending->free(sandbox->pending);
	release_dir(sandbox);
	fd_drop(&sandbox->slot);
	json_decref(sandbox->record.json);
	json_decref(sandbox->settings);
	free(sandbox);
	*handle = NULL;
}

int sandbox_make_dir(struct sandbox *sandbox, struct err *e)
{
	struct staging staging = STAGING_INIT;

	release_dir(sandbox);
	const int result = staging_begin(&staging, e);
	fd_drop(&staging.tmp);
	sandbox->record.dir = sandbox->dir = staging.dir;
	sandbox->record.identity = staging.number;
	if (result < 0)
		return -1;
	sandbox->lease = lifetime_lease(&sandbox->record, e);
	return sandbox->lease < 0 ? -1 : 0;
}

static void cache_constants(struct sandbox *sandbox)
{
	memcpy(sandbox->id, sandbox->record.id, sizeof(sandbox->id));
	sandbox->settings = json_incref(json_object_get(sandbox->record.json, "settings"));
}

int sandbox_save_new(struct sandbox *sandbox, const char *name, json_t *labels,
		     const struct sandbox_limits *limits, struct err *e)
{
	struct record *record = &sandbox->record;
	const uint64_t processes = (uint64_t)DEFAULT_PROCESSES_PER_MIB * record->size.memory_mib;

	if (name)
		(void)snprintf(record->id, sizeof(record->id), "%s", name);
	else
		(void)snprintf(record->id, sizeof(record->id), "%0*" PRIx64, ID_DIGITS,
			       record->identity >> (64 - 4 * ID_DIGITS));
	if (limits) {
		record->limits = *limits;
		if (!limits->processes)
			record->limits.processes = min_u64(processes, SANDBOX_PROCESSES_MAX);
	}
	json_object_update_new(record->json,
			       json_pack("{sI sO}", "created",
					 (json_int_t)(realtime_ns() / NS_PER_S), "labels", labels));
	cache_constants(sandbox);
	return record_save(record, IN_CACHE, e);
}

json_t *sandbox_audit_details(const struct record *record)
{
	json_t *details = json_pack("{sO}", "from", json_object_get(record->json, "from"));

	settings_store(&(struct sandbox_spec){ .size = record->size }, SETTINGS_SIZE, details);
	json_object_set(details, "network", json_object_get(record->json, "network"));
	mounts_describe(record, details);
	return details;
}

struct sandbox *sandbox_open_dir(int dir, struct err *e)
{
	struct sandbox *sandbox = sandbox_new();

	sandbox->record.dir = sandbox->dir = dir;
	if (record_load(&sandbox->record, e) == 0) {
		cache_constants(sandbox);
		return sandbox;
	}
	e->code = ERR_CORRUPT;
	sandbox_close(&sandbox);
	return NULL;
}

struct sandbox *sandbox_open(const char *id, struct err *e)
{
	const int dir = lifetime_find(id, e);

	if (dir < 0)
		return NULL;

	struct sandbox *sandbox = sandbox_open_dir(dir, e);
	if (!sandbox)
		err_prefix(e, "open sandbox '%s'", id);
	return sandbox;
}

struct record sandbox_record(struct sandbox *sandbox)
{
	pthread_mutex_lock(&sandbox->lock);
	const struct record copy = record_copy(&sandbox->record);
	pthread_mutex_unlock(&sandbox->lock);
	return copy;
}

void sandbox_remember(struct sandbox *sandbox, const struct record *record, const json_t *if_still)
{
	pthread_mutex_lock(&sandbox->lock);
	if (!if_still || if_still == sandbox->record.json) {
		json_decref(sandbox->record.json);
		sandbox->record = record_copy(record);
	}
	pthread_mutex_unlock(&sandbox->lock);
}

const char *sandbox_id(const struct sandbox *sandbox)
{
	return sandbox->id;
}

int sandbox_dir(const struct sandbox *sandbox)
{
	return sandbox->dir;
}

int sandbox_lease(const struct sandbox *sandbox)
{
	return sandbox->lease;
}

const char *sandbox_user(const struct sandbox *sandbox)
{
	return text_or_null_at(sandbox->settings, "user");
}

const char *sandbox_workdir(const struct sandbox *sandbox)
{
	return text_or_null_at(sandbox->settings, "workdir");
}

json_t *sandbox_env(const struct sandbox *sandbox)
{
	json_t *list = json_object_get(sandbox->settings, "env"), *env = json_object();

	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = text_in(list, i), *value = strchr(text, '=');

		if (value)
			json_object_setn_new(env, text, value - text, json_string(value + 1));
	}
	return env;
}

bool sandbox_has_services(const struct sandbox *sandbox)
{
	return json_object_get(sandbox->settings, "start");
}

struct vm_size sandbox_size(struct sandbox *sandbox)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return record.size;
}

struct sandbox_limits sandbox_limits(struct sandbox *sandbox)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return record.limits;
}

bool sandbox_is_unsynced(struct sandbox *sandbox)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return flag_at(record.json, RECORD_IS_UNSYNCED, false);
}

void sandbox_close_lease(struct sandbox *sandbox)
{
	fd_drop(&sandbox->lease);
}

void sandbox_audit(struct sandbox *sandbox, const char *event, json_t *details)
{
	scoped_record_copy record = sandbox_record(sandbox);

	audit_try_write(&record, event, details);
}
