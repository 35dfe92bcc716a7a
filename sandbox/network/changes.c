/* Changes to what a sandbox may reach, and to what reaches it. */
#include "base/fd.h"
#include "sandbox/audit/writer.h"
#include "sandbox/sandbox.h"
#include "sandbox/store/lifetime.h"

/* Without a keeper, the description is ours to write. */
static int apply(struct record *record, json_t *network, struct err *e)
{
	scoped_fd file = network_to_file(network, e);
	const int asked = file < 0 ? -1 : keeper_ask(record, KEEPER_NETWORK, file, e);

	json_object_del(network, "headers");
	if (asked)
		return asked < 0 ? -1 : record_load(record, e);

	const int state = keeper_find_state(record, e);
	if (state == SANDBOX_SNAPSHOT || state == SANDBOX_REMOVED)
		return keeper_explain_state(record, state, e);
	json_object_set(record->json, "network", network);
	return state < 0 ? -1 : record_save(record, lifetime_durability(record), e);
}

/* Returns a copy of the present network. Closing @lock lets others change it again. */
static json_t *begin_change(struct record *record, int *lock, struct err *e)
{
	*lock = keeper_lock(record, e);
	/* A keeper may still be doing what a client that was killed asked of it. */
	if (*lock < 0 || keeper_ask(record, KEEPER_SETTLE, -1, e) < 0 || record_load(record, e) < 0)
		return NULL;
	return json_deep_copy(json_object_get(record->json, "network")) ?: json_object();
}

static int end_change(struct record *record, json_t *network, const char *event, struct err *e)
{
	if (apply(record, network, e) < 0)
		return -1;
	audit_note(record, event,
		   json_pack("{sO}", "network", json_object_get(record->json, "network")));
	return 0;
}

int sandbox_change_network(struct sandbox *sandbox, json_t *changes, json_t *headers, struct err *e)
{
	scoped_fd lock = -1;
	json_auto_t *network = begin_change(&sandbox->record, &lock, e);

	if (!network)
		return -1;
	json_object_update(network, changes);
	json_object_set(network, "headers", headers);
	return end_change(&sandbox->record, network, "allow", e);
}

int sandbox_change_rules(struct sandbox *sandbox, const struct network_spec *spec,
			 char *const *unwanted, json_t **lost, struct err *e)
{
	scoped_fd lock = -1;
	json_auto_t *network = begin_change(&sandbox->record, &lock, e);

	if (!network)
		return -1;

	json_auto_t *before = json_copy(network);
	const int result = unwanted ? network_edit(network, spec, unwanted, e) :
				      network_allow(network, spec, e);
	if (result < 0 || end_change(&sandbox->record, network, "allow", e) < 0)
		return -1;
	if (lost)
		*lost = network_lost_rules(before, network);
	return 0;
}

int sandbox_allow(struct sandbox *sandbox, const struct network_spec *spec, struct err *e)
{
	return sandbox_change_rules(sandbox, spec, NULL, NULL, e);
}

static int change_ports(struct record *record, typeof(network_publish) *change,
			char *const *strings, struct err *e)
{
	scoped_fd lock = -1;
	json_auto_t *network = begin_change(record, &lock, e);

	if (!network || change(network, strings, e) < 0)
		return -1;
	return end_change(record, network, "publish", e);
}

int sandbox_publish(struct sandbox *sandbox, char *const *strings, struct err *e)
{
	return change_ports(&sandbox->record, network_publish, strings, e);
}

int sandbox_unpublish(struct sandbox *sandbox, char *const *strings, struct err *e)
{
	return change_ports(&sandbox->record, network_unpublish, strings, e);
}

json_t *sandbox_published(const struct sandbox *sandbox)
{
	return json_object_get(json_object_get(sandbox->record.json, "network"), "publish");
}
