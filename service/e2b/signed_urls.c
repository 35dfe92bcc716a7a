/* Signed URLs for /files, which the SDKs make from a sandbox's access token. */
#include <sodium/crypto_hash_sha256.h>

#include "base/base64.h"
#include "service/e2b/access_tokens.h"

#define VERSION_PREFIX "v1_"

/* What precedes the token is hashed once, however many tokens are tried. */
struct signature {
	crypto_hash_sha256_state start;
	char *end;
	struct buffer digest;
};

static void signature_free(struct signature *signature)
{
	free(signature->end);
	buffer_free(&signature->digest);
}

static int fail_signature(struct err *e)
{
	return fail_as(e, ERR_UNAUTHENTICATED,
		       "the URL's signature is missing, wrong or revoked; make the URL anew");
}

static int parse(struct signature *signature, const struct request *req, struct err *e)
{
	const char *text = request_query(req, "signature") ?: "";
	const char *expiry = request_query(req, "signature_expiration");
	scoped_heap char *start = xasprintf("%s:%s:%s:", request_query(req, "path") ?: "",
					    strcmp(req->method, "GET") == 0 ? "read" : "write",
					    request_query(req, "username") ?: "");
	uint64_t expiry_s = UINT64_MAX;

	if (!has_prefix(text, VERSION_PREFIX) ||
	    !base64_decode(text + strlen(VERSION_PREFIX), &signature->digest) ||
	    signature->digest.len != crypto_hash_sha256_BYTES || (expiry && strlen(expiry) > 20))
		return fail_signature(e);
	if (request_query_number(req, "signature_expiration", INT64_MAX, &expiry_s, e) < 0 ||
	    expiry_s < (uint64_t)now_ms() / 1000)
		return fail_as(e, ERR_UNAUTHENTICATED,
			       "the URL's signature has expired; make the URL anew");
	crypto_hash_sha256_init(&signature->start);
	crypto_hash_sha256_update(&signature->start, (uint8_t *)start, strlen(start));
	signature->end = xasprintf("%s%s", expiry ? ":" : "", expiry ?: "");
	return 0;
}

static bool is_made_with(const struct signature *signature, const char *token)
{
	crypto_hash_sha256_state state = signature->start;
	uint8_t digest[crypto_hash_sha256_BYTES];

	crypto_hash_sha256_update(&state, (uint8_t *)token, strlen(token));
	crypto_hash_sha256_update(&state, (uint8_t *)signature->end, strlen(signature->end));
	crypto_hash_sha256_final(&state, digest);
	return sodium_memcmp(digest, signature->digest.bytes, sizeof(digest)) == 0;
}

/* Finds the instance's token that made the signature. @keys is from keys_list_tags(). */
static bool find_token(const struct signature *signature, const struct instance *inst, json_t *keys,
		       char token[TOKEN_SIZE])
{
	json_t *tags = json_object_get(keys, inst->tenant);

	for (size_t i = 0; i < json_array_size(tags); i++) {
		token_make(token, ACCESS_TOKEN, inst->id, inst->tenant, text_in(tags, i));
		if (is_made_with(signature, token))
			return true;
	}
	return shared_token(token, ACCESS_TOKEN, inst) && is_made_with(signature, token);
}

int signed_url_check(struct request *req, struct err *e)
{
	scoped(signature_free) struct signature signature = { 0 };
	char token[TOKEN_SIZE];

	if (parse(&signature, req, e) < 0)
		return -1;

	json_auto_t *keys = keys_list_tags(req->service->db, &req->service->key_tags, e);
	if (!keys)
		return -1;
	if (!find_token(&signature, req->instance, keys, token))
		return fail_signature(e);

	const int is_valid = token_check(req, token, ACCESS_TOKEN, e);
	if (is_valid == 0)
		return fail_signature(e);
	return is_valid < 0 ? -1 : 0;
}

/* Anyone can make the process try every token of every sandbox, so searches run one at a time. */
struct instance *signed_url_find_instance(const struct request *req, struct err *e)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	scoped_slow_work work = { 0 };
	scoped(signature_free) struct signature signature = { 0 };
	char token[TOKEN_SIZE];

	if (parse(&signature, req, e) < 0 || slow_work_begin(&work, req->client, e) < 0)
		return NULL;

	scoped_lock(&lock);
	json_auto_t *keys = keys_list_tags(req->service->db, &req->service->key_tags, e);
	if (!keys)
		return NULL;

	scoped_instances all = instances_select(req->service, NULL, NULL);
	for (size_t i = 0; i < all.count; i++) {
		if (find_token(&signature, all.items[i], keys, token))
			return instance_ref(all.items[i]);
	}
	fail_signature(e);
	return NULL;
}
