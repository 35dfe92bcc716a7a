#include "service/fleet/ownership.h"

#include <fcntl.h>
#include <xxhash.h>

#include "sandbox/store/store.h"
#include "service/fleet/bucket/bundle.h"
#include "service/tenants/database.h"

#define DEED_FILE_VERSION 1
#define HELD "held/" /* then TAG/ID: a mark, which is an empty object */

/* Our side of an ownership record. It says "offered" before the bucket does, and after. */
struct title {
	const char *id;
	char term[ID_SIZE];
	bool is_offered;
	json_t *changes; /* for the ownership record */
};

json_t *ownership_read(const char *id, struct err *e)
{
	scoped_document deed = document_at(OWNERSHIP_RECORDS "%s", id);

	return document_read(&deed, e) < 0 ? NULL : json_incref(deed.json);
}

bool deed_may_exist(const struct instance *inst)
{
	return settings.node && faccessat(inst->sandbox.record.dir, OWNERSHIP_FILE, F_OK, 0) == 0;
}

static int load_title(struct title *title, const struct instance *inst, struct err *e)
{
	json_auto_t *json = store_read_description(inst->sandbox.record.dir, OWNERSHIP_FILE,
						   DEED_FILE_VERSION, "wick rm", e);

	*title = (struct title){ .id = inst->id, .is_offered = flag_at(json, "is_offered", true) };
	*stpncpy(title->term, text_at(json, "term"), ID_SIZE - 1) = '\0';
	return json ? 0 : wrap(e, "open sandbox '%s'", inst->id);
}

static int save_title(struct title *title, bool is_offered, int dir, struct err *e)
{
	json_auto_t *json = json_pack("{si ss sb}", "version", DEED_FILE_VERSION, "term",
				      title->term, "is_offered", is_offered);
	scoped_heap char *text = json_dumps(json, JSON_COMPACT);

	title->is_offered = is_offered;
	if (file_replace(dir, OWNERSHIP_FILE, text, strlen(text), ON_DISK) < 0)
		return fail_errno(e, "write a deed to the store");
	return 0;
}

bool deed_may_be_offered(const struct instance *inst)
{
	struct title title;
	struct err ignored;

	return deed_may_exist(inst) && (load_title(&title, inst, &ignored) < 0 || title.is_offered);
}

/* An ownership record is made before it is offered. So if an offered one is missing, its taker has
 * killed it. */
static int amend(json_t *deed, void *context, struct err *e)
{
	const struct title *title = context;

	if (!json_object_size(deed) && !title->is_offered)
		json_object_update_new(deed, json_pack("{ss ss}", "node", settings.tag, "term",
						       title->term));
	if (strcmp(text_at(deed, "term"), title->term) != 0)
		return fail_as(e, ERR_MOVED, "another node has taken sandbox %s", title->id);
	json_object_update(deed, title->changes);
	return 0;
}

static int mark(const char *id, struct err *e)
{
	scoped_heap char *key = xasprintf(HELD "%s/%s", settings.tag, id);

	return bucket_put(key, "", 0, e);
}

json_t *deed_list_marks(const char *tag, struct err *e)
{
	scoped_heap char *prefix = xasprintf(HELD "%s/", tag);

	return bucket_list(prefix, e);
}

int deed_unmark(const char *tag, const char *id, struct err *e)
{
	scoped_heap char *key = xasprintf(HELD "%s/%s", tag, id);

	return bucket_delete(key, e);
}

/* Any save or write changes it. */
static json_t *stamp(const struct record *record)
{
	json_auto_t *json = record_print(record);
	scoped_heap char *text = json_dumps(json, JSON_SORT_KEYS);

	return json_sprintf("%016jx",
			    (uintmax_t)XXH64(text, strlen(text), record_checksum(record)));
}

/* What the ownership record is to say of the sandbox as it lies in the store. */
static json_t *describe(struct instance *inst, json_t *deed, struct err *e)
{
	struct record *record = &inst->sandbox.record;
	json_auto_t *row = db_row(e, "SELECT * FROM sandboxes WHERE id = ?", "s", inst->id);

	if (!row || record_require_memory(record, e) < 0)
		return NULL;
	if (record->state == RECORD_RUNNING)
		record_await_last_write(record);

	json_auto_t *now = stamp(record);
	json_t *bundle = json_equal(now, json_object_get(deed, "stamp")) ?
				 json_incref(json_object_get(deed, "bundle")) :
				 bundle_upload(record->dir, inst->tenant, false, e);
	return bundle ? json_pack("{sb sO sO so}", "is_offered", true, "row", row, "stamp", now,
				  "bundle", bundle) :
			NULL;
}

static int open_title(struct title *title, const struct instance *inst, struct err *e)
{
	if (deed_may_exist(inst))
		return load_title(title, inst, e);
	*title = (struct title){ .id = inst->id };
	random_id(title->term);
	return save_title(title, false, inst->sandbox.record.dir, e);
}

int deed_offer(struct instance *inst, struct err *e)
{
	scoped_document deed = document_at(OWNERSHIP_RECORDS "%s", inst->id);
	struct title title;

	if (open_title(&title, inst, e) < 0 || (!title.is_offered && mark(inst->id, e) < 0) ||
	    document_change(&deed, amend, &title, e) < 0)
		return -1;

	json_auto_t *changes = title.changes = describe(inst, deed.json, e);
	if (!changes ||
	    (!title.is_offered && save_title(&title, true, inst->sandbox.record.dir, e) < 0))
		return -1;
	return document_change(&deed, amend, &title, e);
}

/*
 * It always writes, so that an offer which is still on its way can no longer land. The bundle stays
 * in the ownership record, so that no sweep comes between this and the same offer again.
 */
int deed_withdraw(struct instance *inst, struct err *e)
{
	if (!deed_may_be_offered(inst))
		return 0;

	scoped_document deed = document_at(OWNERSHIP_RECORDS "%s", inst->id);
	json_auto_t *changes = json_pack("{sb sI}", "is_offered", false, "nonce",
					 (json_int_t)store_random());
	struct title title;
	if (load_title(&title, inst, e) < 0)
		return -1;
	title.changes = changes;
	if (document_change(&deed, amend, &title, e) < 0)
		return -1;
	return save_title(&title, false, inst->sandbox.record.dir, e);
}

static int check_offer(json_t *deed, const char *id, struct err *e)
{
	if (flag_at(deed, "is_offered", false))
		return 0;
	return fail_as(e, ERR_CONFLICT, "sandbox %s has been woken or killed meanwhile; try again",
		       id);
}

/* The title's changes are the ownership record as it was fetched. */
static int seize(json_t *deed, void *context, struct err *e)
{
	const struct title *title = context;

	if (check_offer(deed, title->id, e) < 0)
		return -1;
	if (strcmp(text_at(deed, "term"), title->term) == 0)
		return 0;
	if (!json_equal(deed, title->changes))
		return fail_as(e, ERR_CONFLICT, "sandbox %s has changed meanwhile; try again",
			       title->id);
	return json_object_update_new(deed, json_pack("{ss ss}", "node", settings.tag, "term",
						      title->term));
}

json_t *deed_take(const char *id, int dir, struct err *e)
{
	scoped_document deed = document_at(OWNERSHIP_RECORDS "%s", id);
	json_auto_t *before = document_read(&deed, e) < 0 ? NULL : json_incref(deed.json);
	struct title title = { .id = id, .changes = before };
	struct err ignored; /* a mark too many is cleared when it is found */

	random_id(title.term);
	if (!before || check_offer(before, id, e) < 0 ||
	    bundle_fetch(json_object_get(before, "bundle"), dir, e) < 0 ||
	    save_title(&title, true, dir, e) < 0 || mark(id, e) < 0 ||
	    document_change(&deed, seize, &title, e) < 0)
		return NULL;
	if (strcmp(text_at(before, "node"), settings.tag) != 0)
		(void)!deed_unmark(text_at(before, "node"), id, &ignored);
	return json_incref(json_object_get(before, "row"));
}

struct killing {
	const char *id, *tenant;
	char term[ID_SIZE];
};

/* No node has the new term, so none can wake the sandbox or take it. */
static int cancel(json_t *deed, void *context, struct err *e)
{
	const struct killing *killing = context;

	if (strcmp(text_at(deed, "term"), killing->term) == 0)
		return 0;
	if (!flag_at(deed, "is_offered", false) ||
	    strcmp(text_at(json_object_get(deed, "row"), "tenant"), killing->tenant) != 0)
		return fail_as(e, ERR_NOT_FOUND, "sandbox %s was not found; it may have timed out",
			       killing->id);
	return json_object_update_new(deed, json_pack("{ss sb}", "term", killing->term,
						      "is_offered", false));
}

int deed_kill_offered(const char *id, const char *tenant, struct err *e)
{
	if (!id_is_valid(id))
		return fail_as(e, ERR_INVALID, "the sandbox's id is invalid");

	scoped_document deed = document_at(OWNERSHIP_RECORDS "%s", id);
	struct killing killing = { .id = id, .tenant = tenant };
	random_id(killing.term);
	if (document_change(&deed, cancel, &killing, e) < 0)
		return -1;

	/* It has ended. Its node or a sweep removes whatever is left now. */
	if (bucket_delete(deed.key, e) < 0 || deed_unmark(text_at(deed.json, "node"), id, e) < 0)
		log_failure("kill", id, e);
	return 0;
}

int deed_destroy(const char *id, struct err *e)
{
	scoped_heap char *key = xasprintf(OWNERSHIP_RECORDS "%s", id);

	return bucket_delete(key, e) ?: deed_unmark(settings.tag, id, e);
}
