#include "service/tenants/master_key.h"

#include <sodium.h>
#include <sys/stat.h>

#include "base/base64.h"

#define KEY_FILE "master-key"
#define KEY_FILE_MIN 32
#define KEY_FILE_MAX 4096
#define NONCE_SIZE crypto_aead_xchacha20poly1305_ietf_NPUBBYTES
#define MAC_SIZE crypto_aead_xchacha20poly1305_ietf_ABYTES

static uint8_t encryption_key[crypto_aead_xchacha20poly1305_ietf_KEYBYTES];
static uint8_t signing_key[crypto_generichash_KEYBYTES];

/* A new key would lose what the old key has encrypted. */
static int generate_key(struct database *db, int dir, struct err *e)
{
	json_auto_t *row = db_row(db, e,
				  "SELECT 1 FROM sandboxes UNION ALL SELECT 1 FROM secrets "
				  "UNION ALL SELECT 1 FROM builds LIMIT 1",
				  "");
	uint8_t random[KEY_FILE_MIN];
	char text[2 * sizeof(random) + 1];

	if (!row)
		return -1;
	if (json_object_size(row))
		return fail(e, "the store's " SERVICE_DIR "/" KEY_FILE " is missing; put it "
			       "back, or name it in " MASTER_KEY_VARIABLE);
	randombytes_buf(random, sizeof(random));
	sodium_bin2hex(text, sizeof(text), random, sizeof(random));
	if (file_replace(dir, KEY_FILE, text, strlen(text), ON_DISK) < 0 ||
	    fchmodat(dir, KEY_FILE, 0600, 0) < 0)
		return fail_errno(e, "write the master key");
	return 0;
}

static int read_key(int dir, const char *name, struct err *e)
{
	uint8_t master[crypto_kdf_KEYBYTES];
	scoped_buffer text = { 0 };

	if (file_read_at(dir, name, KEY_FILE_MAX, &text) < 0)
		return fail_errno(e, "read the master key %s", name);

	/* An editor may add a byte-order mark or a line end. */
	size_t len = 0;
	for (size_t i = 0; i < text.len; i++) {
		if (text.bytes[i] > ' ' && text.bytes[i] <= '~')
			text.bytes[len++] = text.bytes[i];
	}
	if (len < KEY_FILE_MIN)
		return fail(e,
			    "the master key is under %d characters; make one with 'openssl "
			    "rand -hex 32'",
			    KEY_FILE_MIN);
	crypto_generichash(master, sizeof(master), text.bytes, len, NULL, 0);
	crypto_kdf_derive_from_key(encryption_key, sizeof(encryption_key), 1, "wick-svc", master);
	crypto_kdf_derive_from_key(signing_key, sizeof(signing_key), 2, "wick-svc", master);
	return 0;
}

int master_key_open(struct database *db, struct err *e)
{
	if (getenv(MASTER_KEY_VARIABLE))
		return read_key(AT_FDCWD, getenv(MASTER_KEY_VARIABLE), e);

	scoped_fd dir = store_open(SERVICE_DIR, e);
	if (dir < 0 || (faccessat(dir, KEY_FILE, F_OK, 0) < 0 && generate_key(db, dir, e) < 0))
		return -1;
	return read_key(dir, KEY_FILE, e);
}

char *master_key_encrypt(json_t *json, const char *owner)
{
	scoped_heap char *plain = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
	const size_t len = NONCE_SIZE + strlen(plain) + MAC_SIZE;
	scoped_heap uint8_t *encrypted = xzalloc(len);

	randombytes_buf(encrypted, NONCE_SIZE);
	crypto_aead_xchacha20poly1305_ietf_encrypt(encrypted + NONCE_SIZE, NULL, (uint8_t *)plain,
						   strlen(plain), (const uint8_t *)owner,
						   strlen(owner), NULL, encrypted, encryption_key);
	return base64_encode(encrypted, len);
}

json_t *master_key_decrypt(const char *text, const char *owner, struct err *e)
{
	scoped_heap uint8_t *plain = xzalloc(strlen(text) + 1);
	scoped_buffer encrypted = { 0 };

	if (!base64_decode(text, &encrypted) || encrypted.len < NONCE_SIZE ||
	    crypto_aead_xchacha20poly1305_ietf_decrypt(
		    plain, NULL, NULL, encrypted.bytes + NONCE_SIZE, encrypted.len - NONCE_SIZE,
		    (const uint8_t *)owner, strlen(owner), encrypted.bytes, encryption_key) < 0)
		return fail_null(e, ERR_OTHER,
				 "decrypt what is stored of %s: the master key is another; put the "
				 "old one back",
				 owner);
	return json_loads((char *)plain, JSON_DECODE_ANY, NULL);
}

void master_key_derive(uint8_t key[DERIVED_KEY_SIZE], const char *purpose, const char *subject)
{
	scoped_heap char *message = xasprintf("%s %s", purpose, subject);

	crypto_generichash(key, DERIVED_KEY_SIZE, (uint8_t *)message, strlen(message), signing_key,
			   sizeof(signing_key));
}

const char *master_key_token(char token[TOKEN_SIZE], const char *purpose, const char *subject)
{
	uint8_t digest[DERIVED_KEY_SIZE];

	master_key_derive(digest, purpose, subject);
	return sodium_bin2hex(token, TOKEN_SIZE, digest, sizeof(digest));
}

bool strings_match(const char *given, const char *expected)
{
	return given && strlen(given) == strlen(expected) &&
	       sodium_memcmp(given, expected, strlen(expected)) == 0;
}
