#include "service/core/template_catalog.h"

#include <ctype.h>
#include <sodium/randombytes.h>
#include <stdio.h>

#include "sandbox/exec/result.h"
#include "service/core/disk_usage.h"
#include "service/core/engine.h"
#include "service/core/network_policy.h"
#include "service/core/warm_pool.h"
#include "service/fleet/template_store.h"
#include "service/tenants/database.h"
#include "service/tenants/master_key.h"

#define NAME_MAX_LEN 128
#define BUILDS_PER_TENANT 10000
#define FAILED_BUILD_LIFE_MS (24 * 3600 * 1000LL)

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

static int check_word(const char *word, const char *what, struct err *e)
{
	bool is_valid = *word && strlen(word) <= NAME_MAX_LEN;

	for (const char *at = word; *at; at++)
		is_valid &= isalnum((unsigned char)*at) || strchr("._-", *at);
	if (is_valid)
		return 0;
	return fail_as(e, ERR_INVALID,
		       "'%.200s' cannot be a %s; use up to %d letters, digits and ._-", word, what,
		       NAME_MAX_LEN);
}

int tag_check(const char *tag, struct err *e)
{
	return check_word(tag, "tag", e);
}

int reference_parse(struct reference *reference, const char *text, struct err *e)
{
	const char *slash = strchr(text, '/');

	reference->tag = xstrdup(slash ? slash + 1 : text);
	reference->name = strsep(&reference->tag, ":");
	return check_word(reference->name, "template's name", e) ?:
		       reference->tag				 ? tag_check(reference->tag, e) :
								   0;
}

json_t *catalog_find_template(const char *tenant, const char *name, struct err *e)
{
	json_auto_t *row =
		db_row(e, "SELECT * FROM templates WHERE tenant = ?1 AND (id = ?2 OR name = ?2)",
		       "ss", tenant, name);

	if (row && !json_object_size(row))
		(void)fail_as(e, ERR_NOT_FOUND, "template '%.200s' was not found", name);
	return json_object_size(row) ? json_incref(row) : NULL;
}

json_t *catalog_find_build(json_t *template, const char *tag, struct err *e)
{
	json_auto_t *row =
		db_row(e,
		       "SELECT * FROM builds WHERE template = ?1 AND status = 'ready' AND id IN "
		       "(?2, (SELECT build FROM tags WHERE template = ?1 AND tag = ?2))",
		       "ss", text_at(template, "id"), tag ?: DEFAULT_TAG);

	if (row && !json_object_size(row))
		(void)fail_as(e, ERR_NOT_FOUND,
			      "the tag '%s' of template '%s' was not found; build it",
			      tag ?: DEFAULT_TAG,
			      text_or_null_at(template, "name") ?: text_at(template, "id"));
	return json_object_size(row) ? json_incref(row) : NULL;
}

int catalog_find(struct source *source, const char *tenant, const char *text, struct err *e)
{
	scoped_reference reference = { 0 };
	json_auto_t *template = reference_parse(&reference, text, e) < 0 ?
					NULL :
					catalog_find_template(tenant, reference.name, e);
	json_auto_t *build = template ? catalog_find_build(template, reference.tag, e) : NULL;

	if (!build && !err_is_server_fault(e) && pools_have_template(text)) {
		source->id = xstrdup(text);
		source->name = xstrdup(text);
		return 0;
	}
	if (!build)
		return -1;
	source->id = xstrdup(text_at(template, "id"));
	source->name = json_object_get(template, "name") ? xstrdup(text_at(template, "name")) :
							   NULL;
	source->env = master_key_decrypt(text_at(build, "sealed"), text_at(build, "id"), e);
	if (!source->env ||
	    (settings.node ? shelf_open_build : sandbox_open)(&source->snapshot,
							      text_at(build, "snapshot"), e) == 0)
		return source->env ? 0 : -1;
	return e->errnum == ENOENT ?
		       fail_as(e, ERR_NOT_FOUND,
			       "template '%s' was not found in the store; build it again", text) :
		       -1;
}

int catalog_clone(const struct source *source, const char *tenant, struct vm_size asked,
		  struct unassigned *unassigned, struct err *e)
{
	const struct record *snapshot = &source->snapshot.record;

	if (snapshot->dir < 0)
		return pools_take(unassigned, source->id, tenant, asked, e);
	if (pools_check_size(asked, snapshot->size, e) < 0 ||
	    pools_make_room(&unassigned->reservation, tenant, snapshot->size, e) < 0)
		return -1;
	return engine_fork(&unassigned->sandbox, snapshot, &unassigned->has_booted, e);
}

static void make_uuid(char id[BUILD_ID_SIZE])
{
	uint16_t w[8];

	randombytes_buf(w, sizeof(w));
	(void)snprintf(id, BUILD_ID_SIZE, "%04x%04x-%04x-4%03x-a%03x-%04x%04x%04x", w[0], w[1],
		       w[2], w[3] >> 4, w[4] >> 4, w[5], w[6], w[7]);
}

/* Two nodes that make a template of one name at once make the same one. */
static void make_template_id(char id[ID_SIZE], const char *tenant, const char *name)
{
	scoped_heap char *both = xasprintf("%s/%s", tenant, name ?: "");
	char token[TOKEN_SIZE];

	random_id(id);
	if (settings.node && name)
		memcpy(id, master_key_token(token, "template-id", both), ID_SIZE - 1);
}

static json_t *add_build(const char *tenant, const char *name, const char *of_sandbox,
			 json_t *metadata, const char *id, struct err *e)
{
	json_auto_t *held =
		db_row(e,
		       "SELECT count(*) AS builds FROM builds JOIN templates ON template = "
		       "templates.id WHERE tenant = ?",
		       "s", tenant);
	json_auto_t *template = held && name ? catalog_find_template(tenant, name, e) : NULL;
	char new_id[ID_SIZE];

	if (!held || (number_at(held, "builds") >= BUILDS_PER_TENANT &&
		      fail_as(e, ERR_OVER_QUOTA, "there are %d builds and snapshots; delete some",
			      BUILDS_PER_TENANT)))
		return NULL;
	make_template_id(new_id, tenant, name);
	if (!template && db_exec(e, "INSERT INTO templates VALUES (?, ?, ?, ?)", "sssI", new_id,
				 tenant, name, now_ms()) > 0)
		template = catalog_find_template(tenant, new_id, e);
	if (!template ||
	    db_exec(e, "INSERT INTO builds VALUES (?, ?, 'waiting', NULL, ?, ?, ?, NULL)", "sssIj",
		    id, text_at(template, "id"), of_sandbox, now_ms(), metadata) < 0)
		return NULL;
	return json_incref(template);
}

json_t *catalog_begin_build(const char *tenant, const char *name, const char *of_sandbox,
			    json_t *metadata, char id[BUILD_ID_SIZE], struct err *e)
{
	make_uuid(id);

	json_auto_t *template = db_begin(e) < 0 ?
					NULL :
					add_build(tenant, name, of_sandbox, metadata, id, e);
	return db_end(template ? 0 : -1, e) < 0 ? NULL : json_incref(template);
}

static int fail_deleted(struct err *e)
{
	return fail_as(e, ERR_NOT_FOUND, "the template was deleted meanwhile");
}

int catalog_check_build(const char *id, struct err *e)
{
	json_auto_t *row = db_row(e,
				  "SELECT 1 FROM builds JOIN templates ON template = templates.id "
				  "WHERE builds.id = ?",
				  "s", id);

	return !row ? -1 : json_object_size(row) ? 0 : fail_deleted(e);
}

static int publish(const char *id, struct err *e)
{
	const int changed =
		db_exec(e,
			"UPDATE builds SET status = 'ready' WHERE id = ? AND template IN "
			"(SELECT id FROM templates)",
			"s", id);

	if (changed <= 0)
		return changed ?: fail_deleted(e);
	return db_exec(e,
		       "REPLACE INTO tags SELECT template, value, builds.id, ?2 FROM builds, "
		       "json_each(facts, '$.tags') WHERE builds.id = ?1",
		       "sI", id, now_ms());
}

/* A node that cannot load a snapshot's memory must refuse it. A template may boot there. */
static int share_with_fleet(const char *id, struct record *snapshot, struct err *e)
{
	json_auto_t *row =
		db_row(e,
		       "UPDATE builds SET facts = json_set(facts, '$.bytes', ?) WHERE id = ? "
		       "RETURNING of_sandbox, (SELECT tenant FROM templates WHERE "
		       "templates.id = template) AS tenant",
		       "Is", (json_int_t)disk_usage_of_sandbox(snapshot->id), id);

	if (!row || (json_object_get(row, "of_sandbox") && record_require_memory(snapshot, e) < 0))
		return -1;
	return shelf_push_build(snapshot, text_at(row, "tenant"), e);
}

int catalog_end_build(const char *id, struct sandbox *snapshot, json_t *env, struct err *e)
{
	scoped_heap char *encrypted = master_key_encrypt(env, id);
	const int changed =
		db_exec(e,
			"UPDATE builds SET status = 'building', snapshot = ?, sealed = ? "
			"WHERE id = ? AND status IN ('waiting', 'building')",
			"sss", snapshot->record.id, encrypted, id);

	if (changed <= 0)
		return changed ?: fail_deleted(e);
	network_policy_deny_all(&snapshot->record);
	if (record_save(&snapshot->record, IN_CACHE, e) < 0 || sandbox_keep(snapshot, e) < 0 ||
	    (settings.node && share_with_fleet(id, &snapshot->record, e) < 0) ||
	    db_end(db_begin(e) ?: publish(id, e), e) < 0)
		return -1;
	catalog_collect();
	return 0;
}

void catalog_fail_build(const char *id, const char *step, const struct err *why)
{
	json_auto_t *reason = json_pack("{so ss*}", "message", json_printable(why->text), "step",
					step);
	struct err e;

	if (db_exec(&e,
		    "UPDATE builds SET status = 'error', facts = json_set(facts, '$.reason', "
		    "json(?)) "
		    "WHERE id = ?",
		    "js", reason, id) < 0)
		log_failure("build", NULL, &e);
	catalog_collect();
}

json_t *catalog_describe_snapshot(json_t *row)
{
	const char *name = text_or_null_at(row, "name");
	json_t *full = json_sprintf("%s:%s", name ?: text_at(row, "template"), text_at(row, "tag"));

	return json_pack("{so so}", "snapshotID", full, "names",
			 name ? json_pack("[O]", full) : json_array());
}

json_t *catalog_add_snapshot(struct instance *inst, const char *name, bool keeps_memory,
			     struct err *e)
{
	scoped_reference reference = { 0 };
	scoped_unassigned copy = UNASSIGNED_INIT;
	scoped_instance_state view = instance_state(inst);
	char id[BUILD_ID_SIZE];

	if ((name && reference_parse(&reference, name, e) < 0) ||
	    lifecycle_copy(inst, &copy, true, e) < 0 ||
	    (!keeps_memory && sandbox_drop_memory(&copy.sandbox, (struct vm_size){ 0 }, e) < 0))
		return NULL;

	const char *tag = reference.tag ?: DEFAULT_TAG;
	json_auto_t *metadata = json_pack("{s[s]}", "tags", tag);
	json_auto_t *row = catalog_begin_build(inst->tenant, reference.name, inst->id, metadata, id,
					       e);
	if (!row)
		return NULL;
	if (catalog_end_build(id, &copy.sandbox, json_object_get(view.secrets, "env"), e) < 0) {
		catalog_fail_build(id, NULL, e);
		return NULL;
	}
	capacity_measure_storage(inst->tenant);
	json_object_update_new(row, json_pack("{sO ss}", "template", json_object_get(row, "id"),
					      "tag", tag));
	return catalog_describe_snapshot(row);
}

int catalog_delete(json_t *template, struct err *e)
{
	const char *id = text_at(template, "id");
	const bool has_failed = db_begin(e) < 0 ||
				db_exec(e, "DELETE FROM tags WHERE template = ?", "s", id) < 0 ||
				db_exec(e, "DELETE FROM templates WHERE id = ?", "s", id) < 0;

	if (db_end(has_failed ? -1 : 0, e) < 0)
		return -1;
	catalog_collect();
	capacity_measure_storage(text_at(template, "tenant"));
	return 0;
}

/* A failed build stays for a while, without its snapshot, so that its client can read why. */
static int collect(struct err *e)
{
	json_auto_t *rows =
		db_exec(e,
			"UPDATE builds SET status = 'unused' WHERE CASE status "
			"WHEN 'ready' THEN id NOT IN (SELECT build FROM tags) "
			"WHEN 'building' THEN 0 "
			"ELSE created < ? OR template NOT IN (SELECT id FROM templates) END",
			"I", now_ms() - FAILED_BUILD_LIFE_MS) < 0 ?
			NULL :
			db_rows(e,
				"SELECT id, snapshot FROM builds WHERE snapshot IS NOT NULL AND "
				"status IN ('unused', 'error')",
				"");

	for (size_t i = 0; i < json_array_size(rows); i++) {
		json_t *row = json_array_get(rows, i);

		if ((sandbox_remove_by_id(text_at(row, "snapshot"), e) < 0 &&
		     e->errnum != ENOENT) ||
		    db_exec(e, "UPDATE builds SET snapshot = NULL WHERE id = ?", "s",
			    text_at(row, "id")) < 0)
			return -1;
	}
	store_collect_garbage();
	if (!rows ||
	    db_exec(e, "DELETE FROM builds WHERE status = 'unused' AND snapshot IS NULL", "") < 0)
		return -1;
	return db_exec(e, "DELETE FROM templates WHERE id NOT IN (SELECT template FROM builds)",
		       "");
}

void catalog_collect(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct err e;

	scoped_lock(&lock);
	if (collect(&e) < 0)
		log_failure("collect", NULL, &e);
}

int catalog_recover(struct err *e)
{
	if (db_exec(e,
		    "UPDATE builds SET status = 'error', facts = json_set(facts, '$.reason', "
		    "json_object('message', 'the service was restarted; build again')) "
		    "WHERE status = 'building'",
		    "") < 0)
		return -1;
	catalog_collect();
	return 0;
}
