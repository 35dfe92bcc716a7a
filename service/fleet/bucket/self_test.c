#include "service/fleet/bucket/self_test.h"

#include "service/fleet/bucket/bucket.h"

int self_test_listing(struct err *e)
{
	scoped_bucket_listing listing = { .prefix = PROBES };
	json_auto_t *page = bucket_list_page(&listing, e);

	return page ? 0 : -1;
}

static int reject_store(const char *fault, const char *etag, struct err *e)
{
	return fail(e, "the bucket %s %s %s on a write; use a store that has conditional writes",
		    bucket_url(), fault, *etag ? "If-Match" : "If-None-Match");
}

/* Gives the new ETag as a read does, since that is where the fleet's conditions come from. */
static int expect_success(const char *key, char etag[ETAG_SIZE], const char *text, struct err *e)
{
	scoped_response response = { 0 };
	char written[ETAG_SIZE];

	memcpy(written, etag, ETAG_SIZE);

	const int result = bucket_swap(key, written, text, e);
	if (result < 0 || result == SWAP_UNKNOWN)
		return -1;

	/* The content decides, since a repeat is refused if the first answer was only lost. */
	const int found = bucket_get(key, "", &response, e);
	if (found < 0)
		return -1;
	if (found != OBJECT_FOUND || strcmp((char *)response.body.bytes, text) != 0)
		return reject_store("does not honour a correct", etag, e);
	bucket_copy_etag(etag, &response);
	return 0;
}

/* Only a refusal is proof. An error says nothing of the condition. */
static int expect_refusal(const char *key, const char etag[ETAG_SIZE], struct err *e)
{
	char written[ETAG_SIZE];

	memcpy(written, etag, ETAG_SIZE);

	const int result = bucket_swap(key, written, "wrong", e);
	if (result == SWAP_DONE)
		return reject_store("ignores", etag, e);
	return result == SWAP_REFUSED ? 0 : -1;
}

static int try_conditions(const char *key, struct err *e)
{
	const char none[ETAG_SIZE] = "";
	char first[ETAG_SIZE] = "", second[ETAG_SIZE];

	if (expect_success(key, first, "first", e) < 0)
		return -1;
	memcpy(second, first, ETAG_SIZE);
	if (expect_success(key, second, "second", e) < 0 || expect_refusal(key, first, e) < 0)
		return -1;
	return expect_refusal(key, none, e);
}

/* The object is this process's own, so nodes that start together do not disturb each other. */
int self_test_conditional_writes(struct err *e)
{
	char id[ID_SIZE];
	struct err ignored; /* a sweep removes what is left */

	random_id(id);

	scoped_heap char *key = xasprintf(PROBES "%lld/%s", now_ms() / DAY_MS, id);
	if (try_conditions(key, e) < 0) {
		(void)!bucket_delete(key, "", &ignored);
		return -1;
	}
	return bucket_delete(key, "", e);
}
