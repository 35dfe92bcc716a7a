#include "service/core/template_catalog.h"

#include <sodium/randombytes.h>
#include <stdio.h>

#include "service/core/warm_pool.h"

#define NAME_MAX_LEN 128
#define BUILDS_PER_TENANT 10000
#define FAILED_BUILD_TTL_MS DAY_MS

void source_free(struct source *source)
{
	free(source->id);
	free(source->name);
	sandbox_close(&source->snapshot);
	json_decref(source->env);
}

void reference_free(struct reference *reference)
{
	free(reference->name);
}

int catalog_check_name(const char *name, const char *what, struct err *e)
{
	if (*name && strlen(name) <= NAME_MAX_LEN && is_alnum_or(name, "._-"))
		return 0;
	return fail_as(e, ERR_INVALID,
		       "'%.200s' cannot be a %s; use up to %d letters, digits and ._-", name, what,
		       NAME_MAX_LEN);
}

int reference_parse(struct reference *reference, const char *text, struct err *e)
{
	const char *slash = strchr(text, '/');

	reference->tag = xstrdup(slash ? slash + 1 : text);
	reference->name = strsep(&reference->tag, ":");
	if (catalog_check_name(reference->name, "template's name", e) < 0)
		return -1;
	return reference->tag ? catalog_check_name(reference->tag, "tag", e) : 0;
}

json_t *catalog_find_template(struct service *service, const char *tenant, const char *name,
			      struct err *e)
{
	json_t *row = db_row(service->db, e,
			     "SELECT * FROM templates WHERE tenant = ?1 AND (id = ?2 OR name = ?2)",
			     "ss", tenant, name);

	if (json_is_null(row))
		return fail_null(e, ERR_NOT_FOUND, "template '%.200s' was not found", name);
	return row;
}

json_t *catalog_find_build(struct database *db, json_t *template, const char *tag, struct err *e)
{
	const char *id = text_at(template, "id");
	json_t *row =
		db_row(db, e,
		       "SELECT * FROM builds WHERE template = ?1 AND status = 'ready' AND id IN "
		       "(?2, (SELECT build FROM tags WHERE template = ?1 AND tag = ?2))",
		       "ss", id, tag ?: DEFAULT_TAG);

	if (json_is_null(row))
		return fail_null(e, ERR_NOT_FOUND,
				 "the tag '%s' of template '%s' was not found; build it",
				 tag ?: DEFAULT_TAG, text_or_null_at(template, "name") ?: id);
	return row;
}

/* Fails with ERR_NOT_FOUND if neither the store nor any fleet has the snapshot. */
static struct sandbox *open_snapshot(struct service *service, const char *id, struct err *e)
{
	struct sandbox *snapshot = sandbox_open(id, e);

	if (snapshot || e->code != ERR_NOT_FOUND || call_hook(service, fetch_build, id, e) < 0)
		return snapshot;
	return sandbox_open(id, e);
}

int catalog_find(struct service *service, struct source *source, const char *tenant,
		 const char *text, struct err *e)
{
	scoped_reference reference = { 0 };
	json_auto_t *template = NULL, *build = NULL;

	if (reference_parse(&reference, text, e) == 0)
		template = catalog_find_template(service, tenant, reference.name, e);
	if (template)
		build = catalog_find_build(service->db, template, reference.tag, e);
	if (!build) {
		source->pool = err_is_server_fault(e) ? NULL : pool_find(service, text);
		source->id = xstrdup(text);
		source->name = xstrdup(text);
		return source->pool ? 0 : -1;
	}
	source->id = xstrdup(text_at(template, "id"));
	if (json_object_get(template, "name"))
		source->name = xstrdup(text_at(template, "name"));
	source->env = master_key_decrypt(text_at(build, "sealed"), text_at(build, "id"), e);
	if (!source->env)
		return -1;
	source->snapshot = open_snapshot(service, text_at(build, "snapshot"), e);
	if (source->snapshot)
		return 0;
	if (e->code != ERR_NOT_FOUND)
		return -1;
	return fail_as(e, ERR_NOT_FOUND, "template '%s' was not found in the store; build it again",
		       text);
}

static void make_uuid(char id[BUILD_ID_SIZE])
{
	uint16_t w[8];

	randombytes_buf(w, sizeof(w));
	(void)snprintf(id, BUILD_ID_SIZE, "%04x%04x-%04x-4%03x-a%03x-%04x%04x%04x", w[0], w[1],
		       w[2], w[3] >> 4, w[4] >> 4, w[5], w[6], w[7]);
}

static json_t *add_template(struct service *service, const char *tenant, const char *name,
			    struct err *e)
{
	scoped_heap char *path = xasprintf("%s/%s", tenant, name ?: "");
	char id[ID_SIZE], token[TOKEN_SIZE];

	random_id(id);
	/* Two nodes that add a template of the same name at once must give it the same id. */
	if (service->fleet.shares_builds && name)
		memcpy(id, master_key_token(token, "template-id", path), ID_SIZE - 1);
	return db_row(service->db, e, "INSERT INTO templates VALUES (?, ?, ?, ?) RETURNING *",
		      "sssI", id, tenant, name, now_ms());
}

static json_t *add_build(struct service *service, const struct new_build *build, struct err *e)
{
	json_auto_t *template = NULL,
		    *held = db_row(
			    service->db, e,
			    "SELECT count(*) AS builds FROM builds JOIN templates ON template = "
			    "templates.id WHERE tenant = ?",
			    "s", build->tenant);

	if (!held)
		return NULL;
	if (number_at(held, "builds") >= BUILDS_PER_TENANT)
		return fail_null(e, ERR_OVER_QUOTA,
				 "there are %d builds and snapshots; delete some",
				 BUILDS_PER_TENANT);
	if (build->name)
		template = catalog_find_template(service, build->tenant, build->name, e);
	if (!template)
		template = add_template(service, build->tenant, build->name, e);
	if (!template || db_exec(service->db, e,
				 "INSERT INTO builds VALUES (?, ?, 'waiting', NULL, ?, ?, ?, NULL)",
				 "sssIj", build->id, text_at(template, "id"), build->of_sandbox,
				 now_ms(), build->metadata) < 0)
		return NULL;
	return json_incref(template);
}

json_t *catalog_begin_build(struct service *service, struct new_build *build, struct err *e)
{
	make_uuid(build->id);
	if (db_begin(service->db, e) < 0)
		return NULL;

	json_auto_t *template = add_build(service, build, e);
	return db_end(service->db, template ? 0 : -1, e) < 0 ? NULL : json_incref(template);
}

/* Takes the number of rows that a statement about a build has found. */
static int check_not_deleted(int row_count, struct err *e)
{
	return row_count ?: fail_as(e, ERR_NOT_FOUND, "the template was deleted meanwhile");
}

int catalog_check_build(struct database *db, const char *id, struct err *e)
{
	json_auto_t *rows =
		db_rows(db, e,
			"SELECT 1 FROM builds JOIN templates ON template = templates.id "
			"WHERE builds.id = ?",
			"s", id);

	return check_not_deleted(rows ? (int)json_array_size(rows) : -1, e);
}

static int publish(struct database *db, const char *id, struct err *e)
{
	const int changed =
		db_exec(db, e,
			"UPDATE builds SET status = 'ready' WHERE id = ? AND template IN "
			"(SELECT id FROM templates)",
			"s", id);

	if (check_not_deleted(changed, e) < 0)
		return -1;
	return db_exec(db, e,
		       "REPLACE INTO tags SELECT template, value, builds.id, ?2 FROM builds, "
		       "json_each(facts, '$.tags') WHERE builds.id = ?1",
		       "sI", id, now_ms());
}

int catalog_end_build(struct service *service, const char *id, struct sandbox *snapshot,
		      json_t *env, struct err *e)
{
	scoped_heap char *encrypted = master_key_encrypt(env, id);
	const int changed =
		db_exec(service->db, e,
			"UPDATE builds SET status = 'building', snapshot = ?, sealed = ? "
			"WHERE id = ? AND status IN ('waiting', 'building')",
			"sss", sandbox_id(snapshot), encrypted, id);

	if (check_not_deleted(changed, e) < 0)
		return -1;
	if (sandbox_withhold_network(snapshot, e) < 0 || sandbox_keep(snapshot, e) < 0)
		return blame_server(e);
	if (call_hook(service, upload_build, id, snapshot, e) < 0 || db_begin(service->db, e) < 0 ||
	    db_end(service->db, publish(service->db, id, e), e) < 0)
		return -1;
	catalog_collect(service);
	return 0;
}

void catalog_fail_build(struct service *service, const char *id, const char *step,
			const struct err *why)
{
	json_auto_t *reason = json_pack("{so ss*}", "message", json_printable(why->text), "step",
					step);
	struct err e;

	if (db_exec(service->db, &e,
		    "UPDATE builds SET status = 'error', facts = json_set(facts, '$.reason', "
		    "json(?)) WHERE id = ?",
		    "js", reason, id) < 0)
		log_failure("build", NULL, &e);
	catalog_collect(service);
}

json_t *catalog_add_snapshot(struct instance *inst, const char *name, bool keeps_memory,
			     struct err *e)
{
	scoped_reference reference = { 0 };
	scoped_unassigned copy = UNASSIGNED_INIT;
	scoped_instance_state state = instance_state(inst);

	if ((name && reference_parse(&reference, name, e) < 0) ||
	    lifecycle_copy(inst, &copy, true, e) < 0)
		return NULL;
	if (!keeps_memory && sandbox_drop_memory(copy.sandbox, (struct vm_size){ 0 }, e) < 0) {
		blame_server(e);
		return NULL;
	}

	const char *tag = reference.tag ?: DEFAULT_TAG;
	json_auto_t *metadata = json_pack("{s[s]}", "tags", tag);
	struct new_build build = { .tenant = inst->tenant,
				   .name = reference.name,
				   .of_sandbox = inst->id,
				   .metadata = metadata };
	json_auto_t *row = catalog_begin_build(inst->service, &build, e);
	if (!row)
		return NULL;
	if (catalog_end_build(inst->service, build.id, copy.sandbox,
			      json_object_get(state.secrets, "env"), e) < 0) {
		catalog_fail_build(inst->service, build.id, NULL, e);
		return NULL;
	}
	capacity_update_storage(inst->service, inst->tenant);
	return json_pack("{ss ss ss*}", "template", text_at(row, "id"), "tag", tag, "name",
			 text_or_null_at(row, "name"));
}

int catalog_delete(struct service *service, json_t *template, struct err *e)
{
	const char *id = text_at(template, "id");

	if (db_begin(service->db, e) < 0)
		return -1;

	int result = db_exec(service->db, e, "DELETE FROM tags WHERE template = ?", "s", id);
	if (result >= 0)
		result = db_exec(service->db, e, "DELETE FROM templates WHERE id = ?", "s", id);
	if (db_end(service->db, result, e) < 0)
		return -1;
	catalog_collect(service);
	capacity_update_storage(service, text_at(template, "tenant"));
	return 0;
}

/* A failed build stays for a while, without its snapshot, so that its client can read why. */
static int collect(struct database *db, struct err *e)
{
	if (db_exec(db, e,
		    "UPDATE builds SET status = 'unused' WHERE CASE status "
		    "WHEN 'ready' THEN id NOT IN (SELECT build FROM tags) "
		    "WHEN 'building' THEN 0 "
		    "ELSE created < ? OR template NOT IN (SELECT id FROM templates) END",
		    "I", now_ms() - FAILED_BUILD_TTL_MS) < 0)
		return -1;

	json_auto_t *rows =
		db_rows(db, e,
			"SELECT id, snapshot FROM builds WHERE snapshot IS NOT NULL AND "
			"status IN ('unused', 'error')",
			"");
	for (size_t i = 0; i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);

		if ((sandbox_remove_by_id(text_at(row, "snapshot"), e) < 0 &&
		     e->code != ERR_NOT_FOUND) ||
		    db_exec(db, e, "UPDATE builds SET snapshot = NULL WHERE id = ?", "s",
			    text_at(row, "id")) < 0)
			return -1;
	}
	store_collect_garbage();
	if (!rows ||
	    db_exec(db, e, "DELETE FROM builds WHERE status = 'unused' AND snapshot IS NULL", "") <
		    0)
		return -1;
	return db_exec(db, e, "DELETE FROM templates WHERE id NOT IN (SELECT template FROM builds)",
		       "");
}

void catalog_collect(struct service *service)
{
	struct err e;

	scoped_lock(&service->collect_lock);
	if (collect(service->db, &e) < 0)
		log_failure("collect", NULL, &e);
	pools_follow_tags(service);
}

int catalog_recover(struct service *service, struct err *e)
{
	if (db_exec(service->db, e,
		    "UPDATE builds SET status = 'error', facts = json_set(facts, '$.reason', "
		    "json_object('message', 'the service was restarted; build again')) "
		    "WHERE status = 'building'",
		    "") < 0)
		return -1;
	catalog_collect(service);
	return 0;
}
