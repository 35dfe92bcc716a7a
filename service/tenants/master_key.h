/* The master key, which encrypts stored secrets and signs tokens. A process has only one. */
#pragma once

#include "service/tenants/database.h"

#define MASTER_KEY_VARIABLE "WICK_MASTER_KEY_FILE"
#define DERIVED_KEY_SIZE 32
#define TOKEN_SIZE (2 * DERIVED_KEY_SIZE + 1)

/*
 * Reads the key, and generates it on the store's first start. @db may be NULL if the variable above
 * is set.
 */
must_check int master_key_open(struct database *db, struct err *e);

/* The result decrypts only for the same @owner, so one row's value cannot be put in another. */
char *master_key_encrypt(json_t *json, const char *owner);
json_t *master_key_decrypt(const char *encrypted, const char *owner, struct err *e);

/* These are deterministic, so no token is stored. */
void master_key_derive(uint8_t key[DERIVED_KEY_SIZE], const char *purpose, const char *subject);
const char *master_key_token(char token[TOKEN_SIZE], const char *purpose, const char *subject);
/* Compares in constant time. @given may be NULL. */
bool strings_match(const char *given, const char *expected);
