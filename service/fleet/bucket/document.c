#include "service/fleet/bucket/document.h"

#include <sodium/core.h>
#include <sodium/randombytes.h>

#include "service/fleet/bucket/self_test.h"
#include "service/parallel.h"
#include "service/tenants/master_key.h"

#define CONFLICTS_TIMEOUT_NS (45 * NS_PER_S)
#define REST_US_MIN 10000
#define REST_US_MAX 1000000
#define READERS 16

static struct document founding;

struct document document_at(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	const struct document document = { .key = xvasprintf(format, args) };
	va_end(args);
	return document;
}

void document_free(struct document *document)
{
	free(document->key);
	json_decref(document->json);
}

static char *seal(const struct document *document, json_t *json)
{
	json_auto_t *wrapped = json_pack("{si sO}", "version", DOCUMENT_VERSION, "content", json);

	return master_key_encrypt(wrapped, document->key);
}

static json_t *unseal(const struct document *document, const char *text, struct err *e)
{
	json_auto_t *wrapped = master_key_decrypt(text, document->key, e);

	if (!wrapped)
		(void)fail(e,
			   "read %s in the bucket %s: it is damaged, or the master key is another; "
			   "give every node and gateway the same " MASTER_KEY_VARIABLE,
			   document->key, bucket_url());
	else if (number_at(wrapped, "version") > DOCUMENT_VERSION)
		(void)fail(e,
			   "read %s in the bucket %s: its format is version %lld, and this release "
			   "reads up to %d; upgrade Wick",
			   document->key, bucket_url(), number_at(wrapped, "version"),
			   DOCUMENT_VERSION);
	else
		return json_incref(json_object_get(wrapped, "content"));
	return NULL;
}

int document_read(struct document *document, struct err *e)
{
	scoped_response response = { 0 };
	const int found = bucket_get(document->key, document->etag, &response, e);

	if (found < 0 || found == OBJECT_UNCHANGED)
		return found < 0 ? -1 : 0;

	json_t *json = found ? unseal(document, (char *)response.body.bytes, e) : json_object();
	if (!json)
		return -1;
	json_decref(document->json);
	document->json = json;
	bucket_copy_etag(document->etag, found ? &response : NULL);
	return 0;
}

int document_write(const struct document *document, json_t *json, struct err *e)
{
	scoped_heap char *text = seal(document, json);

	return bucket_put(document->key, text, strlen(text), e);
}

/* Returns 0 after a conflict. */
static int change_once(struct document *document, change_fn *change, void *context, struct err *e)
{
	json_auto_t *json = document_read(document, e) < 0 ? NULL : json_copy(document->json);

	if (!json || change(json, context, e) < 0)
		return -1;
	if (json_equal(json, document->json))
		return 1;

	scoped_heap char *text = seal(document, json);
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

	for (uint32_t rest_us = REST_US_MIN;; rest_us = min_u64(2 * rest_us, REST_US_MAX)) {
		const int result = change_once(document, change, context, e);

		if (result || monotonic_ns() > deadline)
			return result > 0 ? 0 : -1;
		usleep(randombytes_uniform(rest_us));
	}
}

struct reading {
	const char *prefix;
	json_t *names, *all;
	pthread_mutex_t lock;
};

static int read_one(void *context, size_t index, struct err *e)
{
	struct reading *reading = context;
	const char *name = text_in(reading->names, index);
	scoped_document document = document_at("%s%s", reading->prefix, name);

	if (document_read(&document, e) < 0)
		return -1;

	scoped_lock(&reading->lock);
	if (json_object_size(document.json))
		json_object_set(reading->all, name, document.json);
	return 0;
}

json_t *documents_read(const char *prefix, struct err *e)
{
	json_auto_t *names = bucket_list(prefix, e), *all = json_object();
	struct reading reading = {
		.prefix = prefix, .names = names, .all = all, .lock = PTHREAD_MUTEX_INITIALIZER
	};

	if (!names || parallel_for(json_array_size(names), READERS, read_one, &reading, e) < 0)
		return NULL;
	return json_incref(all);
}

static int found_fleet(json_t *json, void *unused, struct err *e)
{
	char id[ID_SIZE];

	random_id(id);
	return json_object_update_missing_new(json, json_pack("{ss}", "id", id));
}

int fleet_open(struct err *e)
{
	if (sodium_init() < 0)
		return fail(e, "start libsodium; check /dev/urandom");
	if (!getenv_or_null(MASTER_KEY_VARIABLE))
		return fail(e,
			    "a fleet shares one master key; make it with 'openssl rand -hex 32', "
			    "and name its file in " MASTER_KEY_VARIABLE);
	founding = document_at("fleet");
	if (bucket_open(e) < 0 || master_key_open(e) < 0 || self_test_listing(e) < 0 ||
	    document_read(&founding, e) < 0)
		return -1;

	const bool is_new = !json_object_size(founding.json);
	if ((is_new || settings.listen) && self_test_conditional_writes(e) < 0)
		return -1;
	return is_new ? document_change(&founding, found_fleet, NULL, e) : 0;
}

const char *fleet_id(void)
{
	return text_at(founding.json, "id");
}
