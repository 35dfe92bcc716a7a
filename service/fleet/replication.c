#include "service/fleet/replication.h"

#include "service/core/template_catalog.h"

/* A row's "key" is what two nodes must not both add. The other statements are given the row. */
static const struct table {
	const char *name, *select, *put, *remove;
} tables[] = {
	{ "keys", "SELECT hash AS key, * FROM keys WHERE tenant = ?",
	  "REPLACE INTO keys VALUES (?1->>'hash', ?1->>'id', ?1->>'tenant', ?1->>'created', "
	  "?1->>'revoked')",
	  "DELETE FROM keys WHERE hash = ?->>'hash'" },
	{ "quotas", "SELECT tenant AS key, * FROM quotas WHERE tenant = ?",
	  "REPLACE INTO quotas VALUES (?1->>'tenant', ?1->>'sandboxes', ?1->>'memory_mib', "
	  "?1->>'storage_mib', ?1->>'run_s')",
	  "DELETE FROM quotas WHERE tenant = ?->>'tenant'" },
	{ "secrets", "SELECT name AS key, * FROM secrets WHERE tenant = ?",
	  "REPLACE INTO secrets VALUES (?1->>'id', ?1->>'tenant', ?1->>'name', ?1->>'version', "
	  "?1->>'created', ?1->>'updated', ?1->>'metadata', ?1->>'sealed')",
	  "DELETE FROM secrets WHERE id = ?->>'id'" },
	{ "templates",
	  "SELECT id AS key, * FROM templates t WHERE tenant = ? AND EXISTS "
	  "(SELECT 1 FROM builds WHERE template = t.id AND status = 'ready')",
	  "REPLACE INTO templates VALUES (?1->>'id', ?1->>'tenant', ?1->>'name', ?1->>'created')",
	  "DELETE FROM templates WHERE id = ?->>'id' AND NOT EXISTS (SELECT 1 FROM builds "
	  "WHERE template = templates.id AND status NOT IN ('unused', 'error'))" },
	{ "builds",
	  "SELECT b.id AS key, b.* FROM builds b JOIN templates t ON template = t.id "
	  "WHERE tenant = ? AND status = 'ready'",
	  "REPLACE INTO builds VALUES (?1->>'id', ?1->>'template', 'ready', ?1->>'snapshot', "
	  "?1->>'of_sandbox', ?1->>'created', ?1->>'facts', ?1->>'sealed')",
	  "UPDATE builds SET status = 'unused' WHERE id = ?->>'id'" },
	{ "tags",
	  "SELECT template || ':' || tag AS key, tags.* FROM tags JOIN templates t "
	  "ON template = t.id WHERE tenant = ?",
	  "REPLACE INTO tags VALUES (?1->>'template', ?1->>'tag', ?1->>'build', ?1->>'created')",
	  "DELETE FROM tags WHERE template = ?1->>'template' AND tag = ?1->>'tag'" },
};

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
#define for_each_table(table) \
	for (const struct table *table = tables; table < tables + ARRAY_SIZE(tables); table++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct replica {
	struct replica *next;
	struct database *db;
	char *tenant;

	pthread_mutex_t lock;
	struct document document;
	_Atomic uint64_t exchanges; /* that have begun */
	struct err failure;	    /* of the last exchange; or an empty text */
	json_t *base;		    /* our rows when they last agreed with the document */
	json_t *ours;		    /* our rows now */
	uint64_t generation;	    /* of the database, when those were read */
};

static struct replica *find_replica(struct replicas *replicas, const char *tenant)
{
	scoped_lock(&replicas->lock);
	for (struct replica *replica = replicas->first; replica; replica = replica->next) {
		if (strcmp(replica->tenant, tenant) == 0)
			return replica;
	}

	struct replica *replica = xzalloc(sizeof(*replica));
	*replica = (struct replica){ .next = replicas->first,
				     .db = replicas->db,
				     .tenant = xstrdup(tenant),
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .document = document_at(TENANTS, tenant) };
	replicas->first = replica;
	return replica;
}

/* Adds an object to @to for each table that has rows. */
static int export_rows(struct database *db, const char *tenant, json_t *to, struct err *e)
{
	for_each_table(table) {
		json_auto_t *rows = db_rows(db, e, table->select, "s", tenant),
			    *keyed = json_object();
		json_t *row;
		size_t i;

		if (!rows)
			return -1;
		json_array_foreach(rows, i, row)
			json_object_set(keyed, text_at(row, "key"), row);
		if (json_object_size(keyed))
			json_object_set(to, table->name, keyed);
	}
	return 0;
}

static int read_local_rows(struct replica *replica, struct err *e)
{
	const uint64_t generation = db_generation(replica->db);
	json_auto_t *rows = json_object();

	if (replica->ours && replica->generation == generation)
		return 0;
	if (db_begin(replica->db, e) < 0 ||
	    db_end(replica->db, export_rows(replica->db, replica->tenant, rows, e), e) < 0)
		return -1;
	json_decref(replica->ours);
	replica->base = replica->base ?: json_incref(rows);
	replica->ours = json_incref(json_equal(rows, replica->base) ? replica->base : rows);
	replica->generation = generation;
	return 0;
}

/* Returns the rows of @after that are new or changed; with @only_new, just the former. */
static json_t *differences(json_t *before, json_t *after, const char *table, bool only_new)
{
	json_t *found = json_object(), *row;
	const char *key;

	json_object_foreach(json_object_get(after, table), key, row) {
		json_t *old = json_object_get(json_object_get(before, table), key);

		if (only_new ? !old : !json_equal(old, row))
			json_object_set(found, key, row);
	}
	return found;
}

static json_t *row_of(json_t *rows, const char *table, const char *key)
{
	return json_object_get(json_object_get(rows, table), key);
}

/* A change whose push has failed was never acknowledged, and gives way to any that was. */
static bool is_overridden(const struct replica *replica, const char *table, const char *key)
{
	json_t *theirs = row_of(replica->document.json, table, key),
	       *base = row_of(replica->base, table, key);

	return replica->failure.text[0] && theirs != base && !json_equal(theirs, base);
}

static json_t *merge_table(const struct replica *replica, json_t *theirs, const char *table)
{
	json_t *rows = json_copy(json_object_get(theirs, table)) ?: json_object(), *row;
	json_auto_t *removed = differences(replica->ours, replica->base, table, true);
	json_auto_t *changed = differences(replica->base, replica->ours, table, false);
	const char *key;

	json_object_foreach(removed, key, row) {
		if (!is_overridden(replica, table, key))
			json_object_del(rows, key);
	}
	json_object_foreach(changed, key, row) {
		if (!is_overridden(replica, table, key))
			json_object_set(rows, key, row);
	}
	return rows;
}

/* One node may remove a template with its last build, while another adds the next. */
static void keep_templates(const struct replica *replica, json_t *merged)
{
	json_t *templates = json_object_get(merged, "templates"), *build;
	const char *id;

	json_object_foreach(json_object_get(merged, "builds"), id, build) {
		const char *template = text_at(build, "template");

		if (!json_object_get(templates, template))
			json_object_set(templates, template,
					row_of(replica->ours, "templates", template) ?:
						row_of(replica->base, "templates", template));
	}
}

static int merge(json_t *theirs, void *context, struct err *e)
{
	const struct replica *replica = context;

	if (replica->ours == replica->base)
		return 0;
	for_each_table(table)
		json_object_set_new(theirs, table->name, merge_table(replica, theirs, table->name));
	keep_templates(replica, theirs);
	for_each_table(table) {
		if (!json_object_size(json_object_get(theirs, table->name)))
			json_object_del(theirs, table->name);
	}
	return 0;
}

static int run_for_each(struct database *db, const char *sql, json_t *rows, struct err *e)
{
	const char *key;
	json_t *row;

	json_object_foreach(rows, key, row) {
		if (db_exec(db, e, sql, "j", row) < 0)
			return -1;
	}
	return 0;
}

/* Begins with the last table, so that a template's builds are gone before its own removal. */
static int import_rows(struct database *db, json_t *ours, json_t *merged, struct err *e)
{
	for (size_t i = ARRAY_SIZE(tables); i--;) {
		json_auto_t *removed = differences(merged, ours, tables[i].name, true);
		json_auto_t *changed = differences(ours, merged, tables[i].name, false);

		if (run_for_each(db, tables[i].remove, removed, e) < 0 ||
		    run_for_each(db, tables[i].put, changed, e) < 0)
			return -1;
	}
	return 0;
}

static int exchange(struct replica *replica, json_t *changed, struct err *e)
{
	if (document_change(&replica->document, merge, replica, e) < 0)
		return -1;

	json_t *merged = replica->document.json, *ours = replica->ours;
	if (!json_equal(ours, merged) &&
	    (db_begin(replica->db, e) < 0 ||
	     db_end(replica->db, import_rows(replica->db, ours, merged, e), e) < 0))
		return -1;
	for (const char *const *table = NAMES("secrets", "builds", "tags"); *table; table++) {
		json_t *old = json_object_get(ours, *table), *new = json_object_get(merged, *table);

		json_object_set(changed, *table, json_boolean(old != new && !json_equal(old, new)));
	}
	json_incref(json_incref(merged));
	json_decref(replica->base);
	json_decref(replica->ours);
	replica->base = replica->ours = merged;
	return 0;
}

/* An exchange that began after this call serves it too, so a burst of calls makes only two. */
static int sync_once(struct replica *replica, bool pulls, json_t *changed, struct err *e)
{
	const uint64_t before = replica->exchanges;

	scoped_lock(&replica->lock);
	if (replica->exchanges != before && replica->failure.text[0]) {
		*e = replica->failure;
		return -1;
	}
	if (read_local_rows(replica, e) < 0)
		return -1;
	if (replica->ours == replica->base && (!pulls || replica->exchanges != before))
		return 0;
	replica->exchanges++;

	const int result = exchange(replica, changed, e);
	replica->failure = result < 0 ? *e : (struct err){ 0 };
	return result;
}

int replica_sync(struct replicas *replicas, const char *tenant, bool pulls, struct err *e)
{
	json_auto_t *changed = json_object(); /* by table */

	if (tenant_check_name(tenant, e) < 0 ||
	    sync_once(find_replica(replicas, tenant), pulls, changed, e) < 0)
		return -1;
	if (flag_at(changed, "secrets", false) && replicas->service)
		lifecycle_renew_secrets(replicas->service, tenant);
	if ((flag_at(changed, "builds", false) || flag_at(changed, "tags", false)) &&
	    replicas->service)
		catalog_collect(replicas->service);
	return 0;
}

int replica_pull_known(struct replicas *replicas, struct err *e)
{
	json_auto_t *rows = db_rows(replicas->db, e, "SELECT DISTINCT tenant FROM templates", "");

	for (size_t i = 0; i < json_array_size(rows); i++) {
		if (replica_sync(replicas, text_at(json_array_get(rows, i), "tenant"), true, e) < 0)
			return -1;
	}
	return rows ? 0 : -1;
}
