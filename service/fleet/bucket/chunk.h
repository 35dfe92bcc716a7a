/*
 * Pieces of files in the bucket: compressed, encrypted, and named by a keyed hash of their content.
 *
 * Each lies under the day of its upload, and an upload builds only on that day's chunks. So an old
 * day gains no reference, and can be swept while nodes write.
 */
#pragma once

#include "service/tenants/master_key.h"

#define CHUNKS "chunks/"
#define CHUNK_MAX (48 * MiB)

struct chunk_hash {
	uint8_t bytes[DERIVED_KEY_SIZE];
};

/*
 * Equal chunks are stored once, which the time of an upload would give away. So each @tenant has
 * its own names. @tenant is NULL for what the operator has provided.
 */
struct chunk_hash chunk_hash(const char *tenant, const void *bytes, size_t len);
const char *chunk_hash_print(struct chunk_hash hash, char text[TOKEN_SIZE]);
struct chunk_hash chunk_hash_parse(const char *text);
char *chunk_key(json_int_t day, struct chunk_hash hash);

must_check int chunk_exists(json_int_t day, struct chunk_hash hash, struct err *e);
/* Does nothing if the bucket has the chunk. */
must_check int chunk_upload(json_int_t day, struct chunk_hash hash, const void *bytes, size_t len,
			    struct err *e);
must_check int chunk_fetch(json_int_t day, struct chunk_hash hash, struct buffer *to,
			   struct err *e);
