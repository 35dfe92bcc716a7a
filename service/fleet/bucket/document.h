/* JSON objects in the bucket, encrypted with the master key. docs/formats.md lists them. */
#pragma once

#include "service/fleet/bucket/bucket.h"
#include "service/tenants/master_key.h"

/*
 * Opens the bucket and the master key, and checks both. The first process to do so creates the
 * fleet. That process, and any that @is_server, also tests the bucket's conditional writes.
 */
must_check int fleet_open(bool is_server, struct err *e);
const char *fleet_id(void);

/* A document's key is @prefix and @name. A missing document reads as an empty object. */
json_t *document_get(const char *prefix, const char *name, struct err *e);
/* Takes @json. Only for a document that has a single writer. */
must_check int document_put(const char *prefix, const char *name, json_t *json, struct err *e);
/* Returns an object of all documents under @prefix, by their names. */
json_t *documents_get_all(const char *prefix, struct err *e);

/* A cached copy, for cheap reads and conditional writes. */
struct document {
	char *key;
	json_t *json; /* NULL until it is read; never changed in place */
	char etag[ETAG_SIZE];
};

struct document document_at(const char *prefix, const char *name);
void document_free(struct document *document);
#define scoped_document scoped(document_free) struct document

must_check int document_read(struct document *document, struct err *e);
/*
 * Has @change edit a copy of the newest version, and atomically stores the result if it differs.
 * @change is called again after a conflict, perhaps on its own result.
 */
typedef int change_fn(json_t *json, void *context, struct err *e);
must_check int document_change(struct document *document, change_fn *change, void *context,
			       struct err *e);
