/* A tenant's secrets, which no route gives back. Network rules put them in headers. */
#include <ctype.h>

#include "proto/rule.h"
#include "service/e2b/pagination.h"
#include "service/e2b/router.h"
#include "service/members.h"
#include "service/tenants/database.h"
#include "service/tenants/master_key.h"

#define ID_PREFIX "sec_"
#define SECRETS_PER_TENANT 1000
#define VALUE_MEMBERS                                     \
	{ "value", MEMBER_TEXT, SECRET_VALUE_MAX, true }, \
	{                                                 \
		"metadata", MEMBER_MAP, 8 * KiB           \
	}

static json_t *describe(json_t *row)
{
	return json_pack("{ss ss sI so so so sb so}", "secretID", text_at(row, "id"), "name",
			 text_at(row, "name"), "currentVersion", number_at(row, "version"),
			 "metadata", json_column(row, "metadata") ?: json_object(), "createdAt",
			 json_time(number_at(row, "created")), "updatedAt",
			 json_time(number_at(row, "updated")), "randomizedPlaceholder", false,
			 "placeholder", json_sprintf("${e2b.secrets.%s}", text_at(row, "name")));
}

static json_t *find(const struct call *call, const char *name, struct err *e)
{
	json_auto_t *row = database_row(
		e, "SELECT * FROM secrets WHERE tenant = ?1 AND (id = ?2 OR name = lower(?2))",
		"ss", call->tenant, name);

	if (row && !json_object_size(row))
		(void)refuse(e, 404, "secret %.200s was not found", name);
	return json_object_size(row) ? json_incref(row) : NULL;
}

static int reply_with(struct call *call, int status, const char *name, struct err *e)
{
	json_auto_t *row = find(call, name, e);

	return row ? reply_json(call, status, describe(row)) : -1;
}

static int check_value(const char *value, struct err *e)
{
	bool is_valid = strlen(value) >= SECRET_VALUE_MIN;

	for (; *value; value++)
		is_valid &= !iscntrl((unsigned char)*value);
	if (is_valid)
		return 0;
	return refuse(e, 400,
		      "the value is under %d bytes, or has a line break or another control "
		      "character, which no header can carry; remove that",
		      SECRET_VALUE_MIN);
}

static int create(struct call *call, struct err *e)
{
	char random[ID_SIZE];

	if (members_check(call->json,
			  MEMBERS({ "name", MEMBER_TEXT, SECRET_NAME_MAX, true }, VALUE_MEMBERS,
				  { "randomizedPlaceholder", MEMBER_UNSUPPORTED }),
			  e) < 0 ||
	    check_value(text_at(call->json, "value"), e) < 0)
		return -1;

	const char *name = text_at(call->json, "name");
	bool is_valid = *name && strncasecmp(name, ID_PREFIX, strlen(ID_PREFIX)) != 0;
	for (const char *at = name; *at; at++)
		is_valid &= isalnum((unsigned char)*at) || strchr("._-", *at);
	if (!is_valid)
		return refuse(e, 400,
			      "'%s' cannot name a secret; use letters, digits and ._-, and "
			      "don't begin with " ID_PREFIX,
			      name);
	random_id(random);

	scoped_heap char *id = xasprintf(ID_PREFIX "%s", random);
	scoped_heap char *sealed = vault_seal(json_object_get(call->json, "value"), id);
	const int added = database_do(
		e,
		"INSERT OR IGNORE INTO secrets SELECT ?1, ?2, lower(?3), 1, ?4, ?4, ?5, ?6 "
		"WHERE (SELECT count(*) FROM secrets WHERE tenant = ?2) < ?7",
		"sssIjsI", id, call->tenant, name, now_ms(),
		json_object_get(call->json, "metadata"), sealed, (json_int_t)SECRETS_PER_TENANT);
	if (added == 0)
		return refuse(
			e, 409,
			"there is a secret '%s' already, or there are %d; update or delete one",
			name, SECRETS_PER_TENANT);
	if (added < 0)
		return -1;
	life_renew_secrets(call->tenant);
	return reply_with(call, 201, id, e);
}

static int update(struct call *call, struct err *e)
{
	json_auto_t *row = find(call, call->names[0], e);
	const char *id = text_at(row, "id");

	if (!row || members_check(call->json, MEMBERS(VALUE_MEMBERS), e) < 0 ||
	    check_value(text_at(call->json, "value"), e) < 0)
		return -1;

	scoped_heap char *sealed = vault_seal(json_object_get(call->json, "value"), id);
	if (database_do(e,
			"UPDATE secrets SET version = version + 1, updated = ?, sealed = ?, "
			"metadata = coalesce(?, metadata) WHERE id = ?",
			"Isjs", now_ms(), sealed, json_object_get(call->json, "metadata"), id) < 0)
		return -1;
	life_renew_secrets(call->tenant);
	return reply_with(call, 200, id, e);
}

static int get(struct call *call, struct err *e)
{
	return reply_with(call, 200, call->names[0], e);
}

static int delete(struct call *call, struct err *e)
{
	json_auto_t *row = find(call, call->names[0], e);

	if (!row || database_do(e, "DELETE FROM secrets WHERE id = ?", "s", text_at(row, "id")) < 0)
		return -1;
	life_renew_secrets(call->tenant);
	return reply_json(call, 204, NULL);
}

static int list(struct call *call, struct err *e)
{
	struct page page;

	if (page_begin(&page, call, e) < 0)
		return -1;

	json_auto_t *rows =
		database_rows(e,
			      "SELECT * FROM secrets WHERE tenant = ? AND (created, id) < (?, ?) "
			      "ORDER BY created DESC, id DESC LIMIT ? + 1",
			      "sIsI", call->tenant, page.time, page.id, (json_int_t)page.limit);
	return page_reply(call, &page, rows, describe);
}

const struct route *const secret_routes =
	ROUTES({ "POST", "/secrets", create }, { "GET", "/secrets", list },
	       { "GET", "/secrets/*", get }, { "POST", "/secrets/*", update },
	       { "DELETE", "/secrets/*", delete });
