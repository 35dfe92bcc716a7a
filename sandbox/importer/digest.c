#include "sandbox/importer/digest.h"

#include <stdio.h>
#include <string.h>

#define PREFIX_LEN strlen("sha256:")

static bool is_sha512(const char *digest)
{
	return digest && strncmp(digest, "sha512:", PREFIX_LEN) == 0;
}

int digest_check_form(const char *digest, struct err *e)
{
	const size_t digits = is_sha512(digest) ? 128 : 64;

	if (!digest)
		return fail(e, "a digest is missing");
	if ((!is_sha512(digest) && strncmp(digest, "sha256:", PREFIX_LEN) != 0) ||
	    strlen(digest + PREFIX_LEN) != digits ||
	    strspn(digest + PREFIX_LEN, "0123456789abcdef") != digits)
		return fail(e, "'%.200s' is not a SHA-256 or SHA-512 digest", digest);
	return 0;
}

struct hasher hasher_make(const char *like)
{
	const struct hasher hasher = { .context = EVP_MD_CTX_new(),
				       .algorithm = is_sha512(like) ? "sha512" : "sha256" };

	if (!hasher.context ||
	    !EVP_DigestInit(hasher.context, is_sha512(like) ? EVP_sha512() : EVP_sha256()))
		abort(); /* out of memory */
	return hasher;
}

void hasher_drop(struct hasher *hasher)
{
	EVP_MD_CTX_free(hasher->context);
}

void hasher_add(struct hasher *hasher, const void *bytes, size_t len)
{
	EVP_DigestUpdate(hasher->context, bytes, len);
}

int hasher_verify(struct hasher *hasher, const char *expected, struct err *e)
{
	char actual[DIGEST_SIZE], *end = actual;
	uint8_t bytes[EVP_MAX_MD_SIZE];
	unsigned len = 0;

	EVP_DigestFinal(hasher->context, bytes, &len);
	end += snprintf(end, DIGEST_SIZE, "%s:", hasher->algorithm);
	for (unsigned i = 0; i < len; i++)
		end += snprintf(end, sizeof("ff"), "%02x", bytes[i]);
	if (strcmp(actual, expected) != 0)
		return fail(e, "its digest is %s, not %s; it is damaged, so get a new copy", actual,
			    expected);
	return 0;
}
