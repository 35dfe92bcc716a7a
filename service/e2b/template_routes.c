/* The routes for templates, their builds, uploads and tags, and for snapshots. */
#include <sys/stat.h>

#include "service/core/disk_usage.h"
#include "service/core/template_builder.h"
#include "service/core/warm_pool.h"
#include "service/e2b/pagination.h"
#include "service/e2b/router.h"
#include "service/e2b/sandbox_info.h"

#define TAGS_MAX 64
#define BUILD_LINES_PAGE 1000
#define DEFAULT_BUILD_MIB 1024
#define ARCHIVE_MAX (10 * GiB)
#define UPLOAD_URL_TTL_S 3600

static int check_tags(json_t *tags, struct err *e)
{
	for (size_t i = 0; i < json_array_size(tags); i++) {
		if (catalog_check_name(text_in(tags, i), "tag", e) < 0)
			return -1;
	}
	return 0;
}

static int request_build(struct request *req, struct err *e)
{
	json_t *body = req->json;
	scoped_reference reference = { 0 };

	if (fields_check(body, e, { "name", FIELD_STRING, 512 }, { "alias", FIELD_STRING, 512 },
			 { "tags", FIELD_STRINGS, TAGS_MAX },
			 { "cpuCount", FIELD_U32, SANDBOX_CPUS_MAX },
			 { "memoryMB", FIELD_U32, SANDBOX_MIB_MAX }) < 0 ||
	    reference_parse(&reference, text_or_null_at(body, "name") ?: text_at(body, "alias"),
			    e) < 0 ||
	    check_tags(json_object_get(body, "tags"), e) < 0)
		return -1;

	json_auto_t *tags = json_copy(json_object_get(body, "tags")) ?: json_array();
	if (reference.tag || !json_array_size(tags))
		json_array_insert_new(tags, 0, json_string(reference.tag ?: DEFAULT_TAG));

	json_auto_t *metadata =
		json_pack("{sO sI sI}", "tags", tags, "cpus", number_at(body, "cpuCount") ?: 1,
			  "memory_mib",
			  (json_int_t)max_u64(number_at(body, "memoryMB") ?: DEFAULT_BUILD_MIB,
					      SANDBOX_MEMORY_MIB_MIN));
	struct new_build build = { .tenant = req->tenant,
				   .name = reference.name,
				   .metadata = metadata };
	json_auto_t *template = catalog_begin_build(req->service, &build, e);
	if (!template)
		return -1;
	return reply_json(req, 202,
			  json_pack("{ss ss sb s[s] s[s] sO}", "templateID",
				    text_at(template, "id"), "buildID", build.id, "public", false,
				    "names", reference.name, "aliases", reference.name, "tags",
				    tags));
}

static json_t *find_build(const struct request *req, struct err *e)
{
	json_auto_t *template = catalog_find_template(req->service, req->tenant, req->params[0], e);

	if (!template)
		return NULL;

	json_t *row =
		db_row(req->service->db, e,
		       "SELECT * FROM builds WHERE template = ? AND id = ? AND status != 'unused'",
		       "ss", text_at(template, "id"), req->params[1]);
	if (json_is_null(row))
		return fail_null(e, ERR_NOT_FOUND, "build %.100s was not found", req->params[1]);
	return row;
}

static int start_build(struct request *req, struct err *e)
{
	json_auto_t *build = find_build(req, e);

	if (build && req->service->is_draining)
		return fail_as(e, ERR_UNAVAILABLE, "the service is stopping; try again");
	if (!build || template_builder_start(req->service, build, req->tenant, req->json, e) < 0)
		return -1;
	return reply_json(req, 202, NULL);
}

static int build_status(struct request *req, struct err *e)
{
	json_auto_t *build = find_build(req, e), *metadata = json_column(build, "facts");
	uint64_t offset = 0;

	if (!build || request_query_number(req, "logsOffset", INT64_MAX, &offset, e) < 0)
		return -1;

	json_auto_t *lines =
		db_rows(req->service->db, e,
			"SELECT time, message, 'info' AS level FROM build_lines WHERE build = ? "
			"AND number >= ? ORDER BY number LIMIT ?",
			"sII", req->params[1], (json_int_t)offset, (json_int_t)BUILD_LINES_PAGE);
	for (size_t i = 0; i < json_array_size(lines); i++) {
		json_t *line = json_array_get(lines, i);

		json_object_set_new(line, "timestamp", json_time(number_at(line, "time")));
		json_object_del(line, "time");
	}
	if (!lines)
		return -1;
	return reply_json(req, 200,
			  json_pack("{ss ss ss s[] sO sO*}", "templateID",
				    text_at(build, "template"), "buildID", text_at(build, "id"),
				    "status", text_at(build, "status"), "logs", "logEntries", lines,
				    "reason", json_object_get(metadata, "reason")));
}

static char *upload_subject(const char *tenant, const char *hash, uint64_t expiry)
{
	return xasprintf("%s/%s/%" PRIu64, tenant, hash, expiry);
}

static int create_upload_url(struct request *req, struct err *e)
{
	const uint64_t expiry = now_ms() / 1000 + UPLOAD_URL_TTL_S;
	json_auto_t *template = catalog_find_template(req->service, req->tenant, req->params[0], e);
	const char *hash = req->params[1];
	char token[TOKEN_SIZE];

	if (!template)
		return -1;
	if (!files_hash_is_valid(hash))
		return fail_as(e, ERR_INVALID, "the files' hash is invalid; give its SHA-256");

	scoped_fd uploads = uploads_open(req->tenant, e);
	if (uploads < 0)
		return -1;

	scoped_heap char *origin = request_origin(req);
	scoped_heap char *subject = upload_subject(req->tenant, hash, expiry);
	json_t *url = json_sprintf(
		"%s/uploads/%s/%s?expiry=%" PRIu64 "&token=%s", origin, req->tenant, hash, expiry,
		token_make(token, UPLOAD_TOKEN, subject, req->tenant, req->credential));
	return reply_json(req, 201,
			  json_pack("{sb so*}", "present", utimensat(uploads, hash, NULL, 0) == 0,
				    "url", url));
}

static void close_file(void *state)
{
	fd_drop(state);
}

static int fail_upload(struct err *e)
{
	return fail_as(e, ERR_UNAUTHENTICATED,
		       "the upload's URL is wrong, revoked or has expired; build again");
}

static int check_upload_token(struct request *req, struct err *e)
{
	const char *tenant = req->params[0], *hash = req->params[1],
		   *token = request_query(req, "token");
	uint64_t expiry = 0;

	if (request_query_number(req, "expiry", INT64_MAX, &expiry, e) < 0 ||
	    expiry < (uint64_t)now_ms() / 1000 || !files_hash_is_valid(hash))
		return fail_upload(e);

	scoped_heap char *subject = upload_subject(tenant, hash, expiry);
	if (!token_is_authentic(token, UPLOAD_TOKEN, subject))
		return fail_upload(e);
	if (call_hook(req->service, pull_tenant, tenant, e) < 0)
		return -1;

	const int valid = key_is_valid(req->service->db, token_key_tag(token, req->credential), e);
	if (valid == 0)
		return fail_upload(e);
	return valid < 0 ? -1 : 0;
}

static int begin_upload(struct request *req, struct err *e)
{
	if (check_upload_token(req, e) < 0)
		return -1;
	req->tenant = xstrdup(req->params[0]);
	if (request_charge(req, req->tenant, e) < 0 ||
	    capacity_check_spending(req->service, req->tenant, e) < 0)
		return -1;

	scoped_fd uploads = uploads_open(req->tenant, e);
	if (uploads < 0)
		return -1;

	int *file = req->state = xzalloc(sizeof(*file));
	req->free_state = close_file;
	*file = openat(uploads, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	return *file < 0 ? fail_errno(e, "create a file in the store") : 0;
}

static int receive_upload(struct request *req, const void *bytes, size_t len, struct err *e)
{
	const bool is_next_mib = req->received / MiB != (req->received - len) / MiB;

	if (req->received > ARCHIVE_MAX)
		return fail_as(e, ERR_TOO_LARGE, "the files are over %" PRIu64 " GiB; copy fewer",
			       ARCHIVE_MAX / GiB);
	budget_set_storage(&req->budget, req->received);
	if (is_next_mib && capacity_check_spending(req->service, req->tenant, e) < 0)
		return -1;
	if (write_all(*(int *)req->state, bytes, len) < 0)
		return fail_errno(e, "write to the store");
	return 0;
}

static int end_upload(struct request *req, struct err *e)
{
	scoped_heap char *path = xasprintf("/proc/self/fd/%d", *(int *)req->state);
	scoped_fd uploads = uploads_open(req->tenant, e);

	if (uploads < 0)
		return -1;
	unlinkat(uploads, req->params[1], 0);
	if (fsync(*(int *)req->state) < 0 ||
	    (linkat(AT_FDCWD, path, uploads, req->params[1], AT_SYMLINK_FOLLOW) < 0 &&
	     errno != EEXIST))
		return fail_errno(e, "write to the store");
	budget_set_storage(&req->budget, 0);
	capacity_update_storage(req->service, req->tenant);
	return reply_json(req, 200, NULL);
}

static json_t *find_named(const struct request *req, struct reference *reference, const char *text,
			  struct err *e)
{
	if (reference_parse(reference, text, e) < 0)
		return NULL;
	return catalog_find_template(req->service, req->tenant, reference->name, e);
}

static int find_alias(struct request *req, struct err *e)
{
	scoped_reference reference = { 0 };
	json_auto_t *template = find_named(req, &reference, req->params[0], e);

	if (!template && !pool_find(req->service, req->params[0]))
		return -1;
	return reply_json(req, 200,
			  json_pack("{ss sb}", "templateID",
				    template ? text_at(template, "id") : req->params[0], "public",
				    !template));
}

static int remove_tags(const struct request *req, json_t *template, json_t *tags, struct err *e)
{
	const int removed = db_exec(
		req->service->db, e,
		"DELETE FROM tags WHERE template = ? AND tag IN (SELECT value FROM json_each(?))",
		"sj", text_at(template, "id"), tags);

	if (removed == 0)
		return fail_as(e, ERR_NOT_FOUND, "the tag was not found");
	catalog_collect(req->service);
	capacity_update_storage(req->service, text_at(template, "tenant"));
	return removed < 0 ? -1 : 0;
}

/* If the name has a tag, only that tag is deleted. */
static int delete(struct request *req, struct err *e)
{
	scoped_reference reference = { 0 };
	json_auto_t *template = find_named(req, &reference, req->params[0], e);
	json_auto_t *tags = json_pack("[s*]", reference.tag);

	if (!template)
		return -1;
	if (!reference.tag)
		return catalog_delete(req->service, template, e);
	return remove_tags(req, template, tags, e);
}

static int delete_tags(struct request *req, struct err *e)
{
	scoped_reference reference = { 0 };

	if (fields_check(req->json, e, { "name", FIELD_STRING, 512, true },
			 { "tags", FIELD_STRINGS, TAGS_MAX, true }) < 0)
		return -1;

	json_auto_t *template = find_named(req, &reference, text_at(req->json, "name"), e);
	if (!template)
		return -1;
	return remove_tags(req, template, json_object_get(req->json, "tags"), e);
}

static int assign_tags(struct request *req, struct err *e)
{
	scoped_reference reference = { 0 };

	if (fields_check(req->json, e, { "target", FIELD_STRING, 512, true },
			 { "tags", FIELD_STRINGS, TAGS_MAX, true }) < 0 ||
	    check_tags(json_object_get(req->json, "tags"), e) < 0)
		return -1;

	json_auto_t *template = find_named(req, &reference, text_at(req->json, "target"), e);
	if (!template)
		return -1;

	json_t *tags = json_object_get(req->json, "tags");
	json_auto_t *build = catalog_find_build(req->service->db, template, reference.tag, e);
	if (!build || db_exec(req->service->db, e,
			      "REPLACE INTO tags SELECT template, value, builds.id, ? FROM builds, "
			      "json_each(?) WHERE builds.id = ? AND status = 'ready'",
			      "Ijs", now_ms(), tags, text_at(build, "id")) < 0)
		return -1;
	catalog_collect(req->service);
	return reply_json(req, 201,
			  json_pack("{ss sO}", "buildID", text_at(build, "id"), "tags", tags));
}

static json_t *describe_tag(json_t *row)
{
	return json_pack("{ss ss so}", "tag", text_at(row, "tag"), "buildID", text_at(row, "build"),
			 "createdAt", json_time(number_at(row, "created")));
}

static int list_tags(struct request *req, struct err *e)
{
	scoped_reference reference = { 0 };
	json_auto_t *template = find_named(req, &reference, req->params[0], e);

	if (!template)
		return -1;

	json_auto_t *rows = db_rows(req->service->db, e,
				    "SELECT * FROM tags WHERE template = ? ORDER BY tag", "s",
				    text_at(template, "id"));
	return page_reply(req, &(struct page){ .limit = INT32_MAX }, rows, describe_tag, e);
}

static int list_snapshots(struct request *req, struct err *e)
{
	const char *name = request_query(req, "name");
	scoped_reference reference = { 0 };
	struct page page;

	if (page_begin(&page, req, e) < 0 || (name && reference_parse(&reference, name, e) < 0))
		return -1;

	json_auto_t *rows = db_rows(
		req->service->db, e,
		"SELECT b.id, b.created, b.template, name, min(tag) AS tag FROM builds b "
		"JOIN templates t ON b.template = t.id JOIN tags ON build = b.id "
		"WHERE tenant = ?1 AND of_sandbox = coalesce(?2, of_sandbox) AND (?3 IS NULL OR "
		"?3 IN (name, t.id)) AND tag = coalesce(?4, tag) AND (b.created, b.id) < (?5, ?6) "
		"GROUP BY b.id ORDER BY b.created DESC, b.id DESC LIMIT ?7 + 1",
		"ssssIsI", req->tenant, request_query(req, "sandboxID"), reference.name,
		reference.tag, page.time, page.id, (json_int_t)page.limit);
	return page_reply(req, &page, rows, describe_snapshot, e);
}

const struct route *const template_routes = ROUTES(
	{ "POST", "/v3/templates", request_build },
	{ "POST", "/v2/templates/*/builds/*", start_build },
	{ "GET", "/templates/*/builds/*/status", build_status },
	{ "GET", "/templates/*/files/*", create_upload_url },
	{ "PUT", "/uploads/*/*", end_upload, .is_public = true, .begin = begin_upload,
	  .receive = receive_upload },
	{ "GET", "/templates/aliases/*", find_alias }, { "POST", "/templates/tags", assign_tags },
	{ "DELETE", "/templates/tags", delete_tags }, { "GET", "/templates/*/tags", list_tags },
	{ "DELETE", "/templates/*", delete }, { "GET", "/snapshots", list_snapshots });
