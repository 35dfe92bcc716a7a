/* Changes a sandbox's network rules and published ports, whether or not it runs. */
#include "base/fd.h"
#include "sandbox/audit/writer.h"
#include "sandbox/handle.h"
#include "sandbox/keeper/client.h"
#include "sandbox/network/config.h"
#include "sandbox/store/lifetime.h"

struct change {
	struct sandbox *sandbox;
	struct record record;
	json_t *network; /* a copy of the record's, to edit */
	int lock;
};

static void change_free(struct change *change)
{
	record_copy_free(&change->record);
	json_decref(change->network);
	fd_drop(&change->lock);
}
#define scoped_change scoped(change_free) struct change

/* The result's network is NULL after a failure. */
static struct change begin_change(struct sandbox *sandbox, struct err *e)
{
	struct change change = { .sandbox = sandbox, .record = sandbox_record(sandbox) };

	change.lock = keeper_lock_when_idle(&change.record, e);
	if (change.lock >= 0 && record_load(&change.record, e) == 0)
		change.network = json_deep_copy(json_object_get(change.record.json, "network")) ?:
					 json_object();
	return change;
}

/* Without a keeper, the description is ours to write. */
static int apply(struct record *record, json_t *network, struct err *e)
{
	scoped_fd file = network_to_file(network, e);

	if (file < 0)
		return -1;

	const int asked = keeper_ask(record, KEEPER_NETWORK, file, e);
	if (asked < 0)
		return -1;
	if (asked)
		return record_load(record, e);

	const int state = keeper_find_state(record, e);
	if (state < 0)
		return -1;
	if (state == SANDBOX_SNAPSHOT || state == SANDBOX_REMOVED)
		return keeper_explain_state(record, state, e);
	json_object_del(network, "headers");
	json_object_set(record->json, "network", network);
	return record_save(record, lifetime_durability(record), e);
}

static int commit_change(struct change *change, const char *event, struct err *e)
{
	struct record *record = &change->record;

	if (apply(record, change->network, e) < 0)
		return -1;
	sandbox_remember(change->sandbox, record, NULL);
	audit_try_write(record, event,
			json_pack("{sO}", "network", json_object_get(record->json, "network")));
	return 0;
}

int sandbox_change_network(struct sandbox *sandbox, json_t *changes, json_t *headers, struct err *e)
{
	scoped_change change = begin_change(sandbox, e);

	if (!change.network)
		return -1;
	json_object_update_new(change.network, json_deep_copy(changes));
	json_object_set(change.network, "headers", headers);
	return commit_change(&change, "allow", e);
}

int sandbox_change_rules(struct sandbox *sandbox, const struct network_spec *spec,
			 char *const *unwanted, json_t **lost, struct err *e)
{
	scoped_change change = begin_change(sandbox, e);

	if (!change.network)
		return -1;

	json_auto_t *before = json_copy(change.network);
	const int result = unwanted ? network_edit(change.network, spec, unwanted, e) :
				      network_allow(change.network, spec, e);
	if (result < 0 || commit_change(&change, "allow", e) < 0)
		return -1;
	if (lost)
		*lost = network_lost_rules(before, change.network);
	return 0;
}

int sandbox_publish(struct sandbox *sandbox, char *const *ports, struct err *e)
{
	scoped_change change = begin_change(sandbox, e);

	if (!change.network || network_publish(change.network, ports, e) < 0)
		return -1;
	return commit_change(&change, "publish", e);
}

int sandbox_unpublish(struct sandbox *sandbox, char *const *ports, struct err *e)
{
	scoped_change change = begin_change(sandbox, e);

	if (!change.network || network_unpublish(change.network, ports, e) < 0)
		return -1;
	return commit_change(&change, "publish", e);
}

json_t *sandbox_network(struct sandbox *sandbox)
{
	scoped_record_copy record = sandbox_record(sandbox);

	return json_incref(json_object_get(record.json, "network"));
}
