/* Prepares a sandbox that does not run for another owner or host, and takes one in. */
#include <xxhash.h>

#include "base/fd.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "sandbox/store/lifetime.h"
#include "sandbox/store/staging.h"

/* Takes @value. */
static int set_in_record(struct sandbox *sandbox, const char *key, json_t *value, struct err *e)
{
	json_auto_t *owned = value;
	scoped_record_copy record = sandbox_record(sandbox);
	scoped_fd lock = keeper_lock(&record, e);

	if (lock < 0 || record_load(&record, e) < 0)
		return -1;
	if (!json_equal(json_object_get(record.json, key), owned)) {
		json_object_set(record.json, key, owned);
		if (record_save(&record, lifetime_durability(&record), e) < 0)
			return -1;
	}
	sandbox_remember(sandbox, &record, NULL);
	return 0;
}

int sandbox_require_memory(struct sandbox *sandbox, struct err *e)
{
	return set_in_record(sandbox, RECORD_NEEDS_MEMORY, json_true(), e);
}

int sandbox_withhold_network(struct sandbox *snapshot, struct err *e)
{
	json_t *network = json_pack("{s[] s[] s[] sb}", "allow", "secrets", "publish",
				    NETWORK_IS_INCOMPLETE, true);

	return set_in_record(snapshot, "network", network, e);
}

uint64_t sandbox_fingerprint(struct sandbox *sandbox)
{
	scoped_record_copy record = sandbox_record(sandbox);
	json_auto_t *json = record_print(&record);
	scoped_heap char *text = json_dumps(json, JSON_SORT_KEYS);

	if (record.state == RECORD_RUNNING)
		record_await_last_write(&record);
	return XXH64(text, strlen(text), record_checksum(&record));
}

int sandbox_import(struct staging *staging, const char *id, struct err *e)
{
	scoped_fd parent = store_open(STORE_SANDBOXES, e);

	if (parent < 0)
		return -1;
	return staging_commit(staging, parent, id, e);
}
