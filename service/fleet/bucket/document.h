/* JSON objects in the bucket, sealed with the master key. docs/formats.md lists them. */
#pragma once

#include "service/fleet/bucket/bucket.h"

#define DOCUMENT_VERSION 1

/* Opens the bucket and the master key, and checks both. The first to do so founds the fleet. */
must_check int fleet_open(struct err *e);
const char *fleet_id(void);

/* One that is missing is an empty object. */
struct document {
	char *key;
	json_t *json; /* NULL until it is read; never changed in place */
	char etag[ETAG_SIZE];
};

struct document document_at(const char *format, ...) printf_like(1, 2);
void document_free(struct document *document);
#define scoped_document scoped(document_free) struct document

/* Costs little if it has not changed since the last time. */
must_check int document_read(struct document *document, struct err *e);
/* For one that has a single writer. */
must_check int document_write(const struct document *document, json_t *json, struct err *e);

/*
 * Has @change edit a copy of the newest version, and stores that if it differs, in one step.
 * It is called again after a conflict, perhaps on its own result.
 */
typedef int change_fn(json_t *json, void *context, struct err *e);
must_check int document_change(struct document *document, change_fn *change, void *context,
			       struct err *e);

/* An object of all under @prefix, by the rest of their keys. */
json_t *documents_read(const char *prefix, struct err *e);
