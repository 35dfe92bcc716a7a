#include "service/core/recovery.h"

#include "base/fd.h"
#include "sandbox/store/store.h"
#include "service/core/transitions.h"
#include "service/e2b/access_tokens.h"
#include "service/fleet/ownership.h"
#include "service/tenants/database.h"

bool custody_is_safe(struct box *box)
{
	hold(&box->lock);
	return box->now.is_gone || box->offered_ms;
}

static bool is_used(struct box *box)
{
	hold(&box_lock);
	return box->now.users;
}

int custody_hand_over(struct box *box, bool interrupts, taker_fn *find_taker, struct err *e)
{
	hold(&box->lock);
	if (step_observe(box, e) < 0)
		return -1;
	if (!interrupts && is_used(box))
		return 0;

	box->was_awake |= box->keeper >= 0;
	if (step_sleep(box, e) < 0 || step_offer(box, e) < 0 ||
	    find_taker(box->id, box->was_awake, e) < 0)
		return -1;
	return step_discard(box, REASON_MOVED, e) ?: 1;
}

/* A keeper may still be doing what the last run asked of it. */
static int take_up(struct box *box, struct err *e)
{
	const struct record *record = &box->sandbox.record;

	if (sandbox_open(&box->sandbox, box->id, e) < 0) {
		if (e->errnum == ENOENT)
			step_forget(box, "removed");
		return e->errnum == ENOENT ? 0 : -1;
	}
	box->size = record->size;

	scoped_fd lock = keeper_lock(record, e);
	if (lock < 0 || keeper_ask(record, KEEPER_SETTLE, -1, e) < 0)
		return -1;
	fd_drop(&lock);
	box_register(box);
	return step_observe(box, e) ?: box->keeper < 0 ? 0 : step_give_rules(box, e);
}

/* Returns NULL only if the row cannot be read. */
static struct box *make_from_row(json_t *row, struct err *e)
{
	const char *id = text_at(row, "id");
	json_auto_t *facts = json_column(row, "facts");
	json_auto_t *private = vault_unseal(text_at(row, "sealed"), id, e);

	if (!private)
		return NULL;

	struct box *box = box_make(id, text_at(row, "tenant"), facts, private);
	box->now.is_paused = number_at(row, "is_paused");
	box->now.started_ms = number_at(row, "started");
	box->now.ends_ms = number_at(row, "ends");
	return box;
}

/* If this fails, as on a full disk, the shared tokens are refused until the next start. */
static void record_shared_tokens(void)
{
	json_auto_t *record = shared_tokens_record();
	struct err e;

	if (database_do(&e,
			"UPDATE sandboxes SET facts = json_set(facts, '$." SHARED_TOKENS
			"', json(?)) "
			"WHERE facts->'" SHARED_TOKENS "' IS NULL",
			"j", record) < 0)
		note_failure("recover", NULL, &e);
}

int custody_recover(struct err *e)
{
	record_shared_tokens();

	json_auto_t *rows = database_rows(e, "SELECT * FROM sandboxes ORDER BY started", "");

	for (size_t i = 0; i < json_array_size(rows); i++) {
		scoped_box *box = make_from_row(json_array_get(rows, i), e);

		if (!box)
			return -1;
		if (take_up(box, e) < 0)
			note_failure("recover", box->id, e);
	}
	return rows ? 0 : -1;
}

struct box *custody_adopt(const char *id, struct err *e)
{
	scoped_staging staging = STAGING_INIT;
	scoped_fd shelf = steps_check_open(e) ?: store_open(STORE_SANDBOXES, e);
	json_auto_t *row = shelf < 0 || staging_begin(&staging, e) < 0 ?
				   NULL :
				   deed_take(id, staging.dir, e);
	scoped_box *box = row ? make_from_row(row, e) : NULL;

	if (!box)
		return NULL;
	if (!json_object_get(box->facts, SHARED_TOKENS))
		json_object_set_new(box->facts, SHARED_TOKENS, shared_tokens_record());
	if (database_do(e, "REPLACE INTO sandboxes VALUES (?, ?, ?, ?, ?, ?, ?)", "ssIIIjs", id,
			box->tenant, number_at(row, "is_paused"), box->now.started_ms,
			box->now.ends_ms, box->facts, text_at(row, "sealed")) < 0 ||
	    staging_commit(&staging, shelf, id, e) < 0)
		return NULL;

	hold(&box->lock);
	box->offered_ms = now_ms();
	if (take_up(box, e) < 0)
		return NULL;
	step_tell(box, "adopt", NULL);
	return box_share(box);
}
