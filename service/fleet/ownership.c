#include "service/fleet/ownership.h"

#include "service/core/transitions.h"
#include "service/fleet/bucket/bundle.h"

#define OWNERSHIP_FILE_VERSION 1
#define OWNER_INDEX "held/%s/" /* of a tag; then ID: an empty object */

/* This node's claim, as OWNERSHIP_FILE has it. It says "released" whenever the bucket might. */
struct claim {
	const char *id, *tag;
	char term[ID_SIZE];
	bool is_released;
	json_t *changes; /* for the record */
};

static int owner_index_add(const char *tag, const char *id, struct err *e)
{
	scoped_heap char *key = xasprintf(OWNER_INDEX "%s", tag, id);

	return bucket_put(key, "", 0, e);
}

json_t *owner_index_list(const char *tag, struct err *e)
{
	scoped_heap char *prefix = xasprintf(OWNER_INDEX, tag);

	return bucket_list(prefix, e);
}

int owner_index_remove(const char *tag, const char *id, struct err *e)
{
	scoped_heap char *prefix = xasprintf(OWNER_INDEX, tag);

	return bucket_delete(prefix, id, e);
}

static int load_claim(struct claim *claim, int dir, struct err *e)
{
	json_auto_t *json = store_read_description(dir, OWNERSHIP_FILE, OWNERSHIP_FILE_VERSION,
						   "wick rm", e);

	claim->is_released = flag_at(json, IS_RELEASED, true);
	*stpncpy(claim->term, text_at(json, "term"), ID_SIZE - 1) = '\0';
	return json ? 0 : wrap(e, "open sandbox '%s'", claim->id);
}

static int save_claim(struct claim *claim, bool is_released, int dir, struct err *e)
{
	json_auto_t *json = json_pack("{si ss sb}", "version", OWNERSHIP_FILE_VERSION, "term",
				      claim->term, IS_RELEASED, is_released);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	claim->is_released = is_released;
	if (file_replace(dir, OWNERSHIP_FILE, text, strlen(text), ON_DISK) < 0)
		return fail_errno(e, "write a sandbox's ownership to the store");
	return 0;
}

static int set_owner(json_t *record, const struct claim *claim)
{
	return json_object_update_new(record, json_pack("{ss ss}", "node", claim->tag, "term",
							claim->term));
}

/* A record exists before its release. So if a released one is missing, its taker has killed it. */
static int update_if_ours(json_t *record, void *context, struct err *e)
{
	const struct claim *claim = context;

	if (!json_object_size(record) && !claim->is_released)
		set_owner(record, claim);
	if (strcmp(text_at(record, "term"), claim->term) != 0)
		return fail_as(e, ERR_MOVED, "another node has taken sandbox %s", claim->id);
	json_object_update(record, claim->changes);
	return 0;
}

/* Follows a failed update. The local copy goes if another node has taken the sandbox. */
static int discard_if_moved(struct instance *inst, struct err *e)
{
	if (e->code != ERR_MOVED || transition_discard(inst, REASON_MOVED, e) < 0)
		return -1;
	return instance_fail_not_found(inst->id, e);
}

/* Uploads the sandbox unless @record has it already. Returns the members that release it. */
static json_t *upload(struct instance *inst, json_t *record, struct err *e)
{
	json_auto_t *row = db_row(inst->service->db, e, "SELECT * FROM sandboxes WHERE id = ?", "s",
				  inst->id);

	if (!row || sandbox_require_memory(inst->sandbox, e) < 0)
		return NULL;

	json_auto_t *stamp = json_sprintf("%016" PRIx64, sandbox_fingerprint(inst->sandbox));
	json_t *bundle = json_equal(stamp, json_object_get(record, "stamp")) ?
				 json_incref(json_object_get(record, "bundle")) :
				 bundle_upload(sandbox_dir(inst->sandbox), inst->tenant, false, e);
	if (!bundle)
		return NULL;
	return json_pack("{sb sO sO so}", IS_RELEASED, true, "row", row, "stamp", stamp, "bundle",
			 bundle);
}

static bool has_claim(const struct instance *inst)
{
	return faccessat(sandbox_dir(inst->sandbox), OWNERSHIP_FILE, F_OK, 0) == 0;
}

int ownership_release(struct node *node, struct instance *inst, struct err *e)
{
	if (inst->keeper >= 0)
		return 0;

	scoped_document record = document_at(OWNERSHIP_RECORDS, inst->id);
	struct claim claim = { .id = inst->id, .tag = node->tag };
	const int dir = sandbox_dir(inst->sandbox);
	inst->released_ms = 0;
	random_id(claim.term);
	if ((has_claim(inst) ? load_claim(&claim, dir, e) : save_claim(&claim, false, dir, e)) <
		    0 ||
	    (!claim.is_released && owner_index_add(node->tag, inst->id, e) < 0) ||
	    document_change(&record, update_if_ours, &claim, e) < 0)
		return discard_if_moved(inst, e);

	json_auto_t *changes = claim.changes = upload(inst, record.json, e);
	if (!changes || (!claim.is_released && save_claim(&claim, true, dir, e) < 0) ||
	    document_change(&record, update_if_ours, &claim, e) < 0)
		return discard_if_moved(inst, e);
	inst->released_ms = now_ms();
	return 0;
}

int ownership_confirm(struct node *node, struct instance *inst, struct err *e)
{
	struct claim claim = { .id = inst->id };

	if (inst->keeper >= 0 || !has_claim(inst))
		return 0;
	if (load_claim(&claim, sandbox_dir(inst->sandbox), e) == 0 && !claim.is_released)
		return 0;
	return ownership_release(node, inst, e);
}

/*
 * The nonce forces a write, so that a release which is still on its way can no longer land. The
 * bundle stays in the record, so that a sweep spares its chunks for the next release.
 */
int ownership_withdraw(struct node *node, struct instance *inst, struct err *e)
{
	inst->released_ms = 0;
	if (!has_claim(inst))
		return 0;

	scoped_document record = document_at(OWNERSHIP_RECORDS, inst->id);
	json_auto_t *changes = json_pack("{sb sI}", IS_RELEASED, false, "nonce",
					 (json_int_t)store_random());
	struct claim claim = { .id = inst->id, .tag = node->tag, .changes = changes };
	if (load_claim(&claim, sandbox_dir(inst->sandbox), e) < 0)
		return -1;
	if (claim.is_released && (document_change(&record, update_if_ours, &claim, e) < 0 ||
				  save_claim(&claim, false, sandbox_dir(inst->sandbox), e) < 0))
		return discard_if_moved(inst, e);
	return 1;
}

int ownership_destroy(struct node *node, const char *id, struct err *e)
{
	if (bucket_delete(OWNERSHIP_RECORDS, id, e) < 0)
		return -1;
	return owner_index_remove(node->tag, id, e);
}

static int check_released(json_t *record, const char *id, struct err *e)
{
	if (flag_at(record, IS_RELEASED, false))
		return 0;
	return fail_as(e, ERR_CONFLICT, "sandbox %s has been woken or killed meanwhile; try again",
		       id);
}

/* Here the claim's changes are the record as it was when the sandbox was fetched. */
static int take_if_unchanged(json_t *record, void *context, struct err *e)
{
	const struct claim *claim = context;

	if (check_released(record, claim->id, e) < 0)
		return -1;
	if (strcmp(text_at(record, "term"), claim->term) == 0)
		return 0;
	if (!json_equal(record, claim->changes))
		return fail_as(e, ERR_CONFLICT, "sandbox %s has changed meanwhile; try again",
			       claim->id);
	return set_owner(record, claim);
}

json_t *ownership_take(struct node *node, const char *id, int dir, struct err *e)
{
	scoped_document record = document_at(OWNERSHIP_RECORDS, id);
	struct err ignored; /* a stale entry in an index is removed when it is found */

	if (document_read(&record, e) < 0)
		return NULL;

	json_auto_t *before = json_incref(record.json);
	struct claim claim = { .id = id, .tag = node->tag, .changes = before };
	random_id(claim.term);
	if (check_released(before, id, e) < 0 ||
	    bundle_fetch(json_object_get(before, "bundle"), dir, e) < 0 ||
	    save_claim(&claim, true, dir, e) < 0 || owner_index_add(node->tag, id, e) < 0 ||
	    document_change(&record, take_if_unchanged, &claim, e) < 0)
		return NULL;
	if (strcmp(text_at(before, "node"), node->tag) != 0)
		(void)!owner_index_remove(text_at(before, "node"), id, &ignored);
	return json_incref(json_object_get(before, "row"));
}

struct kill {
	const char *id, *tenant;
	char term[ID_SIZE];
};

/* No node has the new term, so none can wake the sandbox or take it. */
static int revoke_if_released(json_t *record, void *context, struct err *e)
{
	const struct kill *kill = context;

	if (strcmp(text_at(record, "term"), kill->term) == 0)
		return 0;
	if (!flag_at(record, IS_RELEASED, false) ||
	    strcmp(text_at(json_object_get(record, "row"), "tenant"), kill->tenant) != 0)
		return instance_fail_not_found(kill->id, e);
	return json_object_update_new(record,
				      json_pack("{ss sb}", "term", kill->term, IS_RELEASED, false));
}

int ownership_kill_released(const char *id, const char *tenant, struct err *e)
{
	if (!id_is_valid(id))
		return fail_as(e, ERR_INVALID, "the sandbox's id is invalid");

	scoped_document record = document_at(OWNERSHIP_RECORDS, id);
	struct kill kill = { .id = id, .tenant = tenant };
	random_id(kill.term);
	if (document_change(&record, revoke_if_released, &kill, e) < 0)
		return -1;

	/* The sandbox has ended. Its node or a sweep removes whatever these leave. */
	if (bucket_delete(OWNERSHIP_RECORDS, id, e) < 0 ||
	    owner_index_remove(text_at(record.json, "node"), id, e) < 0)
		log_failure("kill", id, e);
	return 0;
}
