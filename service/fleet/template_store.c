#include "service/fleet/template_store.h"

#include <fcntl.h>

#include "sandbox/store/store.h"
#include "service/fleet/bucket/bundle.h"
#include "service/fleet/bucket/document.h"
#include "service/tenants/master_key.h"

#define EDITION_FILE "edition" /* in a template that was fetched */

static int push(const struct document *document, const char *name, int dir, const char *tenant,
		struct err *e)
{
	json_t *bundle = bundle_upload(dir, tenant, true, e);
	char edition[ID_SIZE];

	random_id(edition);

	json_auto_t *json = json_pack("{ss ss so}", "name", name, "edition", edition, "bundle",
				      bundle);
	return json ? document_write(document, json, e) : -1;
}

int shelf_push_build(const struct record *snapshot, const char *tenant, struct err *e)
{
	scoped_document document = document_at(STORED_BUILDS "%s", snapshot->id);

	return push(&document, snapshot->id, snapshot->dir, tenant, e);
}

static int fetch(const struct document *document, struct staging *staging, struct err *e)
{
	return staging_begin(staging, e) ?:
		       bundle_fetch(json_object_get(document->json, "bundle"), staging->dir, e);
}

int shelf_open_build(struct sandbox *snapshot, const char *id, struct err *e)
{
	if (sandbox_open(snapshot, id, e) == 0 || e->errnum != ENOENT)
		return snapshot->record.json ? 0 : -1;

	scoped_document document = document_at(STORED_BUILDS "%s", id);
	scoped_fd lock = store_lock(document.key, e);
	scoped_fd shelf = lock < 0 ? -1 : store_open(STORE_SANDBOXES, e);
	scoped_staging staging = STAGING_INIT;
	if (shelf < 0)
		return -1;
	if (faccessat(shelf, id, F_OK, 0) < 0 &&
	    (document_read(&document, e) < 0 ||
	     (json_object_size(document.json) &&
	      (fetch(&document, &staging, e) < 0 || staging_commit(&staging, shelf, id, e) < 0))))
		return wrap(e, "fetch the template to node '%s'", settings.node);
	return sandbox_open(snapshot, id, e);
}

/* A template's name may have characters that a key may not. */
static struct document document_of(const char *template)
{
	char hash[TOKEN_SIZE];

	return document_at(STORED_TEMPLATES "%s", master_key_token(hash, "template", template));
}

int template_store_push(const char *name, struct err *e)
{
	scoped_document document = document_of(name);
	scoped_base template = BASE_INIT;

	if (base_open(&template, BASE_TEMPLATE, name, e) < 0)
		return -1;
	return push(&document, name, template.dir, NULL, e) < 0 ?
		       wrap(e, "push %s", template.title) :
		       0;
}

static bool has_edition(const char *name, const char *edition)
{
	scoped_base template = BASE_INIT;
	scoped_buffer ours = { 0 };
	struct err ignored;

	return base_open(&template, BASE_TEMPLATE, name, &ignored) == 0 &&
	       file_read_at(template.dir, EDITION_FILE, ID_SIZE, &ours) == 0 &&
	       strcmp((char *)ours.bytes, edition) == 0;
}

int shelf_pull_template(const char *name, struct err *e)
{
	scoped_document document = document_of(name);
	scoped_staging staging = STAGING_INIT;

	if (document_read(&document, e) < 0)
		return -1;

	const char *edition = text_at(document.json, "edition");
	if (!*edition || has_edition(name, edition))
		return 0;
	if (fetch(&document, &staging, e) < 0 ||
	    (file_replace(staging.dir, EDITION_FILE, edition, strlen(edition), ON_DISK) < 0 &&
	     fail_errno(e, "write to the store")))
		return wrap(e, "fetch template '%s'", name);
	return base_commit(&staging, BASE_TEMPLATE, name, e);
}
