/* The routes for a tenant's secrets. None gives a value back; only network rules use values. */
#include "proto/network_rule.h"
#include "service/e2b/pagination.h"
#include "service/e2b/router.h"

#define ID_PREFIX "sec_"
#define SECRETS_PER_TENANT 1000
#define VALUE_FIELD { "value", FIELD_STRING, SECRET_VALUE_MAX, true }
#define METADATA_FIELD { "metadata", FIELD_STRING_MAP, 8 * KiB }

static json_t *describe(json_t *row)
{
	return json_pack("{ss ss sI so so so sb so}", "secretID", text_at(row, "id"), "name",
			 text_at(row, "name"), "currentVersion", number_at(row, "version"),
			 "metadata", json_column(row, "metadata") ?: json_object(), "createdAt",
			 json_time(number_at(row, "created")), "updatedAt",
			 json_time(number_at(row, "updated")), "randomizedPlaceholder", false,
			 "placeholder", json_sprintf("${e2b.secrets.%s}", text_at(row, "name")));
}

static json_t *find(const struct request *req, const char *name, struct err *e)
{
	json_t *row =
		db_row(req->service->db, e,
		       "SELECT * FROM secrets WHERE tenant = ?1 AND (id = ?2 OR name = lower(?2))",
		       "ss", req->tenant, name);

	if (json_is_null(row))
		return fail_null(e, ERR_NOT_FOUND, "secret %.200s was not found", name);
	return row;
}

static int reply_with(struct request *req, int status, const char *name, struct err *e)
{
	json_auto_t *row = find(req, name, e);

	if (!row)
		return -1;
	return reply_json(req, status, describe(row));
}

static int check_value(const char *value, struct err *e)
{
	if (strlen(value) >= SECRET_VALUE_MIN && !has_control_character(value))
		return 0;
	return fail_as(e, ERR_INVALID,
		       "the value is under %d bytes, or has a line break or another control "
		       "character, which no header can carry; remove that",
		       SECRET_VALUE_MIN);
}

static int create(struct request *req, struct err *e)
{
	char random[ID_SIZE];

	if (fields_check(req->json, e, { "name", FIELD_STRING, SECRET_NAME_MAX, true }, VALUE_FIELD,
			 METADATA_FIELD, { "randomizedPlaceholder", FIELD_UNSUPPORTED }) < 0 ||
	    check_value(text_at(req->json, "value"), e) < 0)
		return -1;

	const char *name = text_at(req->json, "name");
	if (!*name || strncasecmp(name, ID_PREFIX, strlen(ID_PREFIX)) == 0 ||
	    !is_alnum_or(name, "._-"))
		return fail_as(e, ERR_INVALID,
			       "'%s' cannot name a secret; use letters, digits and ._-, and "
			       "don't begin with " ID_PREFIX,
			       name);
	random_id(random);

	scoped_heap char *id = xasprintf(ID_PREFIX "%s", random);
	scoped_heap char *encrypted = master_key_encrypt(json_object_get(req->json, "value"), id);
	const int added =
		db_exec(req->service->db, e,
			"INSERT OR IGNORE INTO secrets SELECT ?1, ?2, lower(?3), 1, ?4, ?4, ?5, ?6 "
			"WHERE (SELECT count(*) FROM secrets WHERE tenant = ?2) < ?7",
			"sssIjsI", id, req->tenant, name, now_ms(),
			json_object_get(req->json, "metadata"), encrypted,
			(json_int_t)SECRETS_PER_TENANT);
	if (added == 0)
		return fail_as(
			e, ERR_CONFLICT,
			"there is a secret '%s' already, or there are %d; update or delete one",
			name, SECRETS_PER_TENANT);
	if (added < 0)
		return -1;
	lifecycle_renew_secrets(req->service, req->tenant);
	return reply_with(req, 201, id, e);
}

static int update(struct request *req, struct err *e)
{
	json_auto_t *row = find(req, req->params[0], e);
	const char *id = text_at(row, "id");

	if (!row || fields_check(req->json, e, VALUE_FIELD, METADATA_FIELD) < 0 ||
	    check_value(text_at(req->json, "value"), e) < 0)
		return -1;

	scoped_heap char *encrypted = master_key_encrypt(json_object_get(req->json, "value"), id);
	if (db_exec(req->service->db, e,
		    "UPDATE secrets SET version = version + 1, updated = ?, sealed = ?, "
		    "metadata = coalesce(?, metadata) WHERE id = ?",
		    "Isjs", now_ms(), encrypted, json_object_get(req->json, "metadata"), id) < 0)
		return -1;
	lifecycle_renew_secrets(req->service, req->tenant);
	return reply_with(req, 200, id, e);
}

static int get(struct request *req, struct err *e)
{
	return reply_with(req, 200, req->params[0], e);
}

static int delete(struct request *req, struct err *e)
{
	json_auto_t *row = find(req, req->params[0], e);

	if (!row || db_exec(req->service->db, e, "DELETE FROM secrets WHERE id = ?", "s",
			    text_at(row, "id")) < 0)
		return -1;
	lifecycle_renew_secrets(req->service, req->tenant);
	return 0;
}

static int list(struct request *req, struct err *e)
{
	struct page page;

	if (page_begin(&page, req, e) < 0)
		return -1;

	json_auto_t *rows =
		db_rows(req->service->db, e,
			"SELECT * FROM secrets WHERE tenant = ? AND (created, id) < (?, ?) "
			"ORDER BY created DESC, id DESC LIMIT ? + 1",
			"sIsI", req->tenant, page.time, page.id, (json_int_t)page.limit);
	return page_reply(req, &page, rows, describe, e);
}

const struct route *const secret_routes =
	ROUTES({ "POST", "/secrets", create }, { "GET", "/secrets", list },
	       { "GET", "/secrets/*", get }, { "POST", "/secrets/*", update },
	       { "DELETE", "/secrets/*", delete });
