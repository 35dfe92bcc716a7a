#include "service/core/recovery.h"

#include "service/core/transitions.h"

struct instance *recovery_read_row(struct service *service, json_t *row, struct err *e)
{
	const char *id = text_at(row, "id");
	json_auto_t *metadata = json_column(row, "facts");
	json_auto_t *secrets = master_key_decrypt(text_at(row, "sealed"), id, e);

	if (!secrets)
		return NULL;

	struct instance *inst = instance_new(service, id, text_at(row, "tenant"), metadata,
					     secrets);
	inst->state.is_paused = number_at(row, "is_paused");
	inst->state.started_ms = number_at(row, "started");
	inst->state.ends_ms = number_at(row, "ends");
	return inst;
}

int recovery_attach(struct instance *inst, struct err *e)
{
	inst->sandbox = sandbox_open(inst->id, e);
	if (!inst->sandbox && e->code == ERR_NOT_FOUND) {
		transition_forget(inst, "removed");
		return 0;
	}
	/* The keeper may still be doing what the service's last run asked of it. */
	if (!inst->sandbox || sandbox_await_idle(inst->sandbox, e) < 0)
		return blame_server(e);
	inst->size = sandbox_size(inst->sandbox);
	instance_register(inst);
	if (transition_refresh(inst, e) < 0)
		return -1;
	return inst->keeper < 0 ? 0 : transition_apply_rules(inst, e);
}

int recovery_run(struct service *service, struct err *e)
{
	json_auto_t *record = shared_tokens_record();

	/* If this fails, as on a full disk, the shared tokens are refused until the next start. */
	if (db_exec(service->db, e,
		    "UPDATE sandboxes SET facts = json_set(facts, '$." SHARED_TOKENS "', json(?)) "
		    "WHERE facts->'" SHARED_TOKENS "' IS NULL",
		    "j", record) < 0)
		log_failure("recover", NULL, e);

	json_auto_t *rows = db_rows(service->db, e, "SELECT * FROM sandboxes ORDER BY started", "");
	for (size_t i = 0; i < json_array_size(rows); i++) {
		scoped_instance *inst = recovery_read_row(service, json_array_get(rows, i), e);

		if (!inst)
			return -1;
		if (recovery_attach(inst, e) < 0)
			log_failure("recover", inst->id, e);
	}
	return rows ? 0 : -1;
}
