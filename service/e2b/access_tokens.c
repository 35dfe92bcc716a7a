#include "service/e2b/access_tokens.h"

#include "service/fleet/replication.h"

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
	scoped_heap char *words = xasprintf("%s %.*s", subject, (int)MAC_OFFSET, token);
	char mac[TOKEN_SIZE];

	master_key_token(mac, purpose, words);
	memcpy(token + MAC_OFFSET, mac + MAC_OFFSET, TOKEN_SIZE - MAC_OFFSET);
	return token;
}

const char *token_make(char token[TOKEN_SIZE], const char *purpose, const char *subject,
		       const char *tenant, const char *key)
{
	tenant_tag(tenant, token);
	tag_copy(token + TAG_LEN, key);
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

const char *token_tenant_tag(const char *token, char tag[TAG_SIZE])
{
	return tag_copy(tag, token);
}

const char *token_key_tag(const char *token, char tag[TAG_SIZE])
{
	return tag_copy(tag, token + TAG_LEN);
}

json_t *shared_tokens_record(void)
{
	char tag[TAG_SIZE];

	return json_pack("{sI ss*}", "until", now_ms(), "ownKey", key_operators_tag(tag));
}

const char *shared_token(char token[TOKEN_SIZE], const char *purpose, const struct instance *inst)
{
	if (!json_is_object(json_object_get(inst->metadata, SHARED_TOKENS)))
		return NULL;
	return master_key_token(token, purpose, inst->id);
}

static int shared_tokens_are_valid(struct instance *inst, struct err *e)
{
	json_t *record = json_object_get(inst->metadata, SHARED_TOKENS);
	const char *own_key = text_or_null_at(record, "ownKey");
	scoped_instance_state view = instance_state(inst);
	const int valid = keys_are_all_valid(inst->tenant, view.started_ms,
					     number_at(record, "until"), e);

	if (valid <= 0 || !own_key || strcmp(inst->tenant, DEFAULT_TENANT) != 0)
		return valid;
	return key_is_valid(own_key, e);
}

static int credential_is_valid(const char *credential, struct err *e)
{
	if (strlen(credential) == TAG_LEN)
		return key_is_valid(credential, e);

	scoped_instance *inst = instance_find(credential, NULL, e);
	return inst ? shared_tokens_are_valid(inst, e) : -1;
}

bool credential_is_revoked(const char *credential)
{
	struct err ignored;

	return credential_is_valid(credential, &ignored) == 0;
}

/* A node keeps its copy of a tenant's keys fresh only while it runs one of their sandboxes. */
static int refresh_keys(struct instance *inst, struct err *e)
{
	scoped_instance_state view = instance_state(inst);

	return settings.node && !view.is_awake ? replica_pull(inst->tenant, e) : 0;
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
	if (refresh_keys(inst, e) < 0)
		return -1;
	return credential_is_valid(req->credential, e);
}
