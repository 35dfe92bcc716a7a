#include "service/core/recovery.h"

#include "sandbox/store/store.h"
#include "service/core/transitions.h"
#include "service/e2b/access_tokens.h"
#include "service/fleet/ownership.h"
#include "service/tenants/database.h"

bool custody_is_safe(struct instance *inst)
{
	scoped_lock(&inst->lock);
	return inst->state.is_gone || inst->offered_ms;
}

static bool is_used(struct instance *inst)
{
	scoped_lock(&instances_lock);
	return inst->state.users;
}

int custody_hand_over(struct instance *inst, bool interrupts, taker_fn *find_taker, struct err *e)
{
	scoped_lock(&inst->lock);
	if (step_observe(inst, e) < 0)
		return -1;
	if (!interrupts && is_used(inst))
		return 0;

	inst->was_awake |= inst->keeper >= 0;
	if (step_sleep(inst, e) < 0 || step_offer(inst, e) < 0 ||
	    find_taker(inst->id, inst->was_awake, e) < 0)
		return -1;
	return step_discard(inst, REASON_MOVED, e) ?: 1;
}

/* A keeper may still be doing what the last run asked of it. */
static int take_up(struct instance *inst, struct err *e)
{
	const struct record *record = &inst->sandbox.record;

	if (sandbox_open(&inst->sandbox, inst->id, e) < 0) {
		if (e->errnum == ENOENT)
			step_forget(inst, "removed");
		return e->errnum == ENOENT ? 0 : -1;
	}
	inst->size = record->size;

	scoped_fd lock = keeper_lock(record, e);
	if (lock < 0 || keeper_ask(record, KEEPER_SETTLE, -1, e) < 0)
		return -1;
	fd_drop(&lock);
	instance_register(inst);
	return step_observe(inst, e) ?: inst->keeper < 0 ? 0 : step_give_rules(inst, e);
}

/* Returns NULL only if the row cannot be read. */
static struct instance *make_from_row(json_t *row, struct err *e)
{
	const char *id = text_at(row, "id");
	json_auto_t *metadata = json_column(row, "facts");
	json_auto_t *secrets = master_key_decrypt(text_at(row, "sealed"), id, e);

	if (!secrets)
		return NULL;

	struct instance *inst = instance_new(id, text_at(row, "tenant"), metadata, secrets);
	inst->state.is_paused = number_at(row, "is_paused");
	inst->state.started_ms = number_at(row, "started");
	inst->state.ends_ms = number_at(row, "ends");
	return inst;
}

/* If this fails, as on a full disk, the shared tokens are refused until the next start. */
static void record_shared_tokens(void)
{
	json_auto_t *record = shared_tokens_record();
	struct err e;

	if (db_exec(&e,
		    "UPDATE sandboxes SET facts = json_set(facts, '$." SHARED_TOKENS "', json(?)) "
		    "WHERE facts->'" SHARED_TOKENS "' IS NULL",
		    "j", record) < 0)
		log_failure("recover", NULL, &e);
}

int custody_recover(struct err *e)
{
	record_shared_tokens();

	json_auto_t *rows = db_rows(e, "SELECT * FROM sandboxes ORDER BY started", "");

	for (size_t i = 0; i < json_array_size(rows); i++) {
		scoped_instance *inst = make_from_row(json_array_get(rows, i), e);

		if (!inst)
			return -1;
		if (take_up(inst, e) < 0)
			log_failure("recover", inst->id, e);
	}
	return rows ? 0 : -1;
}

struct instance *custody_adopt(const char *id, struct err *e)
{
	scoped_staging staging = STAGING_INIT;
	scoped_fd shelf = steps_check_open(e) ?: store_open(STORE_SANDBOXES, e);
	json_auto_t *row = shelf < 0 || staging_begin(&staging, e) < 0 ?
				   NULL :
				   deed_take(id, staging.dir, e);
	scoped_instance *inst = row ? make_from_row(row, e) : NULL;

	if (!inst)
		return NULL;
	if (!json_object_get(inst->metadata, SHARED_TOKENS))
		json_object_set_new(inst->metadata, SHARED_TOKENS, shared_tokens_record());
	if (db_exec(e, "REPLACE INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?)", "ssIIIjs", id,
		    inst->tenant, number_at(row, "is_paused"), inst->state.started_ms,
		    inst->state.ends_ms, inst->metadata, text_at(row, "sealed")) < 0 ||
	    staging_commit(&staging, shelf, id, e) < 0)
		return NULL;

	scoped_lock(&inst->lock);
	inst->offered_ms = now_ms();
	if (take_up(inst, e) < 0)
		return NULL;
	step_tell(inst, "adopt", NULL);
	return instance_ref(inst);
}
