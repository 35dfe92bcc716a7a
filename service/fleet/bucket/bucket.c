#include "service/fleet/bucket/bucket.h"

#include "service/fleet/bucket/aws.h"
#include "service/fleet/bucket/xml.h"

/* A missing bucket, or another server's 404, must never pass for a missing object. */
static bool lacks_key(int status, const struct fetch_response *response)
{
	return status == 404 && aws_error_is(response, NAMES("NoSuchKey"));
}

int bucket_get(const char *key, const char *known, struct fetch_response *response, struct err *e)
{
	scoped_heap char *condition = *known ? xasprintf("If-None-Match: %s", known) : NULL;
	const struct s3_request request = { .action = S3_READ, .key = key, .condition = condition };
	const int status = s3_send(&request, response, e);

	if (status == 200)
		return OBJECT_FOUND;
	if (status == 304)
		return OBJECT_UNCHANGED;
	if (lacks_key(status, response))
		return OBJECT_MISSING;
	return s3_explain(&request, status, response, e);
}

void bucket_copy_etag(char etag[ETAG_SIZE], const struct fetch_response *response)
{
	*stpncpy(etag, response ? text_at(response->headers, "etag") : "", ETAG_SIZE - 1) = '\0';
}

int bucket_has(const char *key, struct err *e)
{
	const struct s3_request request = { .action = S3_FIND, .key = key };
	scoped_response response = { 0 };
	const int status = s3_send(&request, &response, e);

	if (status == 200 || status == 404)
		return status == 200;
	if (aws_is_transient(status, &response))
		return s3_explain(&request, status, &response, e);

	/* An answer to HEAD has no body, so only a GET tells an expired token from other errors. */
	const int found = bucket_get(key, "", &response, e);
	return found < 0 ? -1 : found == OBJECT_FOUND;
}

int bucket_put(const char *key, const void *bytes, size_t len, struct err *e)
{
	/* Without a body, libcurl would send no Content-Length, which S3 insists on. */
	const struct s3_request request = {
		.action = S3_WRITE, .key = key, .body = bytes ?: "", .len = len
	};
	scoped_response response = { 0 };
	const int status = s3_send(&request, &response, e);

	return status == 200 ? 0 : s3_explain(&request, status, &response, e);
}

int bucket_delete(const char *prefix, const char *name, struct err *e)
{
	scoped_heap char *key = xasprintf("%s%s", prefix, name);
	const struct s3_request request = { .action = S3_REMOVE, .key = key };
	scoped_response response = { 0 };
	const int status = s3_send(&request, &response, e);

	if (status / 100 == 2 || lacks_key(status, &response))
		return 0;
	return s3_explain(&request, status, &response, e);
}

/* A retry is safe: once one attempt has taken effect, the condition stops the others. */
int bucket_swap(const char *key, char etag[ETAG_SIZE], const char *text, struct err *e)
{
	scoped_heap char *condition = *etag ? xasprintf("If-Match: %s", etag) :
					      xstrdup("If-None-Match: *");
	const struct s3_request request = {
		.action = S3_WRITE,
		.key = key,
		.condition = condition,
		.body = text,
		.len = strlen(text),
	};
	scoped_response response = { 0 };
	const int status = s3_send(&request, &response, e);

	if (status == 200) {
		bucket_copy_etag(etag, &response);
		return SWAP_DONE;
	}
	s3_explain(&request, status, &response, e);
	if (status == 412 || lacks_key(status, &response))
		return SWAP_REFUSED;
	return status < 0 || status == 409 ? SWAP_UNKNOWN : -1;
}

void bucket_listing_free(struct bucket_listing *listing)
{
	free(listing->continuation);
}

/* Only IsTruncated tells the end. A guess would hide documents, whose chunks a sweep removes. */
static int advance_listing(struct bucket_listing *listing, json_t *page, struct err *e)
{
	const char *is_truncated = xml_text(page, "IsTruncated");
	const char *next = xml_text(page, "NextContinuationToken");

	if (strcmp(is_truncated, "false") == 0) {
		listing->is_complete = true;
		return 0;
	}
	if (strcmp(is_truncated, "true") != 0)
		return fail(e, "its answer lacks IsTruncated");
	if (!*next || strcmp(next, listing->continuation ?: "") == 0)
		return fail(e, "its answer is truncated, and lacks a new NextContinuationToken");
	free(listing->continuation);
	listing->continuation = xstrdup(next);
	return 0;
}

static json_t *names_under(const char *prefix, json_t *keys)
{
	const size_t len = strlen(prefix);
	json_t *names = json_array();

	for (size_t i = 0; i < json_array_size(keys); i++) {
		const char *key = text_in(keys, i);

		if (strncmp(key, prefix, len) == 0 && key[len])
			json_array_append_new(names, json_string(key + len));
	}
	return names;
}

json_t *bucket_list_page(struct bucket_listing *listing, struct err *e)
{
	scoped_buffer query = { 0 };

	/* Older libcurls sign a query as it is given, so it is in the order that S3 would sign. */
	aws_add_parameter(&query, "continuation-token", listing->continuation);
	aws_add_parameter(&query, "list-type", "2");
	aws_add_parameter(&query, "prefix", listing->prefix);

	const struct s3_request request = { .action = S3_LIST,
					    .key = listing->prefix,
					    .query = (char *)query.bytes };
	scoped_response response = { 0 };
	const int status = s3_send(&request, &response, e);
	json_auto_t *page = status == 200 ? xml_parse(&response.body) : NULL;
	if (!json_object_get(page, "ListBucketResult")) {
		s3_explain(&request, status, &response, e);
		return NULL;
	}
	if (advance_listing(listing, page, e) < 0)
		return fail_null(e, ERR_UNAVAILABLE,
				 "list %s in the bucket %s: %s; use a store that has ListObjectsV2",
				 listing->prefix, bucket_url(), e->text);
	return names_under(listing->prefix, json_object_get(page, "Key"));
}

json_t *bucket_list(const char *prefix, struct err *e)
{
	scoped_bucket_listing listing = { .prefix = prefix };
	json_auto_t *all = json_array();

	while (!listing.is_complete) {
		json_auto_t *names = bucket_list_page(&listing, e);

		if (!names)
			return NULL;
		json_array_extend(all, names);
	}
	return json_incref(all);
}
