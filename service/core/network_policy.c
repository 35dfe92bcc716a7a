#include "service/core/network_policy.h"

#include "proto/network_rule.h"

#define SECRET_PREFIX "${e2b.secrets."
#define HEADER_NAME_PUNCTUATION "!#$%&'*+-.^_`|~"
#define CREDENTIAL_MIN 8

static const char *const credential_words[] = { "auth", "cookie", "credential", "key",
						"pass", "secret", "session",	"token" };
static const char *const caps[] = { "max_connections", "bytes_per_s", "max_traffic" };
static const char *const reserved_headers[] = {
	"Host",
	"Connection",
	"Content-Length",
	"Transfer-Encoding",
	"Upgrade",
	"Accept-Encoding",
	"TE",
	"Sec-WebSocket-Extensions",
};

/* Collects the headers that rules add to requests. */
struct header_list {
	struct database *db;
	const char *tenant;
	bool is_strict; /* otherwise a header whose secret has been deleted is left out */
	json_t *headers;
};

static bool is_everything(const char *text)
{
	return strcmp(text, "0.0.0.0/0") == 0 || strcmp(text, "*") == 0;
}

static int check_patterns(json_t *policy, json_t *network, const char *key, struct err *e)
{
	const bool allows = strcmp(key, "allowOut") == 0;
	struct pattern pattern;
	json_t *item;
	size_t i;

	json_array_foreach(json_object_get(network, key), i, item) {
		const char *text = json_string_value(item);

		if (strlen(text) > 2 * HOST_NAME_SIZE)
			return fail_as(e, ERR_INVALID, "%s '%.200s...' is too long; shorten it",
				       key, text);
		if (pattern_parse(&pattern, text, e) < 0)
			return fail_as(e, ERR_INVALID, "%s '%.200s': %.500s", key, text, e->text);
		if (!allows && (pattern.kind == PATTERN_NAME || pattern.kind == PATTERN_SUBDOMAINS))
			return fail_as(e, ERR_INVALID,
				       "denyOut '%.200s': a server has other names too; deny its "
				       "addresses, or deny all and allow names",
				       text);
		if (allows && !is_everything(text) && !network_covers(policy, text))
			return fail_as(e, ERR_DENIED,
				       "allowOut '%.200s': the operator's policy does not "
				       "grant it; ask for 'wick serve --allow'",
				       text);
	}
	return 0;
}

static json_t *read_secret(const struct header_list *list, const char *name, size_t len,
			   struct err *e)
{
	scoped_heap char *copy = xasprintf("%.*s", (int)len, name);
	json_auto_t *row = db_row(list->db, e,
				  "SELECT * FROM secrets WHERE tenant = ? AND name = lower(?)",
				  "ss", list->tenant, copy);

	if (!row)
		return NULL;
	if (json_is_null(row))
		return fail_null(e, ERR_INVALID, "there is no secret '%.200s'; create it first",
				 copy);
	return master_key_decrypt(text_at(row, "sealed"), text_at(row, "id"), e);
}

/*
 * Masking every value would damage responses, since values such as "application/json" occur in
 * them. So this goes by the header's name, and leaves out a scheme such as "Bearer".
 */
static void mask_credential(json_t *masked, const char *name, const char *text)
{
	const char *space = strchr(text, ' ');
	const char *credential = space && strcasestr(name, "authorization") ? space + 1 : text;
	bool is_credential = false;

	for (size_t i = 0; i < ARRAY_SIZE(credential_words); i++)
		is_credential |= strcasestr(name, credential_words[i]) != NULL;
	if (is_credential && strlen(credential) >= CREDENTIAL_MIN)
		json_array_append_new(masked, json_string(credential));
}

/* Replaces the secrets' placeholders, and returns the header in the proxy's form. */
static json_t *expand_header(const struct header_list *list, const char *host, const char *name,
			     const char *text, struct err *e)
{
	json_auto_t *masked = json_array();
	scoped_buffer value = { 0 };

	for (const char *at, *end; value.len <= SECRET_VALUE_MAX &&
				   (at = strstr(text, SECRET_PREFIX)) && (end = strchr(at, '}'));
	     text = end + 1) {
		const char *secret_name = at + strlen(SECRET_PREFIX);
		json_t *secret = read_secret(list, secret_name, end - secret_name, e);

		if (!secret)
			return NULL;
		buffer_printf(&value, "%.*s%s", (int)(at - text), text, json_string_value(secret));
		json_array_append_new(masked, secret);
	}
	buffer_printf(&value, "%s", text);
	if (!json_array_size(masked))
		mask_credential(masked, name, text);
	if (value.len > SECRET_VALUE_MAX)
		return fail_null(e, ERR_INVALID, "the header %s is over %d bytes; shorten it", name,
				 SECRET_VALUE_MAX);
	return json_pack("{ss ss ss# sO}", "host", host, "name", name, "value",
			 value.len ? (char *)value.bytes : "", (int)value.len, "mask", masked);
}

static int check_header(const char *name, const char *value, struct err *e)
{
	bool is_valid = *name && strlen(name) <= SECRET_NAME_MAX &&
			is_alnum_or(name, HEADER_NAME_PUNCTUATION);

	for (size_t i = 0; i < ARRAY_SIZE(reserved_headers); i++)
		is_valid &= strcasecmp(name, reserved_headers[i]) != 0;
	if (!is_valid || header_overrides_method(name))
		return fail_as(e, ERR_INVALID, "the header '%.200s' cannot be set; choose another",
			       name);
	if (strstr(value, "${e2b.identity."))
		return fail_as(e, ERR_INVALID,
			       "Wick does not support identity tokens; leave them out");
	if (has_control_character(value))
		return fail_as(e, ERR_INVALID, "the header %s has a control character; remove it",
			       name);
	return 0;
}

static int add_headers(const struct header_list *list, const char *host, json_t *rule,
		       struct err *e)
{
	json_t *value;
	const char *name;

	if (list->is_strict && fields_check(rule, e, { "transform", FIELD_OBJECT }) < 0)
		return -1;

	json_t *transform = json_object_get(rule, "transform");
	if (list->is_strict &&
	    fields_check(transform, e, { "headers", FIELD_STRING_MAP, 2 * SECRET_VALUE_MAX }) < 0)
		return -1;
	json_object_foreach(json_object_get(transform, "headers"), name, value) {
		if (json_array_size(list->headers) == SECRETS_MAX)
			return fail_as(e, ERR_INVALID, "the rules have over %d headers; give fewer",
				       SECRETS_MAX);
		if (check_header(name, json_string_value(value), e) < 0)
			return -1;

		json_t *header = expand_header(list, host, name, json_string_value(value), e);
		if (!header && (list->is_strict || e->code != ERR_INVALID))
			return -1;
		json_array_append_new(list->headers, header);
	}
	return 0;
}

static json_t *make_headers(struct database *db, const char *tenant, json_t *network,
			    bool is_strict, struct err *e)
{
	json_auto_t *headers = json_array();
	const struct header_list list = {
		.db = db, .tenant = tenant, .is_strict = is_strict, .headers = headers
	};
	struct pattern pattern;
	const char *host;
	json_t *rules;
	size_t count = 0;

	json_object_foreach(json_object_get(network, "rules"), host, rules) {
		count += max_u64(json_array_size(rules), 1);
		if (count > SECRETS_MAX)
			return fail_null(e, ERR_INVALID, "there are over %d rules; give fewer",
					 SECRETS_MAX);
		if (pattern_parse(&pattern, host, e) < 0 || !json_is_array(rules) ||
		    pattern.kind == PATTERN_PUBLIC)
			return fail_null(e, ERR_INVALID,
					 "rules '%.200s' is invalid; give a name or *.DOMAIN, "
					 "and a list for it",
					 host);
		for (size_t i = 0; i < json_array_size(rules); i++) {
			if (add_headers(&list, host, json_array_get(rules, i), e) < 0)
				return NULL;
		}
	}
	return json_incref(headers);
}

int network_policy_check(struct service *service, const char *tenant, json_t *network,
			 struct err *e)
{
	if (check_patterns(service->network_policy, network, "allowOut", e) < 0 ||
	    check_patterns(service->network_policy, network, "denyOut", e) < 0)
		return -1;

	json_auto_t *headers = make_headers(service->db, tenant, network, true, e);
	return headers ? 0 : -1;
}

/* E2B's 0.0.0.0/0 covers names too, as Wick's "*" does. */
static json_t *translate_patterns(json_t *patterns)
{
	json_t *list = json_array(), *item;
	size_t i;

	json_array_foreach(patterns, i, item)
		json_array_append_new(list, is_everything(json_string_value(item)) ?
						    json_string("*") :
						    json_incref(item));
	return list;
}

static bool is_blank(json_t *value)
{
	return !json_array_size(value) && !json_integer_value(value) && !json_is_true(value);
}

static bool differs(json_t *stored, json_t *wanted)
{
	const char *key;
	json_t *value;

	json_object_foreach(wanted, key, value) {
		json_t *old = json_object_get(stored, key);

		if (!json_equal(old, value) && !(is_blank(old) && is_blank(value)))
			return true;
	}
	return false;
}

int network_policy_apply(struct service *service, struct sandbox *sandbox, const char *tenant,
			 json_t *network, struct err *e)
{
	json_auto_t *headers = make_headers(service->db, tenant, network, false, e);
	json_t *denied = flag_at(network, "allow_internet_access", true) ?
				 translate_patterns(json_object_get(network, "denyOut")) :
				 json_pack("[s]", "*");
	json_auto_t *wanted = json_pack("{sO so so sb}", "allow",
					json_object_get(service->network_policy, "allow"), "deny",
					denied, "except",
					translate_patterns(json_object_get(network, "allowOut")),
					NETWORK_IS_INCOMPLETE, json_array_size(headers) != 0);

	if (!headers)
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(caps); i++)
		json_object_set_new(wanted, caps[i],
				    json_integer(number_at(service->network_policy, caps[i])));

	json_auto_t *stored = sandbox_network(sandbox);
	if (!json_array_size(headers) && !differs(stored, wanted))
		return 0;
	return sandbox_change_network(sandbox, wanted, headers, e) < 0 ? blame_server(e) : 0;
}
