/*
 * The tokens that a key's holder gets for a sandbox or an upload. A token is the tag of its tenant,
 * the tag of that key, and a MAC. So none is stored, a gateway can tell whose it is, and revoking
 * the key ends it. api_keys.h explains the shared tokens of release 0.1.0.
 */
#pragma once

#include "service/core/lifecycle.h"
#include "service/http/server.h"

#define ACCESS_TOKEN "access"
#define ACCESS_TOKEN_HEADER "X-Access-Token"
#define TRAFFIC_TOKEN "traffic"
#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"
#define UPLOAD_TOKEN "upload"

/* Stands for the tenant, and does not give its name away. */
const char *tenant_tag(const char *tenant, char tag[TAG_SIZE]);

const char *token_make(char token[TOKEN_SIZE], const char *purpose, const char *subject,
		       const char *tenant, const char *key_tag);
/* Whether token_make() has made @token, which may be NULL. Its key may have been revoked since. */
bool token_is_authentic(const char *token, const char *purpose, const char *subject);
/* Gives the key's tag in an authentic token. The tenant's tag is the token's start. */
const char *token_key_tag(const char *token, char tag[TAG_SIZE]);
/* Returns NULL if the instance has no shared tokens. */
const char *shared_token(char token[TOKEN_SIZE], const char *purpose, const struct instance *inst);

/* Returns 1, and sets the request's credential, if @token opens its instance; or else 0. */
must_check int token_check(struct request *req, const char *token, const char *purpose,
			   struct err *e);
bool credential_is_revoked(struct service *service, const char *credential);

/* In signed_urls.c. The first sets the request's credential. */
must_check int signed_url_check(struct request *req, struct err *e);
/* Where one URL serves all sandboxes, only the signature says which is meant. */
struct instance *signed_url_find_instance(const struct request *req, struct err *e);
