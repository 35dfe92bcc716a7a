#include "service/fleet/bucket/chunk.h"

#include <sodium.h>
#include <zstd.h>

#include "service/fleet/bucket/bucket.h"

#define CHUNK_VERSION 1
#define COMPRESSION_LEVEL 1
#define MAC_SIZE crypto_aead_xchacha20poly1305_ietf_ABYTES

struct header {
	uint8_t version, nonce[crypto_aead_xchacha20poly1305_ietf_NPUBBYTES];
};

struct chunk_hash chunk_hash(const char *tenant, const void *bytes, size_t len)
{
	uint8_t key[DERIVED_KEY_SIZE];
	struct chunk_hash hash;

	master_key_derive(key, tenant ? "chunk names of" : "key", tenant ?: "chunk names");
	crypto_generichash(hash.bytes, sizeof(hash), bytes, len, key, sizeof(key));
	return hash;
}

const char *chunk_hash_print(struct chunk_hash hash, char text[TOKEN_SIZE])
{
	return sodium_bin2hex(text, TOKEN_SIZE, hash.bytes, sizeof(hash));
}

struct chunk_hash chunk_hash_parse(const char *text)
{
	struct chunk_hash hash = { 0 };

	sodium_hex2bin(hash.bytes, sizeof(hash), text, strlen(text), NULL, NULL, NULL);
	return hash;
}

char *chunk_key(json_int_t day, struct chunk_hash hash)
{
	char text[TOKEN_SIZE];

	return xasprintf(CHUNKS "%lld/%s", day, chunk_hash_print(hash, text));
}

int chunk_exists(json_int_t day, struct chunk_hash hash, struct err *e)
{
	scoped_heap char *key = chunk_key(day, hash);

	return bucket_has(key, e);
}

int chunk_upload(json_int_t day, struct chunk_hash hash, const void *bytes, size_t len,
		 struct err *e)
{
	const int exists = chunk_exists(day, hash, e);

	if (exists)
		return exists < 0 ? -1 : 0;

	const size_t bound = ZSTD_compressBound(len);
	scoped_heap struct header *header = xzalloc(sizeof(*header) + bound + MAC_SIZE);
	scoped_heap char *key = chunk_key(day, hash);
	uint8_t *body = (uint8_t *)(header + 1), secret[DERIVED_KEY_SIZE];
	const size_t packed = ZSTD_compress(body, bound, bytes, len, COMPRESSION_LEVEL);
	if (ZSTD_isError(packed))
		return fail(e, "compress %s: %s", key, ZSTD_getErrorName(packed));
	header->version = CHUNK_VERSION;
	randombytes_buf(header->nonce, sizeof(header->nonce));
	master_key_derive(secret, "key", "chunks");
	crypto_aead_xchacha20poly1305_ietf_encrypt(body, NULL, body, packed, hash.bytes,
						   sizeof(hash), NULL, header->nonce, secret);
	return bucket_put(key, header, sizeof(*header) + packed + MAC_SIZE, e);
}

/* The cipher ties a chunk to its name, so the content need not be hashed again. */
static bool unpack(struct buffer *stored, struct chunk_hash hash, struct buffer *to)
{
	const struct header *header = (struct header *)stored->bytes;
	uint8_t *body = stored->bytes + sizeof(*header), secret[DERIVED_KEY_SIZE];
	unsigned long long packed;

	master_key_derive(secret, "key", "chunks");
	if (stored->len < sizeof(*header) || header->version != CHUNK_VERSION ||
	    crypto_aead_xchacha20poly1305_ietf_decrypt(body, &packed, NULL, body,
						       stored->len - sizeof(*header), hash.bytes,
						       sizeof(hash), header->nonce, secret) < 0)
		return false;

	const size_t len = ZSTD_getFrameContentSize(body, packed);
	if (len > CHUNK_MAX ||
	    ZSTD_decompress(buffer_reserve(to, len + 1), len, body, packed) != len)
		return false;
	to->len += len;
	return true;
}

int chunk_fetch(json_int_t day, struct chunk_hash hash, struct buffer *to, struct err *e)
{
	scoped_heap char *key = chunk_key(day, hash);
	scoped_response response = { 0 };
	const int found = bucket_get(key, "", &response, e);

	if (found < 0 || (found && unpack(&response.body, hash, to)))
		return found < 0 ? -1 : 0;
	return fail_as(e, ERR_CORRUPT, "%s in the bucket %s is %s; restore it from a backup", key,
		       bucket_url(), found ? "damaged" : "missing");
}
