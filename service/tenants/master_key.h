/* The master key, which encrypts what is stored in confidence and signs the tokens. */
#pragma once

#include "service/util.h"

#define MASTER_KEY_VARIABLE "WICK_MASTER_KEY_FILE"
#define DERIVED_KEY_SIZE 32
#define TOKEN_SIZE (2 * DERIVED_KEY_SIZE + 1)

/* Makes the key on the first start. */
must_check int master_key_open(struct err *e);

/* It opens only for the same @owner, so a row cannot be given another's. */
char *master_key_encrypt(json_t *json, const char *owner);
json_t *master_key_decrypt(const char *encrypted, const char *owner, struct err *e);

/* The same for the same words, so no token is stored. */
void master_key_derive(uint8_t key[DERIVED_KEY_SIZE], const char *purpose, const char *subject);
const char *master_key_token(char token[TOKEN_SIZE], const char *purpose, const char *subject);
/* In constant time. @given may be NULL. */
bool strings_match(const char *given, const char *expected);
