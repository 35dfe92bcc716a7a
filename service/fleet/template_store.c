#include "service/fleet/template_store.h"

#include "service/fleet/bucket/bundle.h"

#define EDITION_FILE "edition" /* in a fetched template: the random id of its upload */

/* Takes @bundle, which is NULL if the upload has failed. */
static int put(const char *prefix, const char *key, const char *name, json_t *bundle, struct err *e)
{
	char edition[ID_SIZE];

	if (!bundle)
		return -1;
	random_id(edition);
	return document_put(
		prefix, key,
		json_pack("{ss ss so}", "name", name, "edition", edition, "bundle", bundle), e);
}

static int fetch(json_t *document, struct staging *staging, struct err *e)
{
	if (staging_begin(staging, e) < 0)
		return -1;
	return bundle_fetch(json_object_get(document, "bundle"), staging->dir, e);
}

/* A node that cannot load a sandbox's snapshot must refuse it, whereas a template may boot. */
int template_store_upload_build(struct node *node, const char *id, struct sandbox *snapshot,
				struct err *e)
{
	const char *name = sandbox_id(snapshot);
	json_auto_t *seen = json_object();
	json_auto_t *row =
		db_row(node->service->db, e,
		       "UPDATE builds SET facts = json_set(facts, '$.bytes', ?) WHERE id = ? "
		       "RETURNING of_sandbox, (SELECT tenant FROM templates WHERE "
		       "templates.id = template) AS tenant",
		       "Is", (json_int_t)store_measure_dir(STORE_SANDBOXES, name, seen), id);

	if (!row || (json_object_get(row, "of_sandbox") && sandbox_require_memory(snapshot, e) < 0))
		return -1;
	return put(STORED_BUILDS, name, name,
		   bundle_upload(sandbox_dir(snapshot), text_at(row, "tenant"), true, e), e);
}

int template_store_fetch_build(struct node *node, const char *id, struct err *e)
{
	scoped_document document = document_at(STORED_BUILDS, id);
	scoped_fd lock = store_lock(document.key, e);
	scoped_staging staging = STAGING_INIT;

	if (lock < 0)
		return -1;

	/* Another request may have fetched the build meanwhile. */
	scoped_sandbox *stored = sandbox_open(id, e);
	if (stored || e->code != ERR_NOT_FOUND)
		return 0;
	if (document_read(&document, e) < 0 ||
	    (json_object_size(document.json) &&
	     (fetch(document.json, &staging, e) < 0 || sandbox_import(&staging, id, e) < 0)))
		return wrap(e, "fetch the template to node '%s'", node->name);
	return 0;
}

/* A template's name may have characters that a key may not. */
static const char *key_of(char hash[TOKEN_SIZE], const char *name)
{
	return master_key_token(hash, "template", name);
}

int template_store_push(const char *name, struct err *e)
{
	scoped_fd dir = template_open(name, NULL, e);
	char hash[TOKEN_SIZE];

	if (dir < 0)
		return -1;

	json_t *bundle = bundle_upload(dir, NULL, true, e);
	if (put(STORED_TEMPLATES, key_of(hash, name), name, bundle, e) < 0)
		return wrap(e, "push template '%s'", name);
	return 0;
}

static bool has_edition(const char *name, const char *edition)
{
	struct err ignored;
	scoped_fd dir = template_open(name, NULL, &ignored);
	scoped_buffer ours = { 0 };

	return dir >= 0 && file_read_at(dir, EDITION_FILE, ID_SIZE, &ours) == 0 &&
	       strcmp((char *)ours.bytes, edition) == 0;
}

int template_store_fetch(struct node *node, const char *name, struct err *e)
{
	char hash[TOKEN_SIZE];
	json_auto_t *document = document_get(STORED_TEMPLATES, key_of(hash, name), e);
	const char *edition = text_at(document, "edition");
	scoped_staging staging = STAGING_INIT;

	if (!*edition || has_edition(name, edition))
		return document ? 0 : -1;
	if (fetch(document, &staging, e) < 0 ||
	    (file_replace(staging.dir, EDITION_FILE, edition, strlen(edition), ON_DISK) < 0 &&
	     fail_errno(e, "write to the store")))
		return wrap(e, "fetch template '%s'", name);
	return base_commit(&staging, BASE_TEMPLATE, name, e);
}
