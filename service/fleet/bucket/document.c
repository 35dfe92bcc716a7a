#include "service/fleet/bucket/document.h"

#include <sodium/core.h>
#include <sodium/randombytes.h>

#include "service/fleet/bucket/self_test.h"
#include "service/parallel.h"

#define DOCUMENT_VERSION 1
#define CONFLICTS_TIMEOUT_NS (45 * NS_PER_S)
#define BACKOFF_US_MIN 10000
#define BACKOFF_US_MAX 1000000
#define READERS 16

static struct document fleet;

struct document document_at(const char *prefix, const char *name)
{
	return (struct document){ .key = xasprintf("%s%s", prefix, name) };
}

void document_free(struct document *document)
{
	free(document->key);
	json_decref(document->json);
}

static char *encode(const struct document *document, json_t *json)
{
	json_auto_t *wrapped = json_pack("{si sO}", "version", DOCUMENT_VERSION, "content", json);

	return master_key_encrypt(wrapped, document->key);
}

static json_t *decode(const struct document *document, const char *text, struct err *e)
{
	json_auto_t *wrapped = master_key_decrypt(text, document->key, e);
	const json_int_t version = number_at(wrapped, "version");

	if (!wrapped)
		return fail_null(
			e, ERR_OTHER,
			"read %s in the bucket %s: it is damaged, or the master key is another; "
			"give every node and gateway the same " MASTER_KEY_VARIABLE,
			document->key, bucket_url());
	if (version > DOCUMENT_VERSION)
		return fail_null(
			e, ERR_OTHER,
			"read %s in the bucket %s: its format is version %lld, and this release "
			"reads up to %d; upgrade Wick",
			document->key, bucket_url(), version, DOCUMENT_VERSION);
	return json_incref(json_object_get(wrapped, "content"));
}

int document_read(struct document *document, struct err *e)
{
	scoped_response response = { 0 };
	const int found = bucket_get(document->key, document->etag, &response, e);

	if (found < 0 || found == OBJECT_UNCHANGED)
		return found < 0 ? -1 : 0;

	json_t *json = found ? decode(document, (char *)response.body.bytes, e) : json_object();
	if (!json)
		return -1;
	json_decref(document->json);
	document->json = json;
	bucket_copy_etag(document->etag, found ? &response : NULL);
	return 0;
}

json_t *document_get(const char *prefix, const char *name, struct err *e)
{
	scoped_document document = document_at(prefix, name);

	return document_read(&document, e) < 0 ? NULL : json_incref(document.json);
}

int document_put(const char *prefix, const char *name, json_t *json, struct err *e)
{
	scoped_document document = document_at(prefix, name);
	scoped_heap char *text = encode(&document, json);

	json_decref(json);
	return bucket_put(document.key, text, strlen(text), e);
}

/* Returns 1 on success, and 0 after a conflict or a write whose outcome is unknown. */
static int change_once(struct document *document, change_fn *change, void *context, struct err *e)
{
	if (document_read(document, e) < 0)
		return -1;

	json_auto_t *json = json_copy(document->json);
	if (change(json, context, e) < 0)
		return -1;
	if (json_equal(json, document->json))
		return 1;

	scoped_heap char *text = encode(document, json);
	if (strlen(text) > OBJECT_MAX)
		return fail_as(e, ERR_OVER_QUOTA,
			       "%s would be over 64 MiB; delete secrets or snapshots",
			       document->key);

	const int result = bucket_swap(document->key, document->etag, text, e);
	if (result != SWAP_DONE)
		return result < 0 ? -1 : 0;
	json_decref(document->json);
	document->json = json_incref(json);
	return 1;
}

int document_change(struct document *document, change_fn *change, void *context, struct err *e)
{
	const uint64_t deadline = monotonic_ns() + CONFLICTS_TIMEOUT_NS;

	for (uint32_t backoff_us = BACKOFF_US_MIN;;
	     backoff_us = min_u64(2 * backoff_us, BACKOFF_US_MAX)) {
		const int result = change_once(document, change, context, e);

		if (result || monotonic_ns() > deadline)
			return result > 0 ? 0 : -1;
		usleep(randombytes_uniform(backoff_us));
	}
}

static json_t *get_named(const void *prefix, json_t *name, struct err *e)
{
	return document_get(prefix, json_string_value(name), e);
}

json_t *documents_get_all(const char *prefix, struct err *e)
{
	json_auto_t *names = bucket_list(prefix, e), *all = json_object();

	if (!names)
		return NULL;

	json_auto_t *documents = parallel_map(names, READERS, get_named, prefix, e);
	for (size_t i = 0; i < json_array_size(documents); i++) {
		if (json_object_size(json_array_get(documents, i)))
			json_object_set(all, text_in(names, i), json_array_get(documents, i));
	}
	return documents ? json_incref(all) : NULL;
}

static int create_fleet(json_t *json, void *unused, struct err *e)
{
	char id[ID_SIZE];

	random_id(id);
	return json_object_update_missing_new(json, json_pack("{ss}", "id", id));
}

int fleet_open(bool is_server, struct err *e)
{
	if (sodium_init() < 0)
		return fail(e, "start libsodium; check /dev/urandom");
	if (!getenv_or_null(MASTER_KEY_VARIABLE))
		return fail(e,
			    "a fleet shares one master key; make it with 'openssl rand -hex 32', "
			    "and name its file in " MASTER_KEY_VARIABLE);
	fleet = document_at("fleet", "");
	if (bucket_open(e) < 0 || master_key_open(NULL, e) < 0 || self_test_listing(e) < 0 ||
	    document_read(&fleet, e) < 0)
		return -1;

	const bool is_new = !json_object_size(fleet.json);
	if ((is_new || is_server) && self_test_conditional_writes(e) < 0)
		return -1;
	return is_new ? document_change(&fleet, create_fleet, NULL, e) : 0;
}

const char *fleet_id(void)
{
	return text_at(fleet.json, "id");
}
