/*
 * The fleet's shared storage: an S3 bucket, whose conditional writes are the nodes' only means of
 * agreement. A key has only letters, digits and "._-/". Failures are ERR_UNAVAILABLE.
 */
#pragma once

#include "service/fleet/bucket/s3.h"

#define ETAG_SIZE 256

enum { OBJECT_MISSING, OBJECT_FOUND, OBJECT_UNCHANGED };

/* @known is the ETag of a cached copy, or empty. */
must_check int bucket_get(const char *key, const char *known, struct fetch_response *response,
			  struct err *e);
/* Without a @response, the ETag is empty. */
void bucket_copy_etag(char etag[ETAG_SIZE], const struct fetch_response *response);
must_check int bucket_has(const char *key, struct err *e);
must_check int bucket_put(const char *key, const void *bytes, size_t len, struct err *e);
must_check int bucket_delete(const char *prefix, const char *name, struct err *e);

enum {
	SWAP_DONE,
	SWAP_REFUSED, /* another write came first, perhaps an earlier attempt of this one */
	SWAP_UNKNOWN, /* the write may have taken effect, or may yet */
};

/*
 * Writes only over the object that has @etag, or if that is empty where there is no object. Gives
 * the new ETag with SWAP_DONE, and otherwise says why in @e.
 */
must_check int bucket_swap(const char *key, char etag[ETAG_SIZE], const char *text, struct err *e);

/* Returns what follows @prefix in each key that begins with it. */
json_t *bucket_list(const char *prefix, struct err *e);

/* The same, a page at a time. Set only the prefix. */
struct bucket_listing {
	const char *prefix;
	char *continuation;
	bool is_complete;
};

void bucket_listing_free(struct bucket_listing *listing);
#define scoped_bucket_listing scoped(bucket_listing_free) struct bucket_listing

/* Any page may be empty, so go on until the listing is complete. */
json_t *bucket_list_page(struct bucket_listing *listing, struct err *e);
