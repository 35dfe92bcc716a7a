#include "devices/net/mmds_token.h"

#include <inttypes.h>
#include <sodium/crypto_shorthash_siphash24.h>
#include <sodium/crypto_verify_16.h>
#include <sodium/crypto_verify_32.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#define EXPIRY_DIGITS 16

int mmds_key_make(struct mmds_key *key, uint64_t now, struct err *e)
{
	key->made_at = now;
	if (getrandom(key->secret, sizeof(key->secret), 0) < 0)
		return fail_errno(e, "make a key for metadata tokens");
	return 0;
}

void mmds_token_make(const struct mmds_key *key, uint64_t expiry, char token[MMDS_TOKEN_LEN + 1])
{
	const uint64_t age = expiry - key->made_at;
	uint64_t mac[crypto_shorthash_siphashx24_BYTES / sizeof(uint64_t)];

	crypto_shorthash_siphashx24((uint8_t *)mac, (const uint8_t *)&age, sizeof(age),
				    key->secret);
	(void)snprintf(token, MMDS_TOKEN_LEN + 1, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64, age,
		       mac[0], mac[1]);
}

bool mmds_token_is_valid(const struct mmds_key *key, const char *token, size_t len, uint64_t now)
{
	char digits[EXPIRY_DIGITS + 1] = "", genuine[MMDS_TOKEN_LEN + 1];

	if (len != MMDS_TOKEN_LEN)
		return false;
	memcpy(digits, token, EXPIRY_DIGITS);

	const uint64_t expiry = key->made_at + strtoull(digits, NULL, 16);
	const uint8_t *given = (const uint8_t *)token, *wanted = (const uint8_t *)genuine;

	mmds_token_make(key, expiry, genuine);
	return crypto_verify_16(given, wanted) == 0 &&
	       crypto_verify_32(given + EXPIRY_DIGITS, wanted + EXPIRY_DIGITS) == 0 && now < expiry;
}
