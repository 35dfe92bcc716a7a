#include "service/e2b/access_tokens.h"

#define TAG_LEN (TAG_SIZE - 1)
#define MAC_OFFSET (2 * TAG_LEN)

_Static_assert(ID_SIZE > TAG_SIZE, "a credential's length tells a sandbox's id from a key's tag");

const char *tenant_tag(const char *tenant, char tag[TAG_SIZE])
{
	char digest[TOKEN_SIZE];

	return tag_copy(tag, master_key_token(digest, "tenant", tenant));
}

/* Completes a token that has its tags. */
static const char *sign(char token[TOKEN_SIZE], const char *purpose, const char *subject)
{
	scoped_heap char *message = xasprintf("%s %.*s", subject, (int)MAC_OFFSET, token);
	char mac[TOKEN_SIZE];

	master_key_token(mac, purpose, message);
	memcpy(token + MAC_OFFSET, mac + MAC_OFFSET, TOKEN_SIZE - MAC_OFFSET);
	return token;
}

const char *token_make(char token[TOKEN_SIZE], const char *purpose, const char *subject,
		       const char *tenant, const char *key_tag)
{
	tenant_tag(tenant, token);
	tag_copy(token + TAG_LEN, key_tag);
	return sign(token, purpose, subject);
}

bool token_is_authentic(const char *token, const char *purpose, const char *subject)
{
	char expected[TOKEN_SIZE];

	if (!token || strlen(token) != TOKEN_SIZE - 1)
		return false;
	memcpy(expected, token, MAC_OFFSET);
	return strings_match(token, sign(expected, purpose, subject));
}

const char *token_key_tag(const char *token, char tag[TAG_SIZE])
{
	return tag_copy(tag, token + TAG_LEN);
}

const char *shared_token(char token[TOKEN_SIZE], const char *purpose, const struct instance *inst)
{
	if (!json_is_object(json_object_get(inst->metadata, SHARED_TOKENS)))
		return NULL;
	return master_key_token(token, purpose, inst->id);
}

static int credential_is_valid(struct service *service, const char *credential, struct err *e)
{
	if (strlen(credential) == TAG_LEN)
		return key_is_valid(service->db, credential, e);

	scoped_instance *inst = instance_find(service, credential, NULL, e);
	if (!inst)
		return -1;
	return shared_tokens_are_valid(service->db, inst->tenant, inst->state.started_ms,
				       json_object_get(inst->metadata, SHARED_TOKENS), e);
}

bool credential_is_revoked(struct service *service, const char *credential)
{
	struct err ignored;

	return credential_is_valid(service, credential, &ignored) == 0;
}

int token_check(struct request *req, const char *token, const char *purpose, struct err *e)
{
	struct instance *inst = req->instance;
	char shared[TOKEN_SIZE];

	if (token_is_authentic(token, purpose, inst->id))
		token_key_tag(token, req->credential);
	else if (shared_token(shared, purpose, inst) && strings_match(token, shared))
		memcpy(req->credential, inst->id, ID_SIZE);
	else
		return 0;

	/* A node keeps a tenant's keys fresh only while it runs one of their sandboxes. */
	scoped_instance_state state = instance_state(inst);
	if (!state.is_awake && call_hook(req->service, pull_tenant, inst->tenant, e) < 0)
		return -1;
	return credential_is_valid(req->service, req->credential, e);
}
