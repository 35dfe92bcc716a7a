/*
 * The fleet's shared storage: an S3 bucket, whose conditional writes are all the agreement that
 * nodes have. A key has only letters, digits and "._-/". Failures have the status 503.
 */
#pragma once

#include "service/fleet/web.h"

#define BUCKET_VARIABLE "WICK_BUCKET"
#define OBJECT_MAX (64 * MiB)

/* From the environment. Makes no request. */
must_check int bucket_open(struct err *e);
const char *bucket_url(void);

enum { OBJECT_MISSING, OBJECT_FOUND, OBJECT_UNCHANGED };

/* The answer's header is its ETag. @known is that of a copy, or empty. */
must_check int bucket_get(const char *key, const char *known, struct web_answer *answer,
			  struct err *e);
must_check int bucket_has(const char *key, struct err *e);
must_check int bucket_put(const char *key, const void *bytes, size_t len, struct err *e);
/*
 * Writes only over the object that has @etag, or if that is empty over none. Returns 1, and the
 * new ETag; or 0, with why, if another came first or it is not known whether the write took.
 */
must_check int bucket_swap(const char *key, char etag[WEB_HEADER_SIZE], const char *text,
			   struct err *e);
must_check int bucket_delete(const char *key, struct err *e);

/* What follows @prefix in the keys that have it, in order. */
json_t *bucket_list(const char *prefix, struct err *e);
/* The same, some at a time. Begin with an empty @after. Only the end is empty. */
json_t *bucket_list_after(const char *prefix, const char *after, struct err *e);
