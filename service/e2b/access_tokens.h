/*
 * What a key is given in place of itself: a sandbox's tokens, and those of upload links. A token
 * is the tag of its tenant, the tag of that key, and a MAC. So none is stored, a gateway can tell
 * whose it is, and it ends with its key.
 *
 * Release 0.1.0 gave all keys the same tokens. A sandbox from then keeps these shared tokens until
 * a key that could have got them is revoked.
 */
#pragma once

#include "service/http/request.h"
#include "service/tenants/api_keys.h"

#define ACCESS_TOKEN "access"
#define ACCESS_TOKEN_HEADER "X-Access-Token"
#define TRAFFIC_TOKEN "traffic"
#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"
#define UPLOAD_TOKEN "upload"

/* Stands for the tenant, and does not give its name away. */
const char *tenant_tag(const char *tenant, char tag[TAG_SIZE]);

/* @key is a key's tag. */
const char *token_make(char token[TOKEN_SIZE], const char *purpose, const char *subject,
		       const char *tenant, const char *key);
/* Whether token_make() has made it; its key may have been revoked since. @token may be NULL. */
bool token_is_authentic(const char *token, const char *purpose, const char *subject);
/* These are for an authentic one. */
const char *token_tenant_tag(const char *token, char tag[TAG_SIZE]);
const char *token_key_tag(const char *token, char tag[TAG_SIZE]);

/* Returns 1, and sets the call's credential, if it opens the call's instance; or 0 if it does not.
 */
must_check int token_check(struct request *req, const char *token, const char *purpose,
			   struct err *e);
/* For the watch over open connections. */
bool credential_is_revoked(const char *credential);

/* A member of an instance's facts. It is false for one that never had shared tokens. */
#define SHARED_TOKENS "sharedTokens"
/* Its value for an instance that lacks it, and so comes from 0.1.0 just now. */
json_t *shared_tokens_record(void);
/* Returns NULL if the instance has none. */
const char *shared_token(char token[TOKEN_SIZE], const char *purpose, const struct instance *inst);
