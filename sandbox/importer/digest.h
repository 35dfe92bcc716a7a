/* Computes and checks OCI digests: "sha256:" or "sha512:", and lower-case hexadecimal. */
#pragma once

#include <openssl/evp.h>

#include "base/err.h"

#define DIGEST_SIZE (sizeof("sha512:") + 128)

struct hasher {
	EVP_MD_CTX *context;
	const char *algorithm;
};

/* A digest that passes is safe in a path and in a URL. */
must_check int digest_check_form(const char *digest, struct err *e);

/* Uses the algorithm of @like, or SHA-256 if that is NULL. */
struct hasher hasher_make(const char *like);
void hasher_drop(struct hasher *hasher);
#define scoped_hasher scoped(hasher_drop) struct hasher

void hasher_add(struct hasher *hasher, const void *bytes, size_t len);
must_check int hasher_verify(struct hasher *hasher, const char *expected, struct err *e);
